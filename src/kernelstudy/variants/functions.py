"""Sample a Python function: as a user calls it, or as a replayed CUDA graph."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from time import perf_counter_ns
from typing import Any

from kernelstudy import operators
from kernelstudy.devices.definition import Buffers
from kernelstudy.evidence.records import Fault
from kernelstudy.operators.definition import Shape
from kernelstudy.operators.dtypes import Array
from kernelstudy.variants.arrays import ARRAYS
from kernelstudy.variants.definition import Misbehaviour

# The GPU spins this long before a sample, while the host queues the events and the graph.
_HEAD_START_CYCLES = 200_000


@dataclass(frozen=True)
class Function:
    call: Callable[..., Any]
    arrays: str
    takes_out: bool = False
    inplace: bool = False

    def __call__(self, buffers: Buffers) -> "CallSampler":
        graph = buffers.case.boundary == "native" and buffers.device == "cuda"
        return (GraphSampler if graph else CallSampler)(self, buffers)


class CallSampler:
    """The `e2e` boundary: every call allocates its output, and is waited for."""

    def __init__(self, function: Function, buffers: Buffers) -> None:
        self.guarded = function.takes_out
        self.arrays = ARRAYS[function.arrays](buffers)
        self._function, self._buffers = function, buffers
        self._shape = operators.get(buffers.case.op).output_shape(buffers.case.shape)
        self._last: Any = None
        self._call = function.call
        if function.takes_out:
            allocate, call = self.arrays.allocator(self._shape), function.call

            def allocating(*inputs: Any) -> Any:
                out = allocate()
                call(*inputs, out=out)
                return out

            self._call = allocating

    def sample(self, calls: int) -> float:
        if self._function.inplace:  # each call needs its inputs back, outside the timer
            return sum(self._restored_sample() for _ in range(calls))
        return self._timed(calls)

    def _restored_sample(self) -> float:
        self._restore()
        return self._timed(1)

    def _restore(self) -> None:
        fault = self._buffers.repair() if self._function.inplace else None
        if fault and fault.cause != "input":
            raise Misbehaviour(fault)

    def _timed(self, calls: int) -> float:
        self._last = None
        call, finish = self._call, self.arrays.finish
        *earlier, final = itertools.islice(itertools.cycle(self.arrays.inputs()), calls)
        self._buffers.before_sample()
        self._buffers.synchronize()
        start = perf_counter_ns()
        if finish:
            for inputs in earlier:
                finish(call(*inputs))
            finish(last := call(*final))
        else:
            for inputs in earlier:
                call(*inputs)
            last = call(*final)
        elapsed_ns = perf_counter_ns() - start
        self._last = last
        return elapsed_ns / 1000

    def call(self) -> None:
        out = self.arrays.output(0) if self.guarded else None
        self._last = self.call_on(self.arrays.inputs()[0], out)

    def call_on(self, inputs: Sequence[Any], out: Any) -> Any:
        """One untimed call on any inputs; `out` counts only for a function that takes it."""
        if self.guarded:
            self._function.call(*inputs, out=out)
        else:
            out = self._function.call(*inputs)
        if self.arrays.finish:
            self.arrays.finish(out)
        return out

    def output(self, span: range) -> Array:
        return self.arrays.download(self.validated(self._last, self._shape), span)

    def validated(self, value: Any, shape: Shape) -> Any:
        if isinstance(value, tuple | list) and len(value) == 1:
            (value,) = value
        found, wanted = self.arrays.describe(value), (self._buffers.case.dtype, shape)
        if found != wanted:
            got = f"{found[0]}{list(found[1])}" if found else f"a {type(value).__name__}"
            exact = f"{wanted[0]}{list(shape)}, a plain {self._function.arrays} array"
            message = "returned the wrong type, dtype, shape or device"
            raise Misbehaviour(Fault("wrong", message, got=got, exact=exact))
        return value

    def discard(self) -> None:
        self.arrays.spoil(self.validated(self._last, self._shape))
        self._last = None
        self._buffers.repair()  # it may have returned one of its inputs


class GraphSampler(CallSampler):
    """The `native` boundary on CUDA: a graph of all the sample's calls, between two events.

    Work on a stream that the capture never joined is not in the graph, so its output goes stale.
    """

    def __init__(self, function: Function, buffers: Buffers) -> None:
        import torch

        super().__init__(function, buffers)
        self._cuda = torch.cuda
        self._graphs: dict[int, tuple[Any, Any]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def _timed(self, calls: int) -> float:
        if calls not in self._graphs:
            self._graphs[calls] = self._capture(calls)
        graph, self._last = self._graphs[calls]
        start, end = self._events
        self._buffers.before_sample()
        self._cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        graph.replay()
        end.record()
        self._cuda.synchronize()
        return float(start.elapsed_time(end)) * 1000

    def _capture(self, calls: int) -> tuple[Any, Any]:
        if not self._graphs:
            self.call()  # compiling and tuning cannot happen in a capture
            self._restore()
        sets, graph = self.arrays.inputs(), self._cuda.CUDAGraph()
        # Returned outputs are held for one turn, so that they rotate as the buffers' own do.
        outputs: dict[int, Any] = {}
        self._cuda.synchronize()
        with self._cuda.stream(_capture_stream()):
            graph.capture_begin(self._pool)
            for which in (call % len(sets) for call in range(calls)):
                outputs[which] = self.arrays.output(which) if self.guarded else None
                if self.guarded:
                    self._function.call(*sets[which], out=outputs[which])
                else:
                    outputs[which] = self._function.call(*sets[which])
            graph.capture_end()
        graph.replay()  # the first replay also uploads it
        self._restore()
        return graph, outputs[which]


@cache
def _capture_stream() -> Any:
    import torch

    return torch.cuda.Stream()
