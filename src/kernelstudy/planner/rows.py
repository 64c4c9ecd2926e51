"""Count the operations of the CPU's row and elementwise kernels. The counts mirror kernels/cpu/."""

from dataclasses import dataclass, replace

import numpy as np

from kernelstudy.model.dtypes import Array, numpy_dtype
from kernelstudy.model.study import Case
from kernelstudy.planner.counts import Counter, Spread, spread
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.settings import Settings


@dataclass(frozen=True)
class Region:
    """A loop over a row, and what it does for each vector."""

    loads: int = 0
    weights: int = 0
    stores: int = 0
    scratch_loads: int = 0
    scratch_stores: int = 0
    arithmetic: int = 0
    transcendentals: int = 0
    reductions: int = 0


_SOFTMAX = (
    Region(loads=1, arithmetic=1, reductions=1),
    Region(loads=1, scratch_stores=1, arithmetic=2, transcendentals=1, reductions=1),
    Region(scratch_loads=1, stores=1, arithmetic=1),
)
_MOMENTS = Region(loads=1, arithmetic=2, reductions=2)
_SCALING = Region(loads=1, weights=1, stores=1, arithmetic=2)
REGIONS = {
    "rmsnorm": (Region(loads=1, arithmetic=1, reductions=1), _SCALING),
    "add_rmsnorm": (Region(loads=2, stores=1, arithmetic=2, reductions=1), _SCALING),
    "cross_entropy": (_SOFTMAX[0], replace(_SOFTMAX[1], scratch_stores=0)),
    "cross_entropy_grad": _SOFTMAX,
    "layernorm": (_MOMENTS, Region(loads=1, weights=2, stores=1, arithmetic=3)),
    "softmax": _SOFTMAX,
    "masked_softmax": _SOFTMAX,
    "rope": (Region(loads=4, stores=2, arithmetic=4),),
    "swiglu": (Region(loads=2, stores=1, arithmetic=4, transcendentals=1),),
    "gelu_residual": (Region(loads=2, stores=1, arithmetic=6, transcendentals=1),),
    "add_gelu": (Region(loads=2, stores=1, arithmetic=6, transcendentals=1),),
}
_SHORT_LAYERNORM, _TILE_ELEMENTS, _FLAT_MULTIPLE, _UNROLLED_STEPS = 8, 2048, 64, 8
_WALKED_AS_ONE_ROW = ("swiglu", "gelu_residual", "add_gelu")


def count_rows(
    case: Case, threads: int, settings: Settings, hardware: Hardware
) -> tuple[Counter, Spread]:
    item = numpy_dtype(case.dtype).itemsize
    rows, columns = case.shape[0], case.shape[1] // (2 if case.op == "rope" else 1)
    regions = REGIONS[case.op]
    if case.op == "layernorm" and columns <= _SHORT_LAYERNORM:
        regions += (_MOMENTS,)
    each = Region(*map(sum, zip(*(vars(region).values() for region in regions), strict=True)))
    width, per_lane = settings.width, settings.per_lane
    shared, flat = ~per_lane, ~per_lane & (case.op in _WALKED_AS_ONE_ROW)
    counter = Counter(settings, hardware, ~settings.contiguous & (columns % width > 0), item == 2)

    short_rows = 1 << max(0, (_TILE_ELEMENTS // columns).bit_length() - 1)
    tile_rows = np.where(per_lane, width, np.minimum(width / counter.parts, short_rows))
    multiple = np.where(flat, _FLAT_MULTIPLE / columns, tile_rows)
    work = spread(rows, multiple, settings.shares, threads)
    tiles = np.ceil(work.units / tile_rows) * ~flat
    walks = np.where(per_lane, tiles, work.units)  # how often the column loop runs
    per_step = np.where(per_lane, 1, width)
    in_row = np.ceil(np.where(flat, work.units, 1) * columns / per_step) / np.where(flat, walks, 1)
    steps, zero_steps = walks * in_row, 0 * walks
    if case.op == "masked_softmax":
        visible = np.minimum(_visible_columns(rows, columns, work) + per_lane * width / 2, columns)
        steps = walks * np.minimum(visible / per_step + shared / 2, in_row)
        zero_steps = walks * in_row - steps

    loads, stores, weights = steps * each.loads, steps * each.stores + zero_steps, each.weights
    strided = per_lane & (case.shape[1] > 1)
    filled = np.where(shared & ~flat, np.minimum(columns / width, 1), 1)
    counter.contiguous(loads * ~strided + steps * weights * shared, stores * ~strided, filled)
    counter.strided(loads * strided, stores * strided)
    if weights:
        counter.broadcast(steps * weights * per_lane)
    if each.scratch_loads:
        counter.contiguous(steps * each.scratch_loads, steps * each.scratch_stores)
    conversions = (item == 2) * (each.loads + weights + 3 * each.stores)
    counter.compute(steps * (each.arithmetic + conversions), steps * each.transcendentals)
    # A tile's rows share one reduction across lanes, so each further row adds only about one step.
    folds = tiles * (np.log2(width / counter.parts) + tile_rows * counter.parts - 1)
    counter.add("reduction step", folds * shared * each.reductions)
    # With a row in each lane, a partial last tile is masked, and each access is a function call.
    partial = per_lane & (rows % width > 0)
    counter.add("masked lane", partial * columns * width * (each.loads + each.stores))
    looped = flat | (in_row > _UNROLLED_STEPS)
    counter.add("loop step", (steps * len(regions) + zero_steps) * looped)
    counter.add("row", walks * len(regions) * (looped & ~flat))
    counter.add("tile", tiles * (each.reductions > 0))
    moved_bytes = case.problem.moved_bytes
    counter.memory(moved_bytes * work.units / rows, moved_bytes)
    return counter, work


def _visible_columns(rows: int, columns: int, work: Spread) -> Array:
    """The mean number of unmasked columns in a row of the busiest thread, which has later rows."""
    cycles, rest = divmod(rows, columns)
    mean = (cycles * columns * (columns + 1) + rest * (rest + 1)) / 2 / rows
    later: Array = (work.threads - 1) / 2 * work.grain * (rows <= columns)
    return mean + later
