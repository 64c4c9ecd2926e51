"""Count the CPU attention kernel's operations. The constants mirror kernels/cpu/attention*."""

import numpy as np

from kernelstudy.model.dtypes import numpy_dtype
from kernelstudy.model.study import Case
from kernelstudy.planner.counts import Counter, Spread, spread
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.settings import Settings

_KEYS_AT_ONCE, _SUM_REGISTERS = 4, 8


def count_attention(
    case: Case, threads: int, settings: Settings, hardware: Hardware
) -> tuple[Counter, Spread]:
    batch, heads, key_heads, queries, keys, depth, value_depth = case.shape
    item, width, per_lane = numpy_dtype(case.dtype).itemsize, settings.width, settings.per_lane
    ragged = depth % width + value_depth % width > 0
    counter = Counter(settings, hardware, ~settings.contiguous & ragged, item == 2)
    rows, seen, both = heads // key_heads * queries, keys - (queries - 1) / 2, depth + value_depth

    room = np.floor(hardware.registers / 8 / counter.parts)
    # The SIMD vectors in a tile. Each holds `width` queries, one to a lane.
    vectors = np.maximum(1, np.minimum(room, np.ceil(rows / width)))
    span = np.minimum(
        np.maximum(np.floor(hardware.registers * 0.75 / vectors / counter.parts), 2), 8
    )
    all_tiles = batch * key_heads * np.ceil(rows / np.where(per_lane, vectors * width, 1))
    work = spread(all_tiles, 1, settings.shares, threads)

    # With `row_per_lane`, each lane has a query, and each element of k and v is broadcast to all.
    tiles = work.units * per_lane
    elements, scores = tiles * seen * both, tiles * seen * vectors
    counter.broadcast(elements)
    counter.contiguous(elements / span * vectors + 2 * scores, 2 * scores)
    counter.strided(tiles * vectors * depth, tiles * vectors * value_depth)
    counter.compute(elements * vectors + 3 * scores, scores)
    counter.add("loop step", elements / span + 2 * scores)

    # With `shared_row`, the lanes split one query's depth, so each score needs a sum across lanes.
    pairs = work.units * ~per_lane * seen
    along_key, along_value = np.ceil(depth / width), np.ceil(value_depth / width)
    passes = np.ceil(along_value * counter.parts / _SUM_REGISTERS)
    products = pairs * (along_key + along_value)
    counter.contiguous(products + pairs * along_key / _KEYS_AT_ONCE, pairs * (1 + 2 / width))
    counter.broadcast(pairs * passes)
    counter.compute(products * (1 + (item == 2)), pairs / width)
    counter.add("reduction step", pairs * counter.parts)
    counter.add("loop step", pairs * (along_key / _KEYS_AT_ONCE + passes))

    counter.add("tile", work.units)
    moved_bytes = case.problem.moved_bytes
    counter.memory(moved_bytes * work.units / all_tiles, moved_bytes)
    return counter, work
