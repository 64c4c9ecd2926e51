"""The CPU: buffers in host memory, each between guard bytes and unreadable pages."""

import math
import mmap
import time
from collections.abc import Iterable
from functools import partial
from types import ModuleType

from kernelstudy.base.on_import import when_imported
from kernelstudy.devices import ceilings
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
    transfer_bytes,
)
from kernelstudy.devices.host_memory import HostMemory, cache_bytes, forbid, libc
from kernelstudy.method.schedule import MAX_CALLS
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, bits, numpy_dtype, on_the_host
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Fault

_LINE_BYTES, _WARM_UP_S = 64, 0.1
_TRANSFER_BYTES = 4 << 20
_CACHES_TO_ROTATE, _MAX_SETS = 2, 256


def _mapped_bytes(operand: Operand) -> int:
    """One buffer's memory: an unreadable page, the guarded array, another page, and a copy."""
    pages = -(-(operand.size_bytes + 3 * GUARD_BYTES) // mmap.PAGESIZE)
    return 2 * (1 + pages) * mmap.PAGESIZE


class Guarded:
    """An array between guard bytes, with a copy of all that no variant may change.

    For an input, that is the array and its guards. For an output, it is only the guards. `repair`
    compares with the copy to find stray writes.
    """

    def __init__(self, operand: Operand, placement: Placement, memory: HostMemory) -> None:
        self.operand, page, dtype = operand, mmap.PAGESIZE, numpy_dtype(operand.dtype)
        whole = memory.take(_mapped_bytes(operand))
        inner = len(whole) // 2 - page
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
    """A problem's buffers in host memory.

    With a cold cache, calls rotate through several sets of them, which hold different values. Only
    set 0 is checked.
    """

    device = "cpu"

    def __init__(
        self, problem: Problem, placement: Placement, descriptors: list[int] | None = None
    ) -> None:
        self.problem, self._placement = problem, placement
        self.changes: list[tuple[int, range]] = []
        flush_bytes = _CACHES_TO_ROTATE * cache_bytes()[-1] if placement.rotate else 0
        needed = math.ceil(flush_bytes / max(1, problem.moved_bytes))
        self.sets = max(1, min(needed, _MAX_SETS))
        # If _MAX_SETS sets would still fit in the cache, a sample uses each only once, and the
        # flush before the sample keeps them cold.
        self.max_calls = _MAX_SETS if needed > _MAX_SETS else MAX_CALLS
        sides = problem.inputs, problem.outputs if placement.outputs else ()
        set_bytes = sum(_mapped_bytes(x) for side in sides for x in side)
        passed_bytes = transfer_bytes(problem, placement, _TRANSFER_BYTES)
        size_bytes = self.sets * set_bytes + passed_bytes + flush_bytes
        memory = HostMemory(size_bytes, placement.shared, descriptors)
        self._memory, self._sets = memory, []
        for _ in range(self.sets):
            self._sets.append([[Guarded(x, placement, memory) for x in side] for side in sides])
        self._inputs, self._outputs = self._sets[0]
        self.transfer = memory.take(passed_bytes)
        self._flush = memory.take(flush_bytes)[::_LINE_BYTES]
        self._scratch: dict[int, Guarded] = {}

    def inputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._sets[which_set][0]]

    def outputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._sets[which_set][1]]

    def scratch(self, size_bytes: int) -> Guarded:
        """A scratch buffer, aligned to a cache line. Variants that ask for one size share it."""
        words = -(-size_bytes // _LINE_BYTES) * _LINE_BYTES // 4
        if words not in self._scratch:
            operand = Operand("scratch", (words,), "float32", "output")
            self._scratch[words] = Guarded(
                operand, self._placement, HostMemory(_mapped_bytes(operand))
            )
            self._scratch[words].poison()
        return self._scratch[words]

    def fill(self, index: int, period: Array, which_set: int = 0) -> None:
        guarded, period = self._sets[which_set][0][index], on_the_host(period)
        for target in (guarded.flat, guarded.master):
            for start in range(0, target.size, max(1, period.size)):
                target[start : start + period.size] = period[: target.size - start]
        self.changes.append((index, range(guarded.flat.size)))

    def write(self, index: int, start: int, values: Array) -> None:
        guarded, stop = self._inputs[index], start + len(values)
        guarded.flat[start:stop] = guarded.master[start:stop] = on_the_host(values)
        self.changes.append((index, range(start, stop)))

    def held(self, index: int) -> Array:
        return self._inputs[index].master

    def read(self, index: int, span: range) -> Array:
        return self.held(index)[span.start : span.stop]

    def restore(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._inputs[index].flat[:] = self._inputs[index].master

    def poison(self) -> None:
        for guarded in self._outputs:
            guarded.poison()

    def repair(self) -> Fault | None:
        faults = [g.repair() for g in (*self._outputs, *self._inputs)]
        return next(filter(None, faults), None)

    def share(self) -> Shared:
        return Shared(partial(HostBuffers, self.problem, self._placement), self._memory.descriptors)

    def hand_over(self, values: Array) -> None:
        self.transfer[: values.nbytes] = on_the_host(values).view("uint8")

    def before_sample(self) -> None:
        """Flush the cache if it should be cold.

        Otherwise leave the inputs in it, as the kernel that produced them would.
        """
        if self._flush.size:
            self._flush += 1

    def synchronize(self) -> None:
        """A call on the CPU is done when it returns."""


def warm_up() -> None:
    """Spin for 0.1 s, to raise the core's clock from idle."""
    end = time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < end:
        pass


def _keep_mlx_on_the_cpu() -> None:
    """Once MLX is imported, set its default device to the CPU. It would otherwise take a GPU."""
    when_imported("mlx.core", _choose_the_cpu)


def _choose_the_cpu(mx: ModuleType) -> None:
    mx.set_default_device(mx.cpu)


DEVICE = Device(
    buffers=HostBuffers,
    warm_up=warm_up,
    ceilings=ceilings.of_the_cpu,
    has_guard_pages=True,
    start=_keep_mlx_on_the_cpu,
)
