"""Sample a Python function: as a user calls it, or as a replayed CUDA graph."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from time import perf_counter_ns
from typing import Any

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array, joined
from kernelstudy.model.records import Fault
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

    def on(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        if not self.takes_out:
            return self.call(*inputs)
        out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        self.call(*inputs, out=out)
        return out

    def __call__(self, buffers: Buffers) -> "CallSampler":
        graph = buffers.case.boundary == "native" and buffers.device == "cuda"
        return (GraphSampler if graph else CallSampler)(self, buffers)


class CallSampler:
    """The `e2e` boundary: every call allocates its output, and is waited for."""

    def __init__(self, function: Function, buffers: Buffers) -> None:
        self.guarded = function.takes_out
        self.arrays = ARRAYS[function.arrays](buffers)
        self._function, self._buffers = function, buffers
        self._shapes = buffers.case.operator.output_shapes(buffers.case.shape)
        self._last: Any = None
        self._call = function.call
        if function.takes_out:
            each, call = [self.arrays.allocator(shape) for shape in self._shapes], function.call
            allocate = each[0] if len(each) == 1 else lambda: tuple(one() for one in each)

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
            if self.arrays.drain:
                self.arrays.drain()
        else:
            for inputs in earlier:
                call(*inputs)
            last = call(*final)
        elapsed_ns = perf_counter_ns() - start
        self._last = last
        return elapsed_ns / 1000

    def call(self) -> None:
        out = self.arrays.outputs(0) if self.guarded else ()
        self._last = self.call_on(self.arrays.inputs()[0], out)

    def call_on(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """One untimed call on any inputs; `outputs` count only for a function that takes `out`."""
        out = self._function.on(inputs, outputs)
        if self.arrays.finish:
            self.arrays.finish(out)
        return out

    def output(self, span: range) -> Array:
        return self.read(self._last, span)

    def read(self, result: Any, span: range) -> Array:
        pairs = zip(self._shapes, self._validated(result), strict=True)
        return joined([(math.prod(s), partial(self.arrays.download, v)) for s, v in pairs], span)

    def _validated(self, result: Any) -> Sequence[Any]:
        values = result if isinstance(result, tuple | list) else [result]
        found = [self.arrays.describe(value) for value in values]
        wanted = [(self._buffers.case.dtype, shape) for shape in self._shapes]
        if found != wanted:
            got = ", ".join(
                f"{kind[0]}{list(kind[1])}" if kind else f"a {type(value).__name__}"
                for kind, value in zip(found[:8], values, strict=False)
            )
            exact = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in wanted)
            exact += f", a plain {self._function.arrays} array"
            message = "returned the wrong type, dtype, shape or device"
            raise Misbehaviour(Fault("wrong", message, got=got or "nothing", exact=exact))
        return values

    def discard(self) -> None:
        for value in self._validated(self._last):
            self.arrays.spoil(value)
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
                outputs[which] = None
                given = self.arrays.outputs(which) if self.guarded else ()
                outputs[which] = self._function.on(sets[which], given)
            graph.capture_end()
        graph.replay()  # the first replay also uploads it
        self._restore()
        return graph, outputs[which]


@cache
def _capture_stream() -> Any:
    import torch

    return torch.cuda.Stream()
