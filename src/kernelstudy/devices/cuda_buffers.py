"""Guarded buffers on a CUDA device, in enough copies that no call finds its inputs in L2."""

import math
from typing import Any

import numpy as np
import torch

from kernelstudy.devices.definition import (
    GUARD_BYTES,
    INPUT_GUARD,
    OUTPUT_GUARD,
    POISON,
    Placement,
    breach,
    named_outputs,
)
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import DTYPES, Array, bits
from kernelstudy.model.records import Fault
from kernelstudy.model.study import Case
from kernelstudy.operators.definition import Shape

_ALIGN_BYTES = 512  # as torch's allocator gives
_MAX_SETS = 256
_CACHES_TO_ROTATE = 3


class Guarded:
    """Every copy of one buffer: each is a row of a matrix of integers, between its guards."""

    def __init__(self, name: str, shape: Shape, dtype: str, sets: int, seed: str) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.writable = name.startswith("output")
        item, size = DTYPES[dtype].itemsize, math.prod(shape)
        before = GUARD_BYTES + _ALIGN_BYTES * draw(8, seed, name)
        row_bytes = -(-(before + size * item + GUARD_BYTES) // _ALIGN_BYTES) * _ALIGN_BYTES
        guard = OUTPUT_GUARD if self.writable else INPUT_GUARD
        memory = torch.full((sets, row_bytes // 2), guard, dtype=torch.int16, device="cuda")
        self.rows = memory.view(torch.int32 if item == 4 else torch.int16)
        self.start, self.stop = before // item, before // item + size
        self.flat = self.rows[:, self.start : self.stop]
        edges = [(0, self.start), (self.stop, self.rows.shape[1])]
        spans = edges if self.writable else [(0, self.rows.shape[1])]
        self.watched = [(a, self.rows[:, a:b], self.rows[:1, a:b].clone()) for a, b in spans]

    @property
    def master(self) -> Any:
        return self.watched[0][2][0, self.start : self.stop]

    def tensor(self, which_set: int) -> Any:
        return self.flat[which_set].view(getattr(torch, self.dtype)).view(self.shape)

    def changed(self) -> list[Any]:
        """Flags on the device. An input's rows are whole words, which compare faster."""
        word = self.rows.dtype if self.writable else torch.int64
        return [(part.view(word) != copy.view(word)).any() for _, part, copy in self.watched]

    def repair(self) -> Fault | None:
        fault = None
        for first, part, copy in self.watched:
            where = (part != copy).view(-1).view(torch.uint8)
            which_set, at = divmod(int(where.argmax()), part.shape[1])
            if where.any() and not fault:
                pair = torch.stack([part[which_set, at], copy[0, at]])
                values = pair.view(getattr(torch, self.dtype)).tolist()
                fault = breach(self.name, self.shape, first + at - self.start, *values)
            part.copy_(copy)
        return fault


class CudaBuffers:
    device, max_calls = "cuda", _MAX_SETS

    def __init__(self, case: Case, placement: Placement) -> None:
        op = case.operator
        self.case = case
        self.changes: list[tuple[int, range]] = []
        torch.cuda.empty_cache()  # the last case's graphs held pools of their own
        cache_bytes = _CACHES_TO_ROTATE * torch.cuda.get_device_properties(0).L2_cache_size
        read_bytes = sum(op.elements_read(case.shape)) * DTYPES[case.dtype].itemsize
        # Where the cap binds, a sample still meets each set only once, and the flush does the rest.
        self.sets = min(math.ceil(cache_bytes / read_bytes), _MAX_SETS) if placement.rotate else 1
        self._flush = torch.empty(cache_bytes * placement.rotate, dtype=torch.uint8, device="cuda")

        def guarded(name: str, shape: Shape) -> Guarded:
            return Guarded(name, shape, case.dtype, self.sets, placement.seed)

        self._inputs = [guarded(f"input {o.name}", o.shape(case.shape)) for o in op.operands]
        self._outputs = [guarded(name, shape) for name, shape in named_outputs(case).items()]

    def inputs(self, which_set: int) -> list[Any]:
        return [guarded.tensor(which_set) for guarded in self._inputs]

    def outputs(self, which_set: int) -> list[Any]:
        return [guarded.tensor(which_set) for guarded in self._outputs]

    def fill(self, index: int, period: Array) -> None:
        guarded = self._inputs[index]
        master, once = guarded.master, _upload(period[: guarded.flat.shape[1]])
        repeats, rest = divmod(len(master), len(once))
        master[: len(master) - rest].view(repeats, -1).copy_(once)
        master[len(master) - rest :] = once[:rest]
        guarded.flat.copy_(master)
        self.changes.append((index, range(len(master))))

    def write(self, index: int, start: int, values: Array) -> None:
        guarded, stop = self._inputs[index], start + values.size
        guarded.flat[:, start:stop] = guarded.master[start:stop] = _upload(values)
        self.changes.append((index, range(start, stop)))

    def read(self, index: int, span: range) -> Array:
        values: Array = self._inputs[index].master[span.start : span.stop].cpu().numpy()
        return values.view(DTYPES[self.case.dtype])

    def poison(self) -> None:
        for guarded in self._outputs:
            guarded.flat.fill_(POISON if guarded.flat.itemsize == 2 else POISON * 0x10001)

    def repair(self) -> Fault | None:
        torch.cuda.synchronize()  # every stream
        everything = (*self._outputs, *self._inputs)
        if not torch.stack([flag for guarded in everything for flag in guarded.changed()]).any():
            return None
        faults = filter(None, [guarded.repair() for guarded in everything])
        return min(faults, key=lambda fault: fault.cause == "input")

    def before_sample(self) -> None:
        self._flush.zero_()

    def synchronize(self) -> None:
        torch.cuda.synchronize()


def _upload(values: Array) -> Any:
    return torch.from_numpy(np.array(bits(values))).cuda()
