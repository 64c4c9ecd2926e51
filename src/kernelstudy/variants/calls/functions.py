"""Time a Python function: as a user calls it, or as a replayed CUDA graph."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from time import perf_counter_ns
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.frameworks.default_weights import Hardening
from kernelstudy.devices import cuda
from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem, Scalar, arguments
from kernelstudy.model.records import Breakdown, Fault
from kernelstudy.variants.calls.arrays import ARRAYS, poison
from kernelstudy.variants.calls.breakdown import break_down
from kernelstudy.variants.calls.peak_memory import peak_bytes
from kernelstudy.variants.calls.uses import Caller, Use
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.sampler import Probe, T, restored_calls

# The GPU spins this long before a sample, while the host queues the events and the graph. So the
# time between the events includes no wait for the host.
_HEAD_START_CYCLES = 200_000
# Before a graph is captured, torch's allocator cache is freed if it exceeds this share of the GPU's
# memory.
_MOST_CACHED_SHARE = 1 / 64


@dataclass(frozen=True)
class Backward:
    """A backward pass whose forward pass has run."""

    run: Callable[[], Any]
    # Time already spent on this pass, such as MLX's tracing. It is added to the time of `run`.
    spent_ns: int = 0


@dataclass(frozen=True)
class Function:
    call: Callable[..., Any]
    arrays: str
    boundary: str = "e2e"
    takes_out: bool = False
    scalars: Sequence[Scalar] = ()  # the scalar arguments that `call` takes among its tensors
    # The positions of inputs that `call` may use as scratch, besides those that the operator
    # updates.
    changes: Sequence[int] = ()
    staged: bool = False  # `call` is an untimed forward pass, and returns the `Backward` to time
    counted: bool = True  # all its memory comes from its array library, which can report the peak
    # For a backward problem: runs the forward pass, and returns a function for the backward pass.
    forward: Callable[..., Callable[[], Any]] | None = None
    # If set, this extracts and checks the outputs, given a call's return value and its inputs.
    unpack: Callable[[Any, Sequence[Any]], Sequence[Any]] | None = None
    # If `call` depends on the case, this gives the function for any other case's problem.
    call_for: Callable[[Problem], Callable[..., Any]] | None = None
    # If `call` is a torch module that we built, this builds it again with edge-case weights.
    hardened: Callable[[Hardening], Callable[..., Any]] | None = None

    def on(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        given = arguments(inputs, self.scalars)
        if self.staged:
            return self.call(*given).run()
        if not self.takes_out:
            return self.call(*given)
        out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        self.call(*given, out=out)
        return out

    def __call__(self, buffers: Buffers) -> "CallSampler":
        graph = self.boundary == "native" and buffers.device == "cuda"
        own = replace(self, call=self.call_for(buffers.problem)) if self.call_for else self
        return (GraphSampler if graph else CallSampler)(own, buffers)


class CallSampler:
    """Times the `e2e` boundary: each call allocates its output, and is waited for."""

    def __init__(self, function: Function, buffers: Buffers) -> None:
        self.guarded = function.takes_out
        self._arrays = ARRAYS[function.arrays](buffers)
        self._function, self._buffers, self._problem = function, buffers, buffers.problem
        self._changed = sorted({*function.changes, *self._problem.changeable})
        self._restore = partial(self._arrays.restore, self._changed)
        self._last: Any = None
        self._last_inputs: Sequence[Any] = ()
        self._caller = Caller(function, self._arrays, buffers)
        self._call = function.call
        if function.takes_out:
            each, call = list(map(self._arrays.allocator, self._problem.outputs)), function.call
            allocate = each[0] if len(each) == 1 else lambda: tuple(one() for one in each)

            def allocating(*inputs: Any) -> Any:
                out = allocate()
                call(*inputs, out=out)
                return out

            self._call = allocating

    def sample(self, calls: int) -> float:
        self._last_inputs = self._arrays.inputs()[0]
        if self._changed:
            return restored_calls(calls, self._restore, self._timed)
        return self._timed(calls)

    def _timed(self, calls: int) -> float:
        self._last = None
        if self._function.staged:
            return sum(self._timed_backward() for _ in range(calls))
        call, finish, drain = self._call, self._arrays.finish, self._arrays.drain
        used = self._arrays.inputs()[:calls]
        sets = [arguments(inputs, self._function.scalars) for inputs in used]
        final, *earlier = itertools.islice(itertools.cycle(sets), calls)
        earlier.reverse()
        self._buffers.before_sample()
        self._buffers.synchronize()
        start = (clock := perf_counter_ns)()  # a local, so that a call cannot replace the clock
        if finish:
            for inputs in earlier:
                finish(call(*inputs))
            finish(last := call(*final))
            if drain:
                drain()
        else:
            for inputs in earlier:
                call(*inputs)
            last = call(*final)
        elapsed_ns = clock() - start
        self._last = last
        return elapsed_ns / 1000

    def _timed_backward(self) -> float:
        self._last = None
        finish, drain = self._arrays.finish, self._arrays.drain
        backward = self._call(*self._arrays.inputs()[0])
        self._buffers.before_sample()
        self._buffers.synchronize()
        start = (clock := perf_counter_ns)()
        last = backward.run()
        if finish:
            finish(last)
        if drain:
            drain()
        elapsed_ns = clock() - start
        self._last = last
        return float(elapsed_ns + backward.spent_ns) / 1000

    def peak_bytes(self) -> int | None:
        if not self._function.counted:
            return None
        given = arguments(self._arrays.inputs()[0], self._function.scalars)

        def call() -> None:
            last = self._call(*given).run() if self._function.staged else self._call(*given)
            if self._arrays.finish:
                self._arrays.finish(last)

        self._restore()
        return peak_bytes(self._function.arrays, self._buffers.device, call)

    def breakdown(self, begin: Callable[[], object] = lambda: None) -> Breakdown | None:
        """Measure where the time of a call goes. `begin` runs before each call, untimed."""

        def prepared() -> Callable[[], object]:
            begin()
            self._restore()
            call = partial(self._call, *arguments(self._arrays.inputs()[0], self._function.scalars))
            timed = call().run if self._function.staged else call
            self._buffers.before_sample()
            self._buffers.synchronize()
            return timed

        return break_down(self._buffers.device, prepared, self._arrays.finish or id)

    def call(self, use: Use | None = None) -> None:
        inputs = self._arrays.inputs()[0]
        self._restore()
        if not self.guarded:
            self._last = None
            self._poison_free_memory()
        self._last, self._last_inputs = use(self._caller) if use else self._caller.judged(inputs)
        if self._arrays.finish:
            self._arrays.finish(self._last)

    def probe(self, probe: Probe[T]) -> T | None:
        if not self._arrays.shares_the_buffers:
            return None
        self._last_inputs = self._arrays.inputs()[0]
        given, finish = arguments(self._last_inputs, self._function.scalars), self._arrays.finish

        def call() -> None:
            self._last = self._call(*given).run() if self._function.staged else self._call(*given)
            if finish:
                finish(self._last)

        return probe.run(self._buffers, call, self.result, self._changed)

    def result(self, index: int, span: range) -> Array:
        values = [*self._returned(), *(self._last_inputs[i] for i in self._problem.mutated)]
        return self._arrays.read(values[index], span)

    def _returned(self) -> Sequence[Any]:
        outputs, last = self._problem.outputs, self._last
        if not outputs:  # an update in place may return its target, or nothing
            return ()
        if self._function.unpack:
            return self._function.unpack(last, self._last_inputs)
        if isinstance(last, dict) and last.keys() >= {output.name for output in outputs}:
            last = [last[output.name] for output in outputs]
        values = last if isinstance(last, tuple | list) else [last]
        found = [self._arrays.describe(value) for value in values]
        if found != [(output.dtype, output.shape) for output in outputs]:
            got = ", ".join(
                f"{kind[0]}{list(kind[1])}" if kind else f"a {type(value).__name__}"
                for kind, value in zip(found[:8], values, strict=False)
            )
            exact = ", ".join(f"{output.dtype}{list(output.shape)}" for output in outputs)
            exact += f" as a plain {self._function.arrays} array"
            message = "returned the wrong type, dtype, shape or device"
            fault = Fault("wrong", message, got=got or "nothing", exact=exact)
            shapes_fit = [kind and kind[1] for kind in found] == [x.shape for x in outputs]
            raise Misbehaviour(replace(fault, mismatch="dtype" if shapes_fit else "shape"))
        return values

    def discard(self) -> None:
        self._last, self._last_inputs = None, ()  # these may be large copies of the inputs
        if fault := self._arrays.changed_input(self._changed):
            raise Misbehaviour(fault)

    def _poison_free_memory(self) -> None:
        """Fill free memory with NaN, so that an unwritten element cannot hold an earlier answer."""
        for output in self._problem.outputs:
            self._arrays.poison_free_memory(output)


class GraphSampler(CallSampler):
    """Times the `native` boundary on CUDA: a graph of the sample's calls, between two events.

    Work on a stream that never joins the capture is missing from the graph. It is not timed, but
    nor is it replayed, so the output is stale and fails its check.
    """

    def __init__(self, function: Function, buffers: Buffers) -> None:
        import torch

        super().__init__(function, buffers)
        self._cuda, self._spin = torch.cuda, torch_private.gpu_spinner()
        self._graphs: dict[int, tuple[list[Any], Any]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._segments: list[range] = []  # the address ranges of the graphs' memory pool
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]

    def _timed(self, calls: int) -> float:
        if calls not in self._graphs:
            self._graphs[calls] = self._capture(calls)
            self._segments = [
                range(segment["address"], segment["address"] + segment["total_size"])
                for segment in self._cuda.memory_snapshot()
                if tuple(segment["segment_pool_id"]) == tuple(self._pool)
            ]
        (*untimed, graph), self._last = self._graphs[calls]
        start, end = self._events
        for forward in untimed:
            forward.replay()
        self._buffers.before_sample()
        self._spin(_HEAD_START_CYCLES)
        start.record()
        graph.replay()
        end.record()
        self._cuda.synchronize()
        return float(start.elapsed_time(end)) * 1000

    def discard(self) -> None:
        """Fill the outputs in the graph's pool with NaN, since a graph never frees them."""
        for value in self._returned():
            is_ours = any(value.data_ptr() in segment for segment in self._segments)
            if is_ours and value.is_contiguous() and not value.is_inference():
                poison(value.detach())
        super().discard()

    def _capture(self, calls: int) -> tuple[list[Any], Any]:
        """Capture `calls` calls. Return the graphs, and what the last call returns.

        Only the last graph is timed. When timing a backward pass, an untimed graph of the forward
        passes comes before it.
        """
        if not self._graphs:
            self.call()  # compile and autotune first, which a capture does not allow
            self._restore()
            self._last = None
            # The graph has a pool of its own, and cannot use what that call left in torch's cache.
            memory = cuda.memory()
            if memory.cached_bytes > _MOST_CACHED_SHARE * memory.total_bytes:
                cuda.release_cached_memory()
        function, sets, graphs = self._function, self._arrays.inputs(), list[Any]()
        turns = [call % len(sets) for call in range(calls)]
        # Each output is held until its set of inputs is used again, so outputs rotate through
        # memory as the inputs do.
        outputs: dict[int, Any] = {}
        if function.staged:
            with self._capturing(graphs):
                backwards = [function.call(*sets[which]) for which in turns]
        with self._capturing(graphs):
            for call, which in enumerate(turns):
                outputs[which] = None
                given = self._arrays.outputs(which) if self.guarded else ()
                outputs[which] = (
                    backwards[call].run() if function.staged else function.on(sets[which], given)
                )
        for graph in graphs:
            graph.replay()  # the first replay uploads the graph, so keep it out of the timer
        self._restore()
        return graphs, outputs[which]

    @contextmanager
    def _capturing(self, graphs: list[Any]) -> Iterator[None]:
        """Capture a graph, always on one stream: a backward pass runs on its forward's stream."""
        graphs.append(graph := self._cuda.CUDAGraph())
        self._cuda.synchronize()
        with self._cuda.stream(_capture_stream()):
            graph.capture_begin(self._pool)
            yield
            graph.capture_end()


@cache
def _capture_stream() -> Any:
    import torch

    return torch.cuda.Stream()
