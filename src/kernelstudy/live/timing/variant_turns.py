"""Give each variant of `bench` the conditions that it would have alone in the caller's process.

A *turn* is a stretch of one variant's calls, during which its own settings and weights are in
place.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelstudy.base.frameworks import quiet_profiler, torch_private
from kernelstudy.devices import allocator
from kernelstudy.devices.definition import Buffers
from kernelstudy.live.calls import outputs
from kernelstudy.live.calls.arguments import Arguments, Given
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output
from kernelstudy.live.calls.tensors import cast
from kernelstudy.live.checks.problem import NOTHING
from kernelstudy.live.state import State
from kernelstudy.live.timing import gpu_memory, settings
from kernelstudy.live.timing.weights import copies_of, replaced
from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import Breakdown, Fault
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.sampler import Probe, Sampler, T

_MOVED_BYTES = 1 << 20


@dataclass
class LiveVariant:
    """One variant of `bench`, with all that it keeps from round to round."""

    callee: Callee
    outputs: Sequence[Output] | None  # None if it is not checked
    arguments: Arguments
    state: State
    boundary: str
    settings: settings.Settings  # the caller's settings, plus any changes that this callable made
    weights: Sequence[Any]  # the callable's own tensors that get a new address in each round
    overwrites: Sequence[int]  # further arguments that it may overwrite, which are not checked
    singly: bool  # time one call at a time, since some variant needs untimed work between calls
    profiles_the_gpu: bool  # only with profile=True, since it slows later CUDA graphs

    def __call__(self, buffers: Buffers) -> Sampler:
        return _LiveSampler(self, buffers)


@dataclass
class _Calls:
    """Translates between the engine's flat tensors and the callable's own arguments and results."""

    variant: LiveVariant
    wanted: Sequence[Operand]
    # Whether `call` restores the saved state itself. That is needed when a check makes several
    # calls in a row.
    begins_itself: bool = False
    # Each buffer set's tensors and the arguments built from them, by the id of its first tensor.
    _given: dict[int, tuple[Sequence[Any], Given]] = field(default_factory=dict)
    # The keys whose arguments can be reused. Arguments that a call uses up must be built again.
    _ready: set[int] = field(default_factory=set)
    _results: list[Any] | None = None

    def call(self, *tensors: Any) -> Any:
        """Call the variant. Its arguments are built once for each set of buffers, and reused."""
        callee = self.variant.callee
        if self.begins_itself:
            self.begin()
        if (key := id(tensors[0])) not in self._ready:
            self._put_together(tensors)
        if callee.spends_arguments:
            self._ready.remove(key)
        given = self._given[key][1]
        return callee.function(*given.args, **given.kwargs)

    def _put_together(self, tensors: Sequence[Any]) -> None:
        given = self.variant.arguments.given(tensors, self.variant.callee.reshapes)
        self._given[id(tensors[0])] = tensors, given
        self._ready.add(id(tensors[0]))

    def begin(self) -> None:
        callee = self.variant.callee
        self.variant.state.begin(callee.changes, id(self))
        for key, (tensors, given) in list(self._given.items()):
            for index in callee.differentiates:
                given.views[index].grad = None
            if key not in self._ready:  # rebuild the arguments here, outside the timed call
                self._put_together(tensors)

    @property
    def has_results(self) -> bool:
        return self._results is not None

    def forget(self, views: bool = False) -> None:
        self._results = None
        if views:
            self._given.clear()
            self._ready.clear()

    def unpack(self, returned: Any, tensors: Sequence[Any]) -> Sequence[Any]:
        variant = self.variant
        if variant.outputs is None:
            return [variant.arguments.arrays.upload(np.zeros(NOTHING.shape, NOTHING.dtype))]
        if self._results is None:
            given = self._given.get(id(tensors[0]), ((), Given((), {}, tensors)))[1]
            found = outputs.read(variant.outputs, returned, given, variant.arguments)
            self._results = list(map(self._as_wanted, found, self.wanted))
        return self._results

    def _as_wanted(self, tensor: Any, operand: Operand) -> Any:
        """Check a result's shape and dtype. Other floats are cast, to measure their error too."""
        arguments = self.variant.arguments
        dtype, shape = arguments.arrays.describe(tensor) or (f"a {type(tensor).__name__}", None)
        are_floats = is_float(dtype) and is_float(operand.dtype)
        if shape != operand.shape or not (are_floats or dtype == operand.dtype):
            raise Misbehaviour(
                Fault(
                    "wrong",
                    f"returned {operand.name} with the wrong type, dtype or shape",
                    got=dtype if shape is None else f"{dtype}{list(shape)}",
                    exact=f"{operand.dtype}{list(operand.shape)}",
                )
            )
        return tensor if dtype == operand.dtype else cast(tensor, operand.dtype)


