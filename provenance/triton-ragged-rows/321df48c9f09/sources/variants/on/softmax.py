"""exp(x − max) / its sum, along each row."""

import torch
import triton
import triton.language as tl
from arguments import check_leading, check_power_of_two, output, with_dense_rows
from launches import launch_rows
from plans import plan_rows
from rows import load_first, locate
from schedules import VECTOR_BYTES, WARP, Schedule, reducing
from softmax_forms import HIDDEN, in_registers, in_three_loops, in_two_loops

FORMS = ("registers", "three_loops", "two_loops")
# What a row may take of a multiprocessor's 65536 registers, and of one thread's.
ROW_REGISTERS = 57344
THREAD_REGISTERS = 112


@triton.jit
def softmax_kernel(x_ptr, out_ptr, stride, plan: tl.constexpr, online: tl.constexpr):
    source, target = locate(x_ptr, out_ptr, stride, plan)
    if plan.held:
        in_registers(load_first(source, plan.tiles, plan, HIDDEN), target, plan)
    elif online:
        in_two_loops(source, target, plan, plan.tiles)
    else:
        in_three_loops(source, target, plan)


def _schedule(width: int, itemsize: int, form: str | None, tile: int | None) -> Schedule:
    schedule = reducing(width, itemsize, 4)
    if form is None and tile is None:
        return schedule
    if form is not None:
        if form not in FORMS:
            raise ValueError(f"form must be one of {', '.join(FORMS)}, not {form!r}")
        schedule = schedule._replace(held=form == "registers")
    if tile is not None:
        check_power_of_two("tile", tile, 8, 65536)
        schedule = schedule._replace(tile=tile)
    if schedule.held:
        threads = schedule.warps * WARP
        needed = -(-width // schedule.tile) * max(
            schedule.tile // threads, VECTOR_BYTES // itemsize
        )
        available = min(THREAD_REGISTERS, ROW_REGISTERS // threads)
        if needed > available:
            raise NotImplementedError(
                f"the form registers cannot hold a row of {width} in tiles of {schedule.tile}: "
                f"each of {threads} threads would need {needed} registers and has {available}; "
                "use the form two_loops"
            )
    return schedule


def softmax(
    x: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    contiguous: bool = True,
    form: str | None = None,
    tile: int | None = None,
) -> torch.Tensor:
    check_leading("x", x, 2)
    rows, width = x.shape
    x, out = with_dense_rows(x), output(out, x.shape, x)
    stride = x.stride(0)
    plan = plan_rows(_schedule(width, x.itemsize, form, tile), width, stride, contiguous, x, out)
    launch_rows(softmax_kernel, rows, (x, out), stride, plan, form != "three_loops")
    return out
