"""Watch one step through torch's dispatcher, for the arguments that a trace leaves out."""

import copy
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import torch

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.torch_private import (
    DYNAMO,
    dispatch_mode,
    hooking_all_modules,
    is_composite,
    pytree,
    schema_of,
    transform_detector,
)
from kernelstudy.live.calls.tensors import is_dense_torch
from kernelstudy.live.holdings import Holdings, holdings_of
from kernelstudy.live.state import State
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.profiling.calls import Call, Key, Recording, Value, key_of, written_names
from kernelstudy.profiling.first_uses import FirstUses

_tree_leaves, _tree_map = pytree("tree_leaves", "tree_map")
_is_transformed = transform_detector()


def tensors_in(nest: Any) -> list[Any]:
    return [leaf for leaf in _tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: Any) -> bool:
    """Whether it is an ordinary strided tensor, and not sparse, nested, meta or a wrapper."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_wrapper or tensor.is_nested or tensor.is_meta)


def value_of(tensor: Any, name: str = "") -> Value:
    if not is_plain(tensor):
        return Value(() if tensor.is_nested else tuple(tensor.shape), dtype_of(tensor))
    return Value(tuple(tensor.shape), dtype_of(tensor), tensor.stride(), name)


def module_key(module: Any, args: Any) -> Key:
    tensors = [*tensors_in(args), *module.parameters()]
    return key_of(type(module).__name__, map(value_of, tensors))


@dataclass
class _Scope:
    """Collects the operator calls within one call of an operator or a module.

    It identifies tensors by address, so it keeps them alive to stop an address from being reused.
    """

    calls: list[Call] = field(default_factory=list)
    known: dict[object, tuple[Value, Any]] = field(default_factory=dict)
    devices: set[Any] = field(default_factory=set)
    obstacle: str = ""
    # Each of the module's operators as a recording of its own. These are used if the module raises,
    # or has at most one operator that computes.
    operators: dict[Key, Recording] = field(default_factory=dict)
    values: dict[Value, Any] | None = None  # if wanted: a copy of each tensor, at its first use

    def value(self, tensor: Any, name: str = "", is_new: bool = False) -> Value:
        found = value_of(tensor, name)
        if not is_plain(tensor):
            self.obstacle = "it has a tensor that is sparse, nested or of a subclass"
            return found
        if found.shape:
            self.devices.add(tensor.device)
        place = tensor.data_ptr(), found.shape, found.dtype, found.strides
        if is_new or place not in self.known:
            self.known[place] = found, tensor
        return self.known[place][0]

    def described(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self.described, argument))
        if not isinstance(argument, torch.Tensor):
            return argument
        value = self.value(argument)
        if self.values is not None and value not in self.values and is_plain(argument):
            self.values[value] = argument.detach().clone()
        return value

    def add(self, operator: Any, arguments: dict[str, Any], returned: Any) -> None:
        parts = returned if isinstance(returned, list | tuple) else [returned]
        results = [self.value(p, is_new=True) if torch.is_tensor(p) else None for p in parts]
        self.calls.append(Call(operator, arguments, tuple(results)))

    def recording(self, outputs: list[Value]) -> Recording:
        obstacle = "it copies between devices" if len(self.devices) > 1 else self.obstacle
        return Recording(tuple(self.calls), tuple(outputs), obstacle, values=self.values or {})


class Recorder(dispatch_mode()):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(
        self,
        step: Callable[..., object],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        with_values: Collection[Key] = (),
    ) -> None:
        """Save the state that the step may change. Call `state.give_back()` to restore it."""
        super().__init__()
        self._step, self._arguments, self._with_values = step, (args, kwargs), with_values
        self._held = holdings_of(step, args, kwargs)
        self._unsaved: dict[int, list[Any]] = {}  # weights, by the address of their storage
        self._first_uses, self._is_saving = FirstUses(self._save_from), False
        self.state = State([])
        self._save(self._held)
        self.recordings: dict[Key, Recording] = {}
        self.modules: dict[int, Any] = {}  # by id: leaf modules that run several operators
        self._leaf: Any = None
        self._scope = _Scope()

    def _save(self, held: Holdings) -> None:
        # Weights are large, and most steps only read them, so each is saved just before its first
        # write. An optimizer's weights are saved at once, since the optimizer may first update them
        # in a later run, which is not watched.
        stepped = {id(x) for own in held.optimizers for x in tensors_in(own.param_groups)}
        later = []
        for place, one in held.tensors.items():
            if one.role == "parameter" and place not in stepped and is_dense_torch(one.tensor):
                self._unsaved.setdefault(_address(one.tensor), []).append(one.tensor)
                later.append(place)
        self.state.add([held], later)
        self._first_uses.ignore([*held.modules, *held.optimizers, *held.schedulers])

    def _save_from(self, roots: Sequence[object]) -> None:
        """Save more state in the middle of the step, without recording the copies that it takes."""
        self._is_saving = True
        try:
            with torch.inference_mode(False):
                self._save(holdings_of(*roots))
        finally:
            self._is_saving = False

    def save_trained_weights(self) -> None:
        """Save each weight that has a gradient: a later, unwatched run may update it."""
        for weight in chain.from_iterable(self._unsaved.values()):
            if weight.grad is not None:
                self.state.save_values(id(weight))

    def prepared(self) -> Callable[[], object]:
        """Bind the step to its arguments, with a fresh copy of any object, such as a KV cache."""
        held = self._held
        shared = [*(one.tensor for one in held.tensors.values()), *held.modules, *held.optimizers]

        def copied(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) or callable(leaf) or not hasattr(leaf, "__dict__"):
                return leaf
            try:
                return copy.deepcopy(leaf, {id(found): found for found in shared})
            except (TypeError, copy.Error):  # it holds a file or a lock
                return leaf

        try:
            args, kwargs = _tree_map(copied, self._arguments)
        except RecursionError:
            raise InputError(
                "capture: an argument contains itself, so it cannot be copied. Let the step close "
                "over it instead."
            ) from None
        return partial(self._step, *args, **kwargs)

    def record(self) -> None:
        step = self.prepared()
        with ExitStack() as stack:
            if DYNAMO in sys.modules:  # run eagerly, or Dynamo would compile our hooks
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            stack.enter_context(hooking_all_modules(self._enter, self._leave))
            try:
                with self, self._first_uses.watching():
                    step()
            except SystemExit as error:  # it would end the caller's script, perhaps with status 0
                raise InputError(
                    f"capture: the step called sys.exit({error.code!r}). Pass one that returns."
                ) from error

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(operator)
        if self._is_saving:
            return operator(*args, **kwargs)
        if schema is None:
            self._scope.obstacle = "it uses a higher-order operator"
            return operator(*args, **kwargs)
        tensors = tensors_in([args, kwargs])
        if is_composite(operator, "cuda" if any(t.is_cuda for t in tensors) else "cpu"):
            # In inference mode a composite operator arrives whole. Record its parts, as other modes
            # would.
            with self:
                return operator.decompose(*args, **kwargs)
        given = dict(zip((formal.name for formal in schema.arguments), args, strict=False)) | kwargs
        for tensor in filter(is_plain, tensors_in(list(map(given.get, written_names(operator))))):
            for weight in self._unsaved.pop(_address(tensor), ()):
                self.state.save_values(id(weight))
        # Autograd detaches each result that it saves, which would only clutter a module's code.
        in_module = self._leaf is not None and operator is not torch.ops.aten.detach.default
        scopes = [self._new_scope(), *([self._scope] if in_module else [])]
        described = [{name: s.described(x) for name, x in given.items()} for s in scopes]
        returned = operator(*args, **kwargs)
        for scope, arguments in zip(scopes, described, strict=True):
            scope.add(operator, arguments, returned)
        (call,) = scopes[0].calls
        recording = scopes[0].recording(list(filter(None, call.results)))
        found = self.recordings if self._leaf is None else self._scope.operators
        self._keep(found, _key_in_a_trace(call), recording)
        return returned

    def _new_scope(self) -> _Scope:
        return _Scope(values={} if self._with_values else None)

    def _keep(self, found: dict[Key, Recording], key: Key, recording: Recording) -> None:
        if key not in found:
            found[key] = recording if key in self._with_values else replace(recording, values={})

    def _enter(self, module: Any, _: Any) -> None:
        # Under vmap or grad, a module's tensors have no memory, so only its operators are listed.
        if self._leaf is None and not _is_transformed() and next(module.children(), None) is None:
            self._leaf, self._scope = module, self._new_scope()
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if not torch.nn.parameter.is_lazy(tensor):
                    self._scope.value(tensor, name)

    def _leave(self, module: Any, args: Any, *rest: Any) -> None:
        """End a module's recording. `rest` is (kwargs, result), or (result,) if it raised."""
        if module is not self._leaf:
            return
        scope, self._leaf, self._scope = self._scope, None, _Scope()
        if len(rest) == 2 and sum(call.computes for call in scope.calls) > 1:
            self.modules[id(module)] = module
            recording = scope.recording(list(map(scope.value, tensors_in(rest[1]))))
            self._keep(self.recordings, module_key(module, (args, rest[0])), recording)
        else:
            self.recordings = scope.operators | self.recordings


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _key_in_a_trace(call: Call) -> Key:
    """The call's key as a trace would give it, so that the two can be matched.

    A trace omits the dtypes within a list, and the whole of a list that may hold None.
    """
    tensors = []
    for formal in schema_of(call.operator).arguments:
        argument = call.arguments.get(formal.name)
        if isinstance(argument, Value):
            tensors.append(argument)
        elif isinstance(argument, list) and str(formal.type) == "List[Tensor]":
            tensors += [replace(value, dtype="") for value in argument]
    return key_of(call.name, tensors)
