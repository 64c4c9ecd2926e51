"""Save and restore what a call can change beside its arguments.

That means the values and gradients of tensors that a callable holds, as in a closure or a module.
It also means which tensor each variable refers to, whether it requires a gradient, each module's
training mode, optimizers' state, and the random number generators.
"""

import operator
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from types import CellType
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from kernelstudy.base.frameworks import torch_private
from kernelstudy.devices.spare_copies import spare_copy
from kernelstudy.live.calls.strides import stored_form
from kernelstudy.live.calls.tensors import is_dense_torch, is_tensor_or_tuple, library_of
from kernelstudy.live.holdings import Holdings

Aspect: TypeAlias = Literal[
    "values", "gradient", "entries", "argument", "variable", "mode", "generator"
]
Key: TypeAlias = tuple[Aspect, Any]  # the aspect, and the id of the object that has it
_PLACE = [operator.methodcaller(name) for name in ("data_ptr", "size", "stride")]


class Kept(Protocol):
    """A saved copy of one piece of state."""

    def differs(self) -> bool: ...

    def put_back(self) -> None: ...


class Values:
    """The saved values of a dense torch tensor or a NumPy array. They are restored in place."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._is_torch = tensor, library_of(tensor) == "torch"
        self._data = tensor.data if self._is_torch else tensor
        self._memory = stored_form(tensor, library_of(tensor))[0]
        self.copy = spare_copy(self._memory)
        self._version = self._first_version = self._writes()

    def _writes(self) -> int:
        return torch_private.version_of(self._tensor) if self._is_torch else 0

    def is_written(self) -> bool:
        """Whether a torch operation has written to it, even if it wrote the same values."""
        return self._writes() != self._version

    def _is_elsewhere(self) -> bool:
        if not self._is_torch:
            return False
        now, then = self._tensor, self._data
        return any(read(now) != read(then) for read in _PLACE)

    def differs(self) -> bool:
        return self._is_elsewhere() or not same_bytes(self._memory, self.copy)

    def put_back(self) -> None:
        if not self._is_torch:
            self._memory[...] = self.copy
            return
        is_inference = self._memory.is_inference()
        with sys.modules["torch"].inference_mode() if is_inference else nullcontext():
            if self._is_elsewhere():
                self._tensor.data = self._data
            self._memory.copy_(self.copy)
        self._version = self._writes()

    def forget_writes(self) -> None:
        """Reset the tensor's version counter, once its values have been restored.

        Otherwise a backward pass that the caller has yet to run would refuse the tensor as
        modified.
        """
        if self._is_torch:
            torch_private.set_version(self._tensor, self._first_version)
            self._version = self._first_version


class Gradient:
    def __init__(self, tensor: Any) -> None:
        self._tensor, self._gradient = tensor, tensor.grad
        self._values = Values(tensor.grad) if is_dense_torch(tensor.grad) else None

    def differs(self) -> bool:
        values = self._values
        return self._tensor.grad is not self._gradient or bool(values and values.differs())

    def put_back(self) -> None:
        if self._values:
            self._values.put_back()
        self._tensor.grad = self._gradient

    def cleared(self) -> "Gradient":
        self._tensor.grad = None
        return Gradient(self._tensor)


class Entries:
    """Saves the entries of some lists and dicts. They differ once a `watched` value is replaced.

    `put_back` restores all entries, so a cache gets its old key back with its old tensor. A list
    that only grows does not count as changed. With `every`, any change to an entry or to the length
    counts.
    """

    def __init__(
        self,
        *containers: Any,
        every: bool = False,
        watched: Callable[[Any], bool] = is_tensor_or_tuple,
    ) -> None:
        self._pairs = [(own, _entries(own)) for own in containers]
        self._every, self._watched = every, watched

    def differs(self) -> bool:
        for container, kept in self._pairs:
            now = _entries(container)
            watched = (key for key, value in kept.items() if self._every or self._watched(value))
            if any(now.get(key) is not kept[key] for key in watched):
                return True
            if self._every and len(now) != len(kept):
                return True
        return False

    def added(self) -> list[Any]:
        """The values that are now in places which were absent, or held None."""
        return [
            value
            for container, kept in self._pairs
            for key, value in _entries(container).items()
            if value is not None and kept.get(key) is None
        ]

    def put_back(self) -> None:
        for container, kept in self._pairs:
            if isinstance(container, list):
                container[:] = kept.values()
                continue
            if list(map(id, container)) != list(map(id, kept)):  # the keys' order counts too
                container.clear()
            container.update(kept)


class Setting:
    def __init__(
        self,
        read: Callable[[], Any],
        write: Callable[[Any], object],
        same: Callable[[Any, Any], bool] = operator.is_,
    ) -> None:
        self._read, self._write, self._same, self._value = read, write, same, read()

    def differs(self) -> bool:
        return not self._same(self._read(), self._value)

    def put_back(self) -> None:
        self._write(self._value)


class State:
    """The state that all callables of a case hold, saved so that each call starts from it."""

    def __init__(self, holdings: Sequence[Holdings]) -> None:
        self.start: dict[Key, Kept] = {}
        # The caller's original state, which `give_back` restores. `start` is what each call starts
        # from, and also gains what first calls create, such as an optimizer's moments.
        self.callers: dict[Key, Kept] = {}
        self._later: dict[int, Callable[[], Kept]] = {}
        self._unstepped: list[Entries] = []
        self._changed: Collection[Key] = ()
        self.last: object = None  # who called `begin` last
        self.add(holdings)

    def add(self, holdings: Sequence[Holdings], later: Collection[int] = ()) -> None:
        """Save each piece of state in `holdings` that is not saved yet.

        The tensors whose ids are in `later` are not copied now, but only by `save_values`.
        """
        makers = {key: make for own in holdings for key, make in pieces_of(own).items()}
        self._later |= {place: makers.pop(("values", place)) for place in later}
        saved = {key: make() for key, make in makers.items() if key not in self.start}
        self.start |= saved
        self.callers |= saved
        optimizers = (optimizer for own in holdings for optimizer in own.optimizers)
        self._unstepped += [Entries(optimizer.state, every=True) for optimizer in optimizers]

    def add_arguments(self, containers: Sequence[Any]) -> None:
        """Save lists and dicts that are passed without a copy, in case a call sorts or pops one.

        A call may still fill one, as it would a log or a cache.
        """
        for own in containers:
            kept = Entries(own, watched=lambda value: value is not None)
            self.start["argument", id(own)] = self.callers["argument", id(own)] = kept

    def save_values(self, place: int) -> None:
        if ("values", place) not in self.start:
            self.start["values", place] = self.callers["values", place] = self._later[place]()

    def begin(self, changes: Collection[Key], who: object = None) -> None:
        """Undo the last call's changes, before a call that will make these `changes`."""
        for key in dict.fromkeys([*self._changed, *changes]):
            self.start[key].put_back()
        self._changed, self.last = changes, who

    def forget_gradients(self) -> None:
        """Let calls start without gradients, as after `zero_grad`. `give_back` restores them."""
        for key, kept in self.start.items():
            if isinstance(kept, Gradient):
                self.start[key] = kept.cleared()

    def give_back(self) -> None:
        self.begin(())
        # If an optimizer was added twice, its earliest state is restored last.
        for kept in (*self.callers.values(), *reversed(self._unstepped)):
            if kept.differs():
                kept.put_back()
        # Reset versions last: views share a version counter, so restoring one view raises that of
        # the others.
        for kept in self.callers.values():
            if isinstance(kept, Values):
                kept.forget_writes()


