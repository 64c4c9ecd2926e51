"""The interface of a device, and of the guarded buffers that hold a problem's tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kernelstudy.model.dtypes import Array, widened
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Ceilings, Fault, GpuState

# 16-bit patterns for the guards around inputs and outputs, and for unwritten outputs (POISON).
# Repeated, each is a NaN in every float of 16 bits or more, so a stray read spoils the result. They
# differ, so that a NaN read from one guard and written to another is still a change.
INPUT_GUARD, OUTPUT_GUARD, POISON = 0x7FF1, 0x7FF3, 0x7FF7
GUARD_BYTES = 4096


@dataclass(frozen=True)
class Placement:
    """Where buffers lie in memory: at random offsets from `seed`, or by an unreadable page."""

    seed: str = ""
    fence: str = ""  # which end of each buffer touches an unreadable page: "start", "end" or ""
    misaligned: tuple[str, ...] = ()  # labels of the buffers that are not aligned for vector loads
    rotate: bool = False  # calls rotate through more memory than the last-level cache holds
    shared: bool = False  # other processes can map the buffers
    outputs: bool = True  # False if no variant writes into output buffers, so none are allocated

    def misalignment(self, operand: Operand) -> int:
        """The buffer's offset in bytes. Misaligned ones are off by 1, 2 or 3 elements in turn."""
        if label(operand) not in self.misaligned:
            return 0
        return (1 + self.misaligned.index(label(operand)) % 3) * operand.itemsize


@dataclass(frozen=True)
class Shared:
    """Another process gets the same buffers by calling `attach` on its copies of `descriptors`."""

    attach: Callable[[list[int]], "Buffers"]
    descriptors: Sequence[int] = ()


class Buffers(Protocol):
    """One problem's inputs and outputs, which every variant shares.

    A span is a range of indices into a flattened buffer.
    """

    problem: Problem
    device: str  # "cpu" or "cuda"
    # Copies of all buffers, used in turn to keep the cache cold; the last call uses set 0.
    sets: int
    max_calls: int  # the most calls in one timed sample
    # A shared byte buffer, through which another process sends its results a piece at a time.
    transfer: Array
    changes: list[tuple[int, range]]  # (input, span) of every write, for code that keeps a copy

    def inputs(self, which_set: int) -> Sequence[Any]:
        """The inputs of one set, as NumPy arrays or torch tensors in their own shapes."""

    def outputs(self, which_set: int) -> Sequence[Any]: ...

    def fill(self, index: int, period: Array, which_set: int = 0) -> None:
        """Fill an input by repeating the array `period`. On a GPU, all sets equal set 0."""

    def write(self, index: int, start: int, values: Array) -> None: ...

    def held(self, index: int) -> Array:
        """The clean copy of an input, which no variant writes to. It is flat, and on the device."""

    def read(self, index: int, span: range) -> Array:
        """The elements `span` of `held(index)`, on the host."""

    def restore(self, indices: Iterable[int]) -> None:
        """Restore these inputs from their clean copies, in set 0, which single calls use."""

    def poison(self) -> None: ...

    def repair(self) -> Fault | None:
        """Undo any change to a guard or an input. Return a fault for the first, if any."""

    def share(self) -> Shared: ...

    def hand_over(self, values: Array) -> None:
        """Copy a flat array or tensor to the start of `transfer`, and wait until that is done."""

    def before_sample(self) -> None: ...

    def synchronize(self) -> None: ...


@dataclass
class NewChanges:
    """For code that keeps a copy of the inputs: `take` returns the writes since its last call."""

    buffers: Buffers
    seen: int = 0

    def take(self) -> list[tuple[int, range]]:
        new, self.seen = self.buffers.changes[self.seen :], len(self.buffers.changes)
        return new


@dataclass(frozen=True)
class StandIn:
    """A simulator that `kernelstudy check` uses if the device is absent. It is never timed."""

    name: str
    start: Callable[[Path], None]  # takes a cache folder


@dataclass(frozen=True)
class Memory:
    """A GPU's memory, as one process finds it."""

    total_bytes: int
    free_bytes: int
    own_bytes: int  # what this process's allocator holds, whether in tensors or in its cache
    cached_bytes: int = 0  # the part of `own_bytes` that no tensor uses

    @property
    def usable_bytes(self) -> int:
        """How much more this process can allocate."""
        return self.free_bytes + self.cached_bytes

    @property
    def others_bytes(self) -> int:
        """What other processes hold, and this one's CUDA context."""
        return self.total_bytes - self.free_bytes - self.own_bytes


@dataclass(frozen=True)
class Device:
    buffers: Callable[[Problem, Placement], Buffers]
    missing: Callable[[], str] = lambda: ""  # why it cannot be used here, with the remedy
    unshareable: Callable[[], str] = lambda: ""  # why several processes cannot use it at once
    describe: Callable[[], tuple[str, str]] = lambda: ("", "")  # the GPU's name and driver
    unit: Callable[[], str] = lambda: ""  # the GPU's UUID, where a machine can have several
    start: Callable[[], None] = lambda: None  # called in each process, before variants load
    connect: Callable[[], None] = lambda: None  # called in each process, after its last fork
    warm_up: Callable[[], None] = lambda: None
    memory: Callable[[], Memory | None] = lambda: None  # None if it has no memory of its own
    state: Callable[[], GpuState | None] = lambda: None
    ceilings: Callable[[str, int], Ceilings | None] = lambda dtype, threads: None
    has_guard_pages: bool = False  # its buffers can lie against a page that cannot be read
    stand_in: StandIn | None = None


def transfer_bytes(problem: Problem, placement: Placement, most_bytes: int) -> int:
    """The size of `Buffers.transfer`: a multiple of 8, so that it splits no element."""
    largest = max((result.size_bytes for result in problem.results), default=0)
    return min(most_bytes, 8 * (1 + largest // 8)) if placement.shared else 0


def label(operand: Operand) -> str:
    """The buffer's name in a message, such as "input x"."""
    return operand.name if operand.role == "output" else f"input {operand.name}"


def repeated(pattern: int, itemsize: int) -> int:
    """The bits of an element that is filled with a 16-bit pattern, as a signed integer."""
    return int.from_bytes((pattern.to_bytes(2, "little") * 4)[:itemsize], "little", signed=True)


def breach(operand: Operand, offset: int, got: Array, was: Array) -> Fault:
    """The fault for a changed element, `offset` elements from the start of a buffer."""
    with np.errstate(invalid="ignore"):
        now, before = (repr(widened(value).item()) for value in (got, was))
    if 0 <= offset < operand.size:
        message, index = f"changed the {label(operand)}", operand.index(offset)
        return Fault("input", message, index=index, got=now, exact=before)
    side = "before the start" if offset < 0 else "past the end"
    message = f"wrote {side} of the {label(operand)}, of {operand.size} elements,"
    return Fault("guard", message, index=(offset,), got=now, exact="an untouched guard")
