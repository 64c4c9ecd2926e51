"""The CPU: buffers in host memory, each between guards and unreadable pages."""

import ctypes
import math
import mmap
import time

import numpy as np

from kernelstudy.devices.definition import (
    GUARD_BYTES,
    INPUT_GUARD,
    OUTPUT_GUARD,
    POISON,
    Device,
    Placement,
    breach,
    named_outputs,
)
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import DTYPES, Array, bits
from kernelstudy.model.records import Fault
from kernelstudy.model.study import Case
from kernelstudy.operators.definition import Shape

_LINE_BYTES, _WARM_UP_S = 64, 0.1
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Guarded:
    """An array, with a copy of all around and in it that no variant may change."""

    def __init__(
        self, name: str, shape: Shape, dtype: str, placement: Placement, writable: bool
    ) -> None:
        self.name, page = name, mmap.PAGESIZE
        size = math.prod(shape) * DTYPES[dtype].itemsize
        inner = -(-(size + 3 * GUARD_BYTES) // page) * page
        mapping = mmap.mmap(-1, inner + 2 * page, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        whole = np.frombuffer(mapping, np.uint8)
        for fence in (0, page + inner):
            if _libc.mprotect(whole.ctypes.data + fence, page, 0):
                raise MemoryError(f"no page can be protected: errno {ctypes.get_errno()}")
        shift = _LINE_BYTES * draw(GUARD_BYTES // _LINE_BYTES, placement.seed, name)
        start = {"start": 0, "end": inner - size}.get(placement.fence, GUARD_BYTES + shift)
        region = whole[page:-page]
        region.view(np.uint16)[:] = OUTPUT_GUARD if writable else INPUT_GUARD
        self._start = start // DTYPES[dtype].itemsize
        region = region.view(DTYPES[dtype])
        self.flat = region[self._start : self._start + math.prod(shape)]
        self.array = self.flat.reshape(shape)
        edges = [(0, self._start), (self._start + self.flat.size, region.size)]
        spans = edges if writable else [(0, region.size)]
        self._watched = [(a, region[a:b], region[a:b].copy()) for a, b in spans if a < b]
        self._compared = [(p.ctypes.data, c.ctypes.data, p.nbytes) for _, p, c in self._watched]

    @property
    def master(self) -> Array:
        return self._watched[0][2][self._start : self._start + self.flat.size]

    def repair(self) -> Fault | None:
        fault = None
        for (first, part, copy), arguments in zip(self._watched, self._compared, strict=True):
            if _libc.memcmp(*arguments):
                changed, end = bits(part) != bits(copy), self._start + self.flat.size - first
                # A guard comes first, since `inplace` excuses a changed input.
                at = end + int(changed[end:].argmax()) if changed[end:].any() else changed.argmax()
                with np.errstate(invalid="ignore"):
                    values = float(part[at]), float(copy[at])
                offset = first + int(at) - self._start
                fault = fault or breach(self.name, self.array.shape, offset, *values)
                part[:] = copy
        return fault


class HostBuffers:
    device, sets, max_calls = "cpu", 1, 1 << 24

    def __init__(self, case: Case, placement: Placement) -> None:
        op = case.operator
        self.case, self._placement = case, placement
        self.changes: list[tuple[int, range]] = []
        self._inputs = [
            Guarded(
                f"input {operand.name}", operand.shape(case.shape), case.dtype, placement, False
            )
            for operand in op.operands
        ]
        self._outputs = [
            Guarded(name, shape, case.dtype, placement, True)
            for name, shape in named_outputs(case).items()
        ]
        self._scratch: dict[int, Guarded] = {}

    def inputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._inputs]

    def outputs(self, which_set: int) -> list[Array]:
        return [guarded.array for guarded in self._outputs]

    def scratch(self, size_bytes: int) -> Array:
        """Always on a cache line's edge; shared by the variants that ask for one size."""
        words = -(-size_bytes // _LINE_BYTES) * _LINE_BYTES // 4
        if words not in self._scratch:
            self._scratch[words] = Guarded("scratch", (words,), "float32", self._placement, True)
            self._scratch[words].flat.view(np.uint16)[:] = POISON
        return self._scratch[words].flat

    def fill(self, index: int, period: Array) -> None:
        guarded = self._inputs[index]
        for target in (guarded.flat, guarded.master):
            for start in range(0, target.size, period.size):
                target[start : start + period.size] = period[: target.size - start]
        self.changes.append((index, range(guarded.flat.size)))

    def write(self, index: int, start: int, values: Array) -> None:
        guarded, stop = self._inputs[index], start + values.size
        guarded.flat[start:stop] = guarded.master[start:stop] = values
        self.changes.append((index, range(start, stop)))

    def read(self, index: int, span: range) -> Array:
        return self._inputs[index].master[span.start : span.stop]

    def poison(self) -> None:
        for guarded in (*self._outputs, *self._scratch.values()):
            guarded.flat.view(np.uint16)[:] = POISON

    def repair(self) -> Fault | None:
        faults = [g.repair() for g in (*self._outputs, *self._scratch.values(), *self._inputs)]
        return min(filter(None, faults), key=lambda fault: fault.cause == "input", default=None)

    def before_sample(self) -> None:
        """The caches stay warm, as they are for a caller who has just made the inputs."""

    def synchronize(self) -> None:
        """A call on the CPU is done when it returns."""


def warm_up() -> None:
    """Bring the core out of its idle clocks."""
    end = time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < end:
        pass


DEVICE = Device(buffers=HostBuffers, warm_up=warm_up, fenced=True)