def pieces_of(holdings: Holdings) -> dict[Key, Callable[[], Kept]]:
    """For each piece of state, a function that saves it as it is at that moment."""
    found: dict[Key, Callable[[], Kept]] = {}
    for place, held in holdings.tensors.items():
        if _is_writable(held.tensor):
            found["values", place] = partial(Values, held.tensor)
        if getattr(held.tensor, "is_leaf", False):
            found["mode", place] = partial(_attribute, held.tensor, "requires_grad")
            found["gradient", place] = partial(Gradient, held.tensor)
    for container in holdings.containers:
        found["entries", id(container)] = partial(Entries, container)
    for module in holdings.modules:
        if hasattr(module, "training"):  # torch.jit.freeze removes it
            found["mode", id(module)] = partial(_attribute, module, "training")
        own = [vars(module), *torch_private.tensors_by_name(module)]
        for container in own:
            found.pop(("entries", id(container)), None)
        found["entries", id(module)] = partial(Entries, *own)
    stepped = [x for o in holdings.optimizers for x in (*o.param_groups, *o.state.values())]
    histories = (x for own in stepped for x in own.values() if isinstance(x, list))  # as in LBFGS
    for container in (*stepped, *histories, *map(vars, holdings.schedulers)):
        found["entries", id(container)] = partial(Entries, container, every=True)
    for variable in holdings.variables:
        if isinstance(variable, CellType):
            found["variable", id(variable)] = partial(_attribute, variable, "cell_contents")
        else:
            scope, name = variable
            access = partial(scope.get, name), partial(scope.__setitem__, name)
            found["variable", (id(scope), name)] = partial(Setting, *access)
    for owner, read, write in _generators(holdings):
        found["generator", id(owner)] = partial(Setting, read, write, _same_state)
    return found