class _LiveSampler:
    """Times one variant in one round. On a CPU, it has its own copy of the callable's weights.

    The weights' addresses can change a call's time by several percent, so they move each round, as
    the arguments do. The twin, which is a variant timed a second time as a control, gets its own
    copy too, as a second module with equal weights would have.
    """

    guarded = False

    def __init__(self, variant: LiveVariant, buffers: Buffers) -> None:
        self._variant, self._buffers, callee = variant, buffers, variant.callee
        self._calls = calls = _Calls(variant, buffers.problem.outputs)
        is_direct = variant.arguments.are_plain and not callee.needs_preparing
        self._sampler = Function(
            callee.function if is_direct else calls.call,
            variant.arguments.library,
            variant.boundary,
            changes=variant.overwrites,
            unpack=calls.unpack,
        )(buffers)
        self._copies = copies_of(variant.weights)
        self._engines = settings.current()  # the settings that apply between turns
        self._heap_top = 0  # the top of malloc's heap after this variant's last turn
        self._writes = -1  # how many writes the input buffers had at the last `_begin`
        self._is_captured = variant.boundary != "native"
        self._holds_copies = False  # the last call was for a check, which copied the inputs

    @contextmanager
    def _turn(self) -> Iterator[None]:
        variant = self._variant
        settings.switch(self._engines, variant.settings)
        try:
            self._calls.forget()
            with replaced(variant.weights, self._copies):
                yield
        finally:
            variant.settings, self._heap_top = settings.current(), allocator.heap_top()
            settings.switch(variant.settings, self._engines)

    def _begin(self) -> None:
        """Restore the saved state, unless this stateless callable just ran on the same inputs."""
        variant, writes = self._variant, len(self._buffers.changes)
        is_next = variant.state.last == id(self._calls) and writes == self._writes
        if variant.callee.needs_preparing or not is_next:
            self._calls.begin()
        self._writes = writes

    def sample(self, calls: int) -> float:
        has_heap = self._heap_top and self._buffers.device == "cpu"
        is_moved = has_heap and abs(allocator.heap_top() - self._heap_top) > _MOVED_BYTES
        with self._turn():
            # Make an untimed call first if another variant has grown or trimmed the heap, to put
            # the heap back as this variant left it. Single calls at the `native` boundary (kernels
            # only) also need one, to capture their CUDA graph.
            if is_moved or (self._variant.singly and not self._is_captured):
                self._one_sample(1)
                self._is_captured = True
            if self._variant.singly:
                return sum(self._one_sample(1) for _ in range(calls))
            return self._one_sample(calls)

    def _one_sample(self, calls: int) -> float:
        self._begin()
        return self._sampler.sample(calls)

    def call(self, use: Use | None = None) -> None:
        before = self._variant.settings
        self._calls.forget(views=True)
        with self._turn():
            self._calls.begin()
            self._calls.begins_itself = bool(use)
            try:
                self._sampler.call(use)
            finally:
                self._calls.begins_itself = False
        # Freeing the check's copies of the inputs raises malloc's thresholds. A user's calls would
        # not, so undo that.
        if use:
            self._variant.settings, self._holds_copies = before, True

    def discard(self) -> None:
        """Free the results. That can move malloc's thresholds, but no other setting."""
        variant = self._variant
        settings.switch(self._engines, variant.settings)
        try:
            self._calls.forget()
            self._sampler.discard()
        finally:
            self._calls.forget()
            if not self._holds_copies:
                variant.settings = settings.with_present_malloc(variant.settings)
            self._heap_top, self._holds_copies = allocator.heap_top(), False
            settings.switch(variant.settings, self._engines)

    def probe(self, probe: Probe[T]) -> T | None:
        """Run `probe`, which makes several calls. None if state must be restored between calls."""
        if self._variant.callee.needs_preparing or self._variant.callee.changes:
            return None
        with self._turn():
            self._begin()
            return self._sampler.probe(probe)

    def result(self, index: int, span: range) -> Array:
        if self._calls.has_results:
            return self._sampler.result(index, span)
        with replaced(self._variant.weights, self._copies):  # the call may have returned a weight
            return self._sampler.result(index, span)

    def peak_bytes(self) -> int | None:
        if (self._variant.arguments.library, self._buffers.device) != ("torch", "cuda"):
            return None
        self.discard()
        tensors = [tensor.detach() for tensor in self._buffers.inputs(0)]
        with self._turn():
            self._calls.begin()
            self._buffers.restore([*self._variant.overwrites, *self._buffers.problem.mutated])
            return gpu_memory.peak_bytes(lambda: self._calls.call(*tensors))

    def breakdown(self) -> Breakdown | None:
        """Profile one call. A GPU is profiled only on request, and if the profiler can detach."""
        is_on_a_gpu = self._buffers.device == "cuda"
        is_wanted = not is_on_a_gpu or (
            self._variant.profiles_the_gpu
            and quiet_profiler.can_detach()
            and not torch_private.is_profiling()
        )
        if not is_wanted:
            return None
        with self._turn(), ExitStack() as stack:
            if is_on_a_gpu:
                stack.callback(quiet_profiler.detach)
            return self._sampler.breakdown(self._begin)
