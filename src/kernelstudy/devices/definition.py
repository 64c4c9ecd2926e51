"""What defines a device and its buffers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Fault, GpuState
from kernelstudy.model.study import Case

# Each is a NaN in every storage type, so a stray read spoils the result. They differ, so that a
# NaN read from one guard and written to another is still a change.
INPUT_GUARD, OUTPUT_GUARD, POISON = 0x7FE1, 0x7FD3, 0x7FC7
GUARD_BYTES = 4096


@dataclass(frozen=True)
class Placement:
    """Where buffers go: at offsets that `seed` decides, or against a page that cannot be read."""

    seed: str = ""
    fence: str = ""  # "start" or "end"
    rotate: bool = False  # through more memory than a GPU's cache holds


class Buffers(Protocol):
    """One case's inputs and output, which every variant shares. Spans count flat elements."""

    case: Case
    device: str  # torch's name for where they are
    sets: int  # calls rotate through this many equal copies
    max_calls: int  # in one sample
    changes: list[tuple[int, range]]  # (input, span) of every write, for those who keep a mirror

    def inputs(self, which_set: int) -> Sequence[Any]:
        """NumPy arrays or torch tensors, in the operator's shapes."""

    def outputs(self, which_set: int) -> Sequence[Any]: ...

    def fill(self, index: int, period: Array) -> None:
        """Repeat `period` through an input."""

    def write(self, index: int, start: int, values: Array) -> None: ...

    def read(self, index: int, span: range) -> Array:
        """What an input should hold, whatever a variant did to it."""

    def poison(self) -> None: ...

    def repair(self) -> Fault | None:
        """Undo any change to a guard or an input, and describe the first."""

    def before_sample(self) -> None: ...

    def synchronize(self) -> None: ...


@dataclass(frozen=True)
class StandIn:
    """What `check` uses where the device is absent. It never gives a time."""

    name: str
    start: Callable[[Path], None]  # takes a cache folder


@dataclass(frozen=True)
class Device:
    buffers: Callable[[Case, Placement], Buffers]
    missing: Callable[[], str] = lambda: ""  # why it cannot be used here, with the remedy
    describe: Callable[[], tuple[str, str]] = lambda: ("", "")  # its GPU and driver
    start: Callable[[], None] = lambda: None  # in every worker, before any variant loads
    warm_up: Callable[[], None] = lambda: None
    state: Callable[[], GpuState | None] = lambda: None
    fenced: bool = False  # whether its buffers can be placed against unreadable pages
    stand_in: StandIn | None = None


def breach(name: str, shape: Sequence[int], offset: int, got: float, was: float) -> Fault:
    """The fault for a changed element, `offset` elements from the start of the buffer `name`."""
    size = math.prod(shape)
    if 0 <= offset < size:
        index = tuple(map(int, np.unravel_index(offset, shape)))
        return Fault("input", f"changed the {name}", index=index, got=repr(got), exact=repr(was))
    side = "before the start" if offset < 0 else "past the end"
    message = f"wrote {side} of the {name}, of {size} elements,"
    return Fault("guard", message, index=(offset,), got=repr(got), exact="an untouched guard")


def named_outputs(case: Case) -> dict[str, tuple[int, ...]]:
    shapes = case.operator.output_shapes(case.shape)
    return {f"output {i}" if len(shapes) > 1 else "output": s for i, s in enumerate(shapes)}