def same_bytes(one: Any, other: Any) -> bool:
    """Whether two contiguous tensors of one library have the same bits."""
    if library_of(one) == "numpy":
        return np.array_equal(*(x.reshape(-1).view(np.uint8) for x in (one, other)))
    torch = sys.modules["torch"]
    word = getattr(torch, f"int{8 * min(one.itemsize, 8)}")
    return bool(torch.equal(one.reshape(-1).view(word), other.to(one.device).view(-1).view(word)))


def _is_writable(tensor: Any) -> bool:
    if type(tensor) is not np.ndarray:
        is_weight = library_of(tensor) == "torch" and _is_made_parameter(tensor)
        return is_dense_torch(tensor.data if is_weight else tensor)
    if tensor.dtype.hasobject or not tensor.nbytes or not tensor.flags.writeable:
        return False
    return not any(stride % tensor.itemsize for stride in tensor.strides)


def _is_made_parameter(tensor: Any) -> bool:
    """Whether the tensor is a Parameter, and not a lazy module's uninitialized one."""
    parameter = sys.modules["torch"].nn.parameter
    return isinstance(tensor, parameter.Parameter) and not parameter.is_lazy(tensor)


def _entries(container: Any) -> dict[Any, Any]:
    return dict(enumerate(container) if isinstance(container, list) else container.items())


def _attribute(owner: object, name: str) -> Setting:
    return Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _generators(
    holdings: Holdings,
) -> Iterator[tuple[object, Callable[[], Any], Callable[[Any], object]]]:
    """Each random number generator, with its state's getter and setter. Global ones come first."""
    yield random, random.getstate, random.setstate
    yield np.random, np.random.get_state, np.random.set_state
    if torch := sys.modules.get("torch"):
        yield torch, torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            yield torch.cuda, torch.cuda.get_rng_state, torch.cuda.set_rng_state
    if mx := sys.modules.get("mlx.core"):  # MLX's key is the two 32-bit halves of its seed
        yield mx, lambda: mx.random.state[0].tolist(), lambda k: mx.random.seed(k[0] << 32 | k[1])
    for own in holdings.generators:
        if isinstance(own, np.random.Generator):
            bits = own.bit_generator
            yield own, partial(getattr, bits, "state"), partial(setattr, bits, "state")
        elif isinstance(own, random.Random):
            yield own, own.getstate, own.setstate
        else:
            yield own, own.get_state, own.set_state


def _same_state(one: Any, other: Any) -> bool:
    if library_of(one):
        return same_bytes(one, other)
    return pickle.dumps(one) == pickle.dumps(other)
