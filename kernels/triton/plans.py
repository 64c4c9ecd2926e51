"""How a row kernel cuts its rows: decided on the host, and compiled in as one constant.

A row's body is cut into tiles, and each lane (usually a thread) takes `run` elements of every tile.
A row that is not whole 16-byte vectors may be peeled: its unaligned head and tail, together called
the edge, move element by element, so that the body can move in vectors. A piece is a tile or the
edge. A long row is split among several programs, and each one's share is a part.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property

import gpus
import triton
import triton.language as tl
from schedules import VECTOR_BYTES, WARP, Rows, Schedule, fills_a_warp
from torch import Tensor
from triton import next_power_of_2

WIDEST_ROW = 2**30  # rows start at 64-bit offsets, but columns are 32-bit
SHORTEST_PEELED = 6  # a row of fewer vectors is not peeled: it would be mostly edge
# A call of up to SMALL_CALL elements takes the GPU less time than its launch takes the host. So its
# rows may use the kernel for wider ones, up to WIDEST_SHARED, which one program can hold.
SMALL_CALL, WIDEST_SHARED = 2**22, 8192
# The limits of `is_tiny`: elements in a row, and for each multiprocessor.
TINY_WIDTH, TINY_SHARE = 1024, 256
TINY_FLOAT32_SHARE = 8192  # replaces TINY_SHARE for float32 rows of over 128 elements


@dataclass(frozen=True)
class Plan:
    """A row is `tiles` tiles that cover its `body`, and, if it is peeled, one edge."""

    width: int
    exact: bool  # if false, the plan serves narrower rows too, and `body` is that of the widest
    vector_bits: int  # one access (16 bytes, or a grain) holds 2 ** vector_bits elements
    vectorized: bool  # the body is whole vectors, aligned in the output
    peeled: bool  # a head before the body and a tail after it make up the edge
    boundary: int  # the head ends on a multiple of so many elements of the output
    period: int  # heads repeat after so many rows
    in_step: bool  # the input's rows are aligned as the output's are
    body: int
    run: int  # a lane's elements in a tile
    edge_run: int  # a lane's elements in the edge
    tile: int
    tiles: int
    first: int  # the first piece: -1, the edge, if there is one
    rows: int  # in a program
    parts: int  # programs that share a row
    clustered: bool  # the parts are one cluster
    # True in the first of two launches, which only stores each part's partial results.
    publishes: bool
    # These are described in schedules.Schedule.
    warps: int
    lanes: int
    block: int
    packed: bool
    ahead: int
    looped: bool
    kept: int
    unroll: int
    grain: int
    registers: int | None

    @cached_property
    def launches(self) -> "tuple[Plan | _Constants, ...]":
        """The `plan` argument for each launch. Parts that are not a cluster need two launches."""
        twice = self.parts > 1 and not self.clustered
        plans = (replace(self, publishes=True), self) if twice else (self,)
        return plans if triton.knobs.runtime.interpret else tuple(map(_Constants, plans))

    def programs(self, count: int) -> int:
        """How many programs `count` rows need."""
        return -(-count // self.rows) * self.parts if self.width else 0


class _Constants:
    """A plan's fields as constexprs. It hashes by identity, as Triton hashes it on every launch."""

    def __init__(self, plan: Plan) -> None:
        self._text = repr(plan)
        for field in fields(plan):
            setattr(self, field.name, tl.constexpr(getattr(plan, field.name)))

    def __repr__(self) -> str:
        return self._text  # the key of Triton's cache on disk


def is_tiny(count: int, width: int, x: Tensor) -> bool:
    """Whether a norm's call is so small that masked loads beat peeling and realigning weights.

    On Hopper, masking such rows saves up to a quarter of a call of 2 µs. In float32, a warp moves
    128 bytes at a time without vectors, so masking pays in calls of up to 4 µs.
    """
    gpu = gpus.describe(x.get_device())
    share = TINY_FLOAT32_SHARE if fills_a_warp(width, x.itemsize) else TINY_SHARE
    return gpu.hopper and width <= TINY_WIDTH and count * width <= share * gpu.multiprocessors


