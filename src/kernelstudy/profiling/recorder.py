"""Watch one step through torch's dispatcher, for the arguments that a trace leaves out."""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kernelstudy.base.frameworks.torch_private import (
    DYNAMO,
    dispatch_mode,
    hooking_all_modules,
    is_composite,
    schema_of,
)
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.profiling.calls import Call, Key, Recording, Value, key_of, written_names
from kernelstudy.profiling.saved_state import SavedState, is_plain, tensors_in


def value_of(tensor: Any, name: str = "") -> Value:
    if not is_plain(tensor):
        return Value(() if tensor.is_nested else tuple(tensor.shape), dtype_of(tensor))
    return Value(tuple(tensor.shape), dtype_of(tensor), tensor.stride(), name)


def module_key(module: Any, args: Any) -> Key:
    tensors = [*tensors_in(args), *module.parameters()]
    return key_of(type(module).__name__, map(value_of, tensors))


@dataclass
class _Scope:
    """One call of an operator or a module. It keeps its tensors alive, so no address is reused."""

    calls: list[Call] = field(default_factory=list)
    known: dict[object, tuple[Value, Any]] = field(default_factory=dict)
    devices: set[Any] = field(default_factory=set)
    obstacle: str = ""
    # A module's operators, one by one.
    operators: dict[Key, Recording] = field(default_factory=dict)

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
        return self.value(argument) if isinstance(argument, torch.Tensor) else argument

    def add(self, operator: Any, arguments: dict[str, Any], returned: Any) -> None:
        parts = returned if isinstance(returned, list | tuple) else [returned]
        results = [self.value(p, is_new=True) if torch.is_tensor(p) else None for p in parts]
        self.calls.append(Call(operator, arguments, tuple(results)))

    def recording(self, outputs: list[Value]) -> Recording:
        obstacle = "it copies between devices" if len(self.devices) > 1 else self.obstacle
        return Recording(tuple(self.calls), tuple(outputs), obstacle)


class Recorder(dispatch_mode()):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, state: SavedState) -> None:
        super().__init__()
        self.recordings: dict[Key, Recording] = {}
        self.modules: dict[int, Any] = {}  # those that have no submodules and run several operators
        self._state = state
        self._leaf: Any = None
        self._scope = _Scope()

    def record(self, step: Callable[[], object]) -> None:
        with ExitStack() as stack:
            if DYNAMO in sys.modules:  # or it would compile the hooks
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            stack.enter_context(hooking_all_modules(self._enter, self._leave))
            with self:
                step()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(operator)
        if schema is None:
            self._scope.obstacle = "it uses a higher-order operator"
            return operator(*args, **kwargs)
        tensors = tensors_in([args, kwargs])
        if is_composite(operator, "cuda" if any(t.is_cuda for t in tensors) else "cpu"):
            with self:  # in inference mode, it arrives undecomposed
                return operator.decompose(*args, **kwargs)
        given = dict(zip((formal.name for formal in schema.arguments), args, strict=False)) | kwargs
        # Batch norms write to their running statistics, though their schemas do not say so.
        written = [*written_names(operator), "running_mean", "running_var"]
        self._state.keep(tensors_in([given.get(name) for name in written]))
        scopes = [_Scope(), *([] if self._leaf is None else [self._scope])]
        described = [{name: s.described(x) for name, x in given.items()} for s in scopes]
        returned = operator(*args, **kwargs)
        for scope, arguments in zip(scopes, described, strict=True):
            scope.add(operator, arguments, returned)
        (call,) = scopes[0].calls
        self._state.ignore(tensors_in(returned), tensors)
        recording = scopes[0].recording(list(filter(None, call.results)))
        found = self.recordings if self._leaf is None else self._scope.operators
        found.setdefault(_key_in_a_trace(call), recording)
        return returned

    def _enter(self, module: Any, _: Any) -> None:
        if self._leaf is None and next(module.children(), None) is None:
            self._leaf, self._scope = module, _Scope()
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if not torch.nn.parameter.is_lazy(tensor):
                    self._scope.value(tensor, name)

    def _leave(self, module: Any, args: Any, *rest: Any) -> None:
        """`rest` is the keyword arguments and the result, or only a result if the module raised."""
        if module is not self._leaf:
            return
        scope, self._leaf, self._scope = self._scope, None, _Scope()
        if len(rest) == 2 and sum(call.computes for call in scope.calls) > 1:
            self.modules[id(module)] = module
            recording = scope.recording(list(map(scope.value, tensors_in(rest[1]))))
            self.recordings.setdefault(module_key(module, (args, rest[0])), recording)
        else:
            self.recordings = scope.operators | self.recordings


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
