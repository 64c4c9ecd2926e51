"""Count the operations of a call's busiest thread, by kind. Each kind has a fitted cost."""

from dataclasses import dataclass, field

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.settings import Settings

TERMS = (
    "call",
    "tile",
    "row",
    "loop step",
    "contiguous load",
    "contiguous store",
    "contiguous lane",
    "broadcast",
    "strided load lane",
    "strided store lane",
    "gathered lane",
    "masked lane",
    "partial vector",
    "arithmetic",
    "arithmetic lane",
    "transcendental",
    "transcendental lane",
    "reduction step",
    "crowded register",
    "byte past L1",
    "byte past L2",
    "byte past L3",
)
_NARROWEST_LANES = 4
_PLACES = {term: place for place, term in enumerate(TERMS)}


@dataclass
class Counter:
    """Adds up the count of each of TERMS, for many settings of a kernel at once.

    A method's arguments count operations on whole vectors, in an array with one entry per setting.
    """

    settings: Settings
    hardware: Hardware
    by_lane: Array  # for each setting, whether every lane is loaded separately
    narrow: bool  # whether an element has 16 bits
    counts: Array = field(init=False)
    parts: Array = field(init=False)  # hardware registers per vector

    def __post_init__(self) -> None:
        self.counts = np.zeros((len(TERMS), len(self.by_lane)))
        self.parts = np.maximum(self.settings.width / self.hardware.lanes, 1)

    def add(self, term: str, count: Array | float) -> None:
        self.counts[_PLACES[term]] += count

    def contiguous(self, loads: Array, stores: Array, filled: Array | float = 1.0) -> None:
        """Count contiguous loads and stores. `filled` is the share of lanes that are active."""
        width, whole = self.settings.width, ~self.by_lane
        registers, lanes = np.ceil(self.parts * filled) * whole, width * filled
        partial = (lanes % np.minimum(width, self.hardware.lanes) > 0) * whole
        self.add("contiguous load", loads * registers)
        self.add("contiguous store", stores * registers)
        self.add("contiguous lane", (loads + stores) * lanes * whole)
        self.add("partial vector", (loads + stores) * partial)
        self.add("masked lane" if self.narrow else "gathered lane", loads * width * self.by_lane)
        self.add("masked lane", stores * width * self.by_lane)

    def broadcast(self, loads: Array) -> None:
        self.add("broadcast", loads * ~self.by_lane)
        self.add("gathered lane", loads * self.settings.width * self.by_lane)

    def strided(self, loads: Array, stores: Array) -> None:
        self.add("strided load lane", loads * self.settings.width)
        self.add("strided store lane", stores * self.settings.width)

    def compute(self, arithmetic: Array, transcendentals: Array) -> None:
        """Count arithmetic by register and also by lane, since a core may split a wide register."""
        lanes = np.maximum(self.settings.width, _NARROWEST_LANES)
        self.add("arithmetic", arithmetic * self.parts)
        self.add("arithmetic lane", arithmetic * lanes)
        # An exponential is one long dependency chain. If a vector takes several registers, the
        # extra ones may overlap with the first, or may spill. So their cost is fitted separately.
        self.add("transcendental", transcendentals)
        self.add("transcendental lane", transcendentals * lanes)
        self.add("crowded register", transcendentals * (self.parts - 1))

    def memory(self, own_bytes: Array, all_bytes: float) -> None:
        """Count the bytes that miss each cache. This thread moves `own_bytes` of `all_bytes`.

        Calls reuse their buffers, so data that fits in a cache stays there.
        """
        first, second, third = self.hardware.cache_bytes
        self.add("byte past L1", own_bytes * _missed(own_bytes / first))
        self.add("byte past L2", own_bytes * _missed(own_bytes / second))
        self.add("byte past L3", own_bytes * _missed(all_bytes / third))


def _missed(fullness: Array | float) -> Array:
    """The share of bytes that miss a cache, given `fullness` = data size / cache size.

    It is 0 up to 1/2, and rises linearly in log(fullness) to 1 at 2.
    """
    missed: Array = np.minimum(np.maximum((np.log2(fullness) + 1) / 2, 0), 1)
    return missed


@dataclass(frozen=True)
class Spread:
    """How a call's work is divided among the threads: see kernels/cpu/tasks.h."""

    grain: Array  # units of work in a task
    threads: Array  # the threads that get a task
    tasks: Array  # the busiest thread's tasks
    units: Array  # the busiest thread's units of work


def spread(units: Array | float, multiple: Array | float, shares: Array, threads: int) -> Spread:
    grain = np.ceil(np.ceil(units / shares) / multiple) * multiple
    tasks = np.ceil(units / grain)
    turns = np.ceil(tasks / threads)
    last = np.minimum(grain, units - (turns - 1) * threads * grain)
    return Spread(grain, np.minimum(tasks, threads), turns, (turns - 1) * grain + last)
