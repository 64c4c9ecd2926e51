"""Guarded buffers on a CUDA device, in enough copies that no call finds its inputs in L2."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor

from kernelstudy.devices.cuda import release_cached_memory
from kernelstudy.devices.definition import (
    GUARD_BYTES,
    INPUT_GUARD,
    OUTPUT_GUARD,
    POISON,
    Placement,
    Shared,
    breach,
    label,
    repeated,
    transfer_bytes,
)
from kernelstudy.method.seeded import draw
from kernelstudy.model.dtypes import Array, bits, numpy_dtype, on_the_host
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Fault

_ALIGN_BYTES = 512  # the alignment of torch's allocator
_MAX_SETS = 256
_TRANSFER_BYTES = 256 << 20
_CACHES_TO_ROTATE = 3
_MOST_WRITTEN_BYTES = 1 << 30  # no more sets are added once their outputs reach this size


class Guarded:
    """One tensor between guard bytes, repeated for each set that calls rotate through.

    Each set, with its guards, is one row of `rows`. `watched` pairs the parts that no variant may
    change with a clean copy: the guards of an output, and the whole row of an input.
    """

    def __init__(
        self, operand: Operand, sets: int, placement: Placement, allocate: Callable[..., Any]
    ) -> None:
        self.operand, self._written = operand, operand.role == "output"
        item = operand.itemsize
        before = GUARD_BYTES + _ALIGN_BYTES * draw(8, placement.seed, label(operand))
        before += placement.misalignment(operand)
        row_bytes = -(-(before + operand.size_bytes + GUARD_BYTES) // _ALIGN_BYTES) * _ALIGN_BYTES
        guard = repeated(OUTPUT_GUARD if self._written else INPUT_GUARD, item)
        word, width = getattr(torch, f"int{8 * item}"), row_bytes // item
        self.rows = allocate((sets, width), guard, word)
        self.start, self.stop = before // item, before // item + operand.size
        self.flat = self.rows[:, self.start : self.stop]
        spans = [(0, self.start), (self.stop, width)] if self._written else [(0, width)]
        self.watched = [(a, self.rows[:, a:b], allocate((1, b - a), guard, word)) for a, b in spans]

    @property
    def master(self) -> Any:
        return self.watched[0][2][0, self.start : self.stop]

    def tensor(self, which_set: int) -> Any:
        dtype = getattr(torch, self.operand.dtype)
        return self.flat[which_set].view(dtype).view(self.operand.shape)

    def changed(self) -> list[Any]:
        """For each watched part, a GPU flag: has it changed? Inputs compare as int64, for speed."""
        word = self.rows.dtype if self._written else torch.int64
        return [(part.view(word) != copy.view(word)).any() for _, part, copy in self.watched]

    def repair(self) -> Fault | None:
        fault = None
        for first, part, copy in self.watched:
            where = (part != copy).view(-1).view(torch.uint8)
            which_set, at = divmod(int(where.argmax()), part.shape[1])
            if where.any() and not fault:
                pair = on_the_host(torch.stack([part[which_set, at], copy[0, at]]))
                pair = pair.view(numpy_dtype(self.operand.dtype))
                fault = breach(self.operand, first + at - self.start, pair[:1], pair[1:])
            part.copy_(copy)
        return fault


def sets_to_rotate(problem: Problem, cache_bytes: int) -> int:
    """How many copies of the buffers it takes for the calls to read `cache_bytes` of inputs.

    Each set has outputs too. Where those are far larger than the inputs, as in an outer product,
    the sets stop at 1 GiB of outputs, since writing that much clears L2 as well. If _MAX_SETS sets
    would still fit in L2, they stay cold anyway: a sample uses each once, after L2 is flushed.
    """
    read_bytes = max(1, sum((x.size - x.unread) * x.itemsize for x in problem.inputs))
    written_bytes = max(1, sum(x.size_bytes for x in problem.outputs))
    return math.ceil(min(cache_bytes / read_bytes, _MOST_WRITTEN_BYTES / written_bytes, _MAX_SETS))


class CudaBuffers:
    """A problem's buffers on the GPU. Given another process's `allocations`, it reuses those."""

    device, max_calls = "cuda", _MAX_SETS

    def __init__(
        self, problem: Problem, placement: Placement, allocations: Sequence[Any] = ()
    ) -> None:
        self.problem, self._placement = problem, placement
        self.changes: list[tuple[int, range]] = []
        self._given, self._allocations = iter(allocations), list[Any]()
        release_cached_memory()  # free the memory pools of the previous case's CUDA graphs
        cache_bytes = _CACHES_TO_ROTATE * torch.cuda.get_device_properties(0).L2_cache_size
        self.sets = sets_to_rotate(problem, cache_bytes) if placement.rotate else 1
        self._flush = self._allocate((cache_bytes if placement.rotate else 0,), 0, torch.uint8)
        passed_bytes = transfer_bytes(problem, placement, _TRANSFER_BYTES)
        self.transfer = self._allocate((passed_bytes,), 0, torch.uint8)
        self._inputs = [Guarded(x, self.sets, placement, self._allocate) for x in problem.inputs]
        outputs = problem.outputs if placement.outputs else ()
        self._outputs = [Guarded(x, self.sets, placement, self._allocate) for x in outputs]

    def _allocate(self, shape: tuple[int, ...], value: int, dtype: Any) -> Any:
        tensor = next(self._given, None)
        if tensor is None:
            tensor = torch.full(shape, value, dtype=dtype, device="cuda")
        self._allocations.append(tensor)
        return tensor

    def inputs(self, which_set: int) -> list[Any]:
        return [guarded.tensor(which_set) for guarded in self._inputs]

    def outputs(self, which_set: int) -> list[Any]:
        return [guarded.tensor(which_set) for guarded in self._outputs]

    def fill(self, index: int, period: Array, which_set: int = 0) -> None:
        guarded = self._inputs[index]
        if which_set or not guarded.operand.size:
            return
        master, once = guarded.master, _upload(period[: guarded.operand.size])
        repeats, rest = divmod(len(master), len(once))
        master[: len(master) - rest].view(repeats, -1).copy_(once)
        master[len(master) - rest :] = once[:rest]
        guarded.flat.copy_(master)
        self.changes.append((index, range(len(master))))

    def write(self, index: int, start: int, values: Array) -> None:
        guarded, stop = self._inputs[index], start + len(values)
        guarded.flat[:, start:stop] = guarded.master[start:stop] = _upload(values)
        self.changes.append((index, range(start, stop)))

    def held(self, index: int) -> Array:
        guarded = self._inputs[index]
        values: Array = guarded.master.view(getattr(torch, guarded.operand.dtype))
        return values

    def read(self, index: int, span: range) -> Array:
        return on_the_host(self.held(index)[span.start : span.stop])

    def restore(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._inputs[index].flat[0].copy_(self._inputs[index].master)

    def poison(self) -> None:
        for guarded in self._outputs:
            guarded.flat.fill_(repeated(POISON, guarded.operand.itemsize))

    def repair(self) -> Fault | None:
        torch.cuda.synchronize()  # a variant may have written on any stream
        everything = (*self._outputs, *self._inputs)
        if not torch.stack([flag for guarded in everything for flag in guarded.changed()]).any():
            return None
        return next(filter(None, [guarded.repair() for guarded in everything]))

    def share(self) -> Shared:
        torch.cuda.synchronize()
        handles = [reduce_tensor(tensor) for tensor in self._allocations]
        return Shared(partial(_attach, self.problem, self._placement, handles))

    def hand_over(self, values: Array) -> None:
        self.transfer[: values.nbytes] = _upload(values).view(torch.uint8)
        torch.cuda.synchronize()

    def before_sample(self) -> None:
        self._flush.zero_()

    def synchronize(self) -> None:
        torch.cuda.synchronize()


def _attach(
    problem: Problem, placement: Placement, handles: Sequence[Any], descriptors: list[int]
) -> CudaBuffers:
    return CudaBuffers(problem, placement, [rebuild(*parts) for rebuild, parts in handles])


def _upload(values: Array) -> Any:
    """The values' bits, as integers on the GPU. Values that are there already are not copied."""
    words: Any = bits(values)
    return (words if torch.is_tensor(words) else torch.from_numpy(np.array(words))).cuda()
