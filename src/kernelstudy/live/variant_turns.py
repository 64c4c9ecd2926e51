"""Give each variant of `bench` the conditions that it would have alone in the caller's process."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernelstudy.devices import allocator
from kernelstudy.devices.definition import Buffers
from kernelstudy.live import settings
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Kernel
from kernelstudy.variants.calls.bursts import Burst, LastCall
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.sampler import Bind, Sampler

_CACHED_BYTES = 256 << 20  # larger weights stay in no processor's cache, and are not copied
_MOVED_BYTES = 1 << 20


@dataclass
class Guest:
    """One callable, through all rounds."""

    function: Callable[..., Any]
    bind: Bind
    settings: settings.Settings  # the caller's, as this callable alone has changed them

    def __call__(self, buffers: Buffers) -> Sampler:
        return _GuestSampler(self, self.bind(buffers))


class _GuestSampler:
    """On a CPU, it has its own copy of a module's weights.

    Where weights happen to lie changes a call's time by percents. So they move each round, as the
    arguments do, and a twin has weights of its own, as any other equal module would.
    """

    def __init__(self, guest: Guest, sampler: Sampler) -> None:
        self._guest, self._sampler, self.guarded = guest, sampler, sampler.guarded
        on_the_cpu = [x for x in tensors_of(guest.function, with_parameters=True) if x.is_cpu]
        self._weights = on_the_cpu if sum(x.nbytes for x in on_the_cpu) <= _CACHED_BYTES else []
        self._copies = copies_of(self._weights)
        self._heap_top = 0  # as its last turn left it

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with settings.applied(self._guest.settings), replaced(self._weights, self._copies):
            yield
            self._guest.settings, self._heap_top = settings.current(), allocator.heap_top()

    def sample(self, calls: int) -> float:
        is_moved = self._heap_top and abs(allocator.heap_top() - self._heap_top) > _MOVED_BYTES
        with self._turn():
            if is_moved:  # another variant has grown or trimmed the heap, and a call undoes that
                self._sampler.sample(1)
            return self._sampler.sample(calls)

    def call(self, use: Use | None = None) -> None:
        before = self._guest.settings
        with self._turn():
            self._sampler.call(use)
        if use:  # malloc must not learn from the copies that a scenario makes
            self._guest.settings = before

    def discard(self) -> None:
        with self._turn():
            self._sampler.discard()

    def burst(self, burst: Burst) -> LastCall | None:
        with self._turn():
            return self._sampler.burst(burst)

    def result(self, index: int, span: range) -> Array:
        with replaced(self._weights, self._copies):  # it may have returned one of its buffers
            return self._sampler.result(index, span)

    def peak_bytes(self) -> int | None:
        """Measuring it would reset the caller's counters."""
        return None

    def kernels(self) -> list[Kernel]:
        return []


def tensors_of(function: object, with_parameters: bool = False) -> list[Any]:
    """The plain, dense buffers of the torch modules that a callable is, or names."""
    if not (torch := sys.modules.get("torch")):
        return []
    found = {
        id(tensor): tensor
        for module in _named_by(function)
        if isinstance(module, torch.nn.Module)
        for tensor in (*module.buffers(), *(module.parameters() if with_parameters else ()))
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
    }
    return list(found.values())


def _named_by(function: object) -> list[object]:
    """Itself or its `self`, and what its own code or a `partial` refers to."""
    if isinstance(function, partial):
        return [*_named_by(function.func), *function.args, *function.keywords.values()]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable that it closes over has no value yet
            names = inspect.getclosurevars(function)
            return [
                *names.nonlocals.values(),
                *names.globals.values(),
                *(function.__defaults__ or ()),
            ]
    return [getattr(function, "__self__", function)]


def copies_of(tensors: Iterable[Any]) -> list[Any]:
    """Views of one storage stay views of one storage."""
    return copy.deepcopy([tensor.detach() for tensor in tensors])


@contextmanager
def replaced(tensors: Sequence[Any], copies: Sequence[Any]) -> Iterator[None]:
    """Meanwhile each tensor stands for its copy, and its own memory is not touched."""
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor, other in zip(tensors, copies, strict=True):
            tensor.data = other
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original
