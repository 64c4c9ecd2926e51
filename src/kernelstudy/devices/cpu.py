"""The CPU: buffers in host memory, each between guards and unreadable pages."""

import mmap
import time
from collections.abc import Iterable
from functools import partial

from kernelstudy.devices.definition import (
    GUARD_BYTES,
    INPUT_GUARD,
    OUTPUT_GUARD,
    POISON,
    Device,
    Placement,
    Shared,
    breach,
    label,
    repeated,
)
from kernelstudy.devices.host_memory import HostMemory, forbid, libc
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, bits, numpy_dtype
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Fault

_LINE_BYTES, _WARM_UP_S = 64, 0.1


class Guarded:
    """An array, with a copy of all around and in it that no variant may change."""

    def __init__(self, operand: Operand, placement: Placement, memory: HostMemory) -> None:
        self.operand, page, dtype = operand, mmap.PAGESIZE, numpy_dtype(operand.dtype)
        inner = -(-(operand.size_bytes + 3 * GUARD_BYTES) // page) * page
        # A page that cannot be read, the array between its guards, another such page, the copy.
        whole = memory.pages(2 * (page + inner))
        forbid(whole)
        forbid(whole[page + inner :])
        region, copy = whole[page : page + inner].view(dtype), whole[-inner:].view(dtype)
        shift = _LINE_BYTES * draw(GUARD_BYTES // _LINE_BYTES, placement.seed, label(operand))
        start_bytes = GUARD_BYTES + shift + placement.misalignment(operand)
        fenced = {"start": 0, "end": inner - operand.size_bytes}
        self._start = fenced.get(placement.fence, start_bytes) // operand.itemsize
        within = slice(self._start, self._start + operand.size)
        self.flat, self.master = region[within], copy[within]
        self.array = self.flat.reshape(operand.shape)
        written = operand.role == "output"
        spans = [(0, within.start), (within.stop, region.size)] if written else [(0, region.size)]
        self._watched = [(a, region[a:b], copy[a:b]) for a, b in spans if a < b]
        self._compared = [(p.ctypes.data, c.ctypes.data, p.nbytes) for _, p, c in self._watched]
        if memory.fresh:
            guard = repeated(OUTPUT_GUARD if written else INPUT_GUARD, operand.itemsize)
            for part in (region, *(kept for _, _, kept in self._watched)):
                bits(part)[:] = guard

    def poison(self) -> None:
        bits(self.flat)[:] = repeated(POISON, self.flat.itemsize)

    def repair(self) -> Fault | None:
        fault = None
        for (first, part, copy), arguments in zip(self._watched, self._compared, strict=True):
            if libc.memcmp(*arguments):
                at = int((bits(part) != bits(copy)).argmax())
                values = part[at : at + 1], copy[at : at + 1]
                fault = fault or breach(self.operand, first + at - self._start, *values)
                bits(part)[:] = bits(copy)
        return fault


class HostBuffers:
    device, sets, max_calls = "cpu", 1, 1 << 24

    def __init__(
        self, problem: Problem, placement: Placement, descriptors: list[int] | None = None
    ) -> None:
        self.problem, self._placement = problem, placement
        self.changes: list[tuple[int, range]] = []
        self._memory = HostMemory(placement.shared, descriptors)
        self._inputs = [Guarded(x, placement, self._memory) for x in problem.inputs]
        self._outputs = [Guarded(x, placement, self._memory) for x in problem.outputs]
        self._scratch: dict[int, Guarded] = {}

    def inputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._inputs]

    def outputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._outputs]

    def scratch(self, size_bytes: int) -> Array:
        """Always on a cache line's edge; shared by the variants that ask for one size."""
        words = -(-size_bytes // _LINE_BYTES) * _LINE_BYTES // 4
        if words not in self._scratch:
            operand = Operand("scratch", (words,), "float32", "output")
            self._scratch[words] = Guarded(operand, self._placement, HostMemory())
            self._scratch[words].poison()
        return self._scratch[words].flat

    def fill(self, index: int, period: Array) -> None:
        guarded = self._inputs[index]
        for target in (guarded.flat, guarded.master):
            for start in range(0, target.size, max(1, period.size)):
                target[start : start + period.size] = period[: target.size - start]
        self.changes.append((index, range(guarded.flat.size)))

    def write(self, index: int, start: int, values: Array) -> None:
        guarded, stop = self._inputs[index], start + values.size
        guarded.flat[start:stop] = guarded.master[start:stop] = values
        self.changes.append((index, range(start, stop)))

    def read(self, index: int, span: range) -> Array:
        return self._inputs[index].master[span.start : span.stop]

    def restore(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._inputs[index].flat[:] = self._inputs[index].master

    def poison(self) -> None:
        for guarded in (*self._outputs, *self._scratch.values()):
            guarded.poison()

    def repair(self) -> Fault | None:
        faults = [g.repair() for g in (*self._outputs, *self._scratch.values(), *self._inputs)]
        return next(filter(None, faults), None)

    def share(self) -> Shared:
        return Shared(partial(HostBuffers, self.problem, self._placement), self._memory.descriptors)

    def before_sample(self) -> None:
        """The caches stay warm, as they are for a caller who has just made the inputs."""

    def synchronize(self) -> None:
        """A call on the CPU is done when it returns."""


def warm_up() -> None:
    """Bring the core out of its idle clocks."""
    end = time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < end:
        pass


DEVICE = Device(buffers=HostBuffers, warm_up=warm_up, any_address=True)
