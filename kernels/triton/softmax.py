"""exp(x − max) / its sum, along each row."""

from functools import partial

import torch
import triton
import triton.language as tl
from arguments import check_leading, check_power_of_two, output, rows_of, with_dense_rows
from gradients import OUTPUT, is_tracked, track
from launches import Prepared, prepare_rows
from plans import describe_rows, plan_rows
from reductions import meet
from rows import beside, hold, locate
from schedules import VECTOR_BYTES, WARP, Rows, Schedule, holding, whole
from softmax_backward import softmax_backward
from softmax_held import in_registers
from softmax_loops import in_three_loops, in_two_loops

FORMS = ("registers", "three_loops", "two_loops")
# What a row may take of a multiprocessor's 65536 registers, and of one thread's.
ROW_REGISTERS = 57344
THREAD_REGISTERS = 112


@triton.jit(do_not_specialize=["count", "width", "stride"])
def softmax_kernel(
    x_ptr, out_ptr, partials_ptr, count, width, stride, online: tl.constexpr, plan: tl.constexpr
):
    target = locate(out_ptr, count, plan, width)
    source = beside(target, x_ptr, stride)
    if not plan.looped:
        in_registers(hold(source, plan), source, target, meet(partials_ptr, plan), plan)
    elif online:
        in_two_loops(source, target, plan, plan.tiles)
    else:
        in_three_loops(source, target, plan)


def _schedule(rows: Rows, form: str | None, tile: int | None) -> Schedule:
    if form is None and tile is None:
        return holding(rows)
    schedule, vector = whole(rows), VECTOR_BYTES // rows.itemsize
    if form is not None and form not in FORMS:
        raise ValueError(f"form must be one of {', '.join(FORMS)}, not {form!r}")
    if form == "registers":
        schedule = Schedule(schedule.warps, schedule.lanes, schedule.block)
    elif form is not None:
        schedule = schedule._replace(looped=True)
    if tile is not None:
        check_power_of_two("tile", tile, 8, 65536)
        schedule = schedule._replace(lanes=tile // vector, block=tile // vector)
    if not schedule.looped:
        threads, tile = schedule.warps * WARP, schedule.lanes * vector
        needed = -(-rows.width // tile) * max(tile // threads, vector)
        available = min(THREAD_REGISTERS, ROW_REGISTERS // threads)
        if needed > available:
            raise NotImplementedError(
                f"the form registers cannot hold a row of {rows.width} in tiles of {tile}: "
                f"each of {threads} threads would need {needed} registers and has {available}; "
                "use the form two_loops"
            )
    return schedule


def prepare_softmax(
    x: torch.Tensor,
    out: torch.Tensor,
    contiguous: bool = True,
    form: str | None = None,
    tile: int | None = None,
    exact: bool = True,
) -> Prepared:
    """Prepare the launch, which takes (x, out). `out` may be float32, whatever x's dtype is."""
    count, width, stride = rows_of("x", x)
    rows = describe_rows(count, width, stride, contiguous, x, out, exact=exact)
    plan = plan_rows(_schedule(rows, form, tile), rows)
    return prepare_rows(softmax_kernel, plan, count, width, stride, form != "three_loops")


def softmax(
    x: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    contiguous: bool = True,
    form: str | None = None,
    tile: int | None = None,
) -> torch.Tensor:
    if is_tracked(x):
        forward = partial(softmax, out=out, contiguous=contiguous, form=form, tile=tile)
        return track(forward, partial(softmax_backward, contiguous=contiguous), (x,), (OUTPUT,))
    check_leading("x", x, 2)
    x, out = with_dense_rows(x), output(out, x.shape, x)
    prepare_softmax(x, out, contiguous, form, tile)(x, out)
    return out