def describe_rows(
    count: int, width: int, stride: int, contiguous: bool, *tensors: Tensor, exact: bool = True
) -> Rows:
    """Describe a call's rows, for choosing its schedule and its plan.

    `stride` is the input's row stride, and `tensors` are all that the kernel may move in vectors.
    Unless `exact`, the description is shared by all widths up to a power of two.
    """
    if type(contiguous) is not bool:
        raise ValueError(f"contiguous must be true or false, not {contiguous!r}")
    if width > WIDEST_ROW:
        raise NotImplementedError(f"a row of {width} is wider than the limit of {WIDEST_ROW}")
    addresses = 0
    for tensor in tensors:
        addresses |= tensor.data_ptr()
    itemsize = tensors[0].itemsize
    count = 1 << (count - 1).bit_length()
    ragged = not exact or bool((width | stride) * itemsize % VECTOR_BYTES)
    in_step = not (stride - width) * itemsize % VECTOR_BYTES
    if not exact:
        width = max(1 << (width - 1).bit_length(), min(SMALL_CALL // count, WIDEST_SHARED))
    peels = contiguous and width * itemsize >= SHORTEST_PEELED * VECTOR_BYTES
    aligned = not addresses % VECTOR_BYTES
    vectorized = aligned and (peels or not ragged)
    has_grain = aligned and contiguous and exact and not vectorized
    return Rows(
        count,
        width,
        exact,
        itemsize,
        ragged,
        in_step,
        vectorized,
        math.gcd(width, stride, VECTOR_BYTES // itemsize) if has_grain else 1,
        gpus.describe(tensors[0].get_device()),
    )


@cache
def plan_rows(schedule: Schedule, rows: Rows) -> Plan:
    width, vector, lanes = rows.width, VECTOR_BYTES // rows.itemsize, schedule.lanes
    own_lanes, parts = min(lanes, schedule.block), max(1, lanes // schedule.block)
    # Where the row and its lanes have room for a long edge, the body starts on a whole cache line.
    alignment = 8 if own_lanes >= 4 * WARP else 2 if own_lanes >= WARP else 1
    boundary = vector * (min(alignment, schedule.alignment) if width >= 10 * vector else 1)
    # Every row's body has one length: what is left after the longest head, less one vector, since a
    # misaligned load reads one vector further.
    middle = (width - (boundary - 1) - vector) // vector * vector
    peeled, vectorized = rows.vectorized and rows.ragged, rows.vectorized
    body = middle if peeled else width
    run = vector if vectorized else min(vector, next_power_of_2(max(1, -(-width // lanes))))
    if schedule.grain > 1:
        run = schedule.grain
    edge = width - body if rows.exact else boundary + 2 * vector - 2
    tiles = -(-body // (lanes * run))
    kept = schedule.kept // max(1, lanes // (schedule.warps * WARP))
    return Plan(
        width=width,
        exact=rows.exact,
        vector_bits=(vector if schedule.grain == 1 else run).bit_length() - 1,
        vectorized=vectorized,
        peeled=peeled,
        boundary=boundary,
        period=boundary // math.gcd(width if rows.exact else 1, boundary) if peeled else 1,
        in_step=rows.in_step,
        body=body,
        run=run,
        edge_run=next_power_of_2(max(1, -(-edge // own_lanes))),
        tile=lanes * run,
        tiles=tiles,
        first=-1 if peeled else 0,
        rows=max(1, schedule.block // lanes),
        parts=parts,
        clustered=1 < parts <= rows.gpu.cluster,
        publishes=False,
        warps=schedule.warps,
        lanes=lanes,
        block=schedule.block,
        packed=schedule.packed,
        ahead=schedule.ahead,
        looped=schedule.looped,
        kept=min(tiles, kept),
        unroll=schedule.unroll,
        grain=schedule.grain,
        registers=schedule.registers,
    )
