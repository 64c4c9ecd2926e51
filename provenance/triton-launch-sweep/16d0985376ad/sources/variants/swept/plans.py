"""How a row kernel cuts its rows: decided on the host, and compiled in as one constant."""

from dataclasses import dataclass, fields
from functools import cache, cached_property

import triton
import triton.language as tl
from schedules import VECTOR_BYTES, WARP, Schedule
from torch import Tensor

WIDEST_ROW = 2**30  # rows start at 64-bit offsets, but columns are 32-bit


@dataclass(frozen=True)
class Plan:
    """A row is `tiles` tiles that cover its `body`, and, if it is peeled, one edge."""

    width: int
    vector: int  # elements in 128 bits
    vectorized: bool  # the body is whole vectors, aligned in the output
    peeled: bool  # a head before the body and a tail after it make up the edge
    boundary: int  # the head ends on a multiple of so many elements of the output
    in_step: bool  # the input's rows are aligned as the output's are
    body: int
    lanes: int  # vectors in a tile
    tile: int
    tiles: int
    first: int  # the first piece: -1, the edge, if there is one
    held: bool  # the whole row stays in registers, in float32
    kept: int  # otherwise: so many tiles stay there, packed, and the others are read again
    unroll: int
    warps: int
    registers: int | None  # a thread's limit

    @cached_property
    def constants(self) -> "Plan | _Constants":
        """The plan as a kernel takes it."""
        return self if triton.knobs.runtime.interpret else _Constants(self)


class _Constants:
    """A plan's fields as constexprs. Triton hashes it on every launch, so that is by identity."""

    def __init__(self, plan: Plan) -> None:
        self._text = repr(plan)
        for field in fields(plan):
            setattr(self, field.name, tl.constexpr(getattr(plan, field.name)))

    def __repr__(self) -> str:
        return self._text  # the key of Triton's cache on disk


def plan_rows(
    schedule: Schedule, width: int, stride: int, contiguous: bool, *tensors: Tensor
) -> Plan:
    """`stride` is the input's, and `tensors` are all that the kernel touches."""
    if type(contiguous) is not bool:
        raise ValueError(f"contiguous must be true or false, not {contiguous!r}")
    addresses = 0
    for tensor in tensors:
        addresses |= tensor.data_ptr()
    vector = VECTOR_BYTES // tensors[0].itemsize
    return _plan(schedule, width, stride % vector, vector, not addresses % VECTOR_BYTES, contiguous)


@cache
def _plan(
    schedule: Schedule, width: int, stride: int, vector: int, aligned: bool, contiguous: bool
) -> Plan:
    if width > WIDEST_ROW:
        raise NotImplementedError(f"a row of {width} is wider than the limit of {WIDEST_ROW}")
    lanes = schedule.tile // vector
    # The edge must fit in the lanes. Where there is room, the body starts on a whole cache line.
    boundary = vector * (8 if lanes >= 4 * WARP else 2)
    # One length serves every row: what the longest head leaves, less a vector for shifted loads.
    middle = (width - (boundary - 1) - vector) // vector * vector
    ragged = bool(width % vector or stride)
    peeled = contiguous and aligned and ragged and middle > 0 and lanes >= WARP
    vectorized = peeled or (aligned and not ragged)
    body = middle if peeled else width
    tiles = -(-body // schedule.tile)
    # Element loads take a register each, so a masked row has none to spare for keeping tiles.
    keeps = vectorized and not schedule.held
    kept = min(tiles, schedule.kept // max(1, lanes // (schedule.warps * WARP))) if keeps else 0
    return Plan(
        width=width,
        vector=vector,
        vectorized=vectorized,
        peeled=peeled,
        boundary=boundary,
        in_step=(stride - width) % vector == 0,
        body=body,
        lanes=lanes,
        tile=schedule.tile,
        tiles=tiles,
        first=-1 if peeled else 0,
        held=schedule.held,
        kept=kept,
        unroll=schedule.unroll,
        warps=schedule.warps,
        # 1024 threads share a multiprocessor: two programs of 16 warps, or one of 32.
        registers=64 if kept else None,
    )
