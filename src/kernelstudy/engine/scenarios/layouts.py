"""Scenarios (untimed checks) that pass the usual values with other strides or addresses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kernelstudy.devices.definition import Placement, label
from kernelstudy.engine.scenarios.definition import Lines, Stage, Step
from kernelstudy.engine.trial import Trial
from kernelstudy.model.dtypes import stored_as
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Outcome
from kernelstudy.variants.calls import uses
from kernelstudy.variants.calls.uses import Layout

T = TypeVar("T")
_MOST_IN_TURN = 8  # each of the first 8 tensors also gets a step in which only it is changed
# For each layout: its words in a message, and the torch code that gives `x` that layout.
_LAYOUTS: Mapping[Layout, tuple[str, str]] = {
    "sliced": ("as a column slice", "torch.cat([{x}, -{x}], -1)[..., : {x}.shape[-1]]"),
    "transposed": ("transposed in memory", "{x}.mT.contiguous().mT"),
    "permuted": ("permuted in memory", "{x}.transpose(-2, -3).contiguous().transpose(-2, -3)"),
    "channels_last": ("as channels_last", "{x}.movedim(1, -1).contiguous().movedim(-1, 1)"),
    "expanded": ("expanded from one row", "{x}[:1].expand_as({x})"),
}
_REORDERED: Sequence[Layout] = ("transposed", "permuted", "channels_last")
_MISALIGNED = "{x} = torch.cat([{x}.new_zeros(1), {x}.flatten()])[1:].view({x}.shape)"


def column_slices(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    yield from _in_turn(stage.trial, "sliced", gradients=False)


def transposed(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    for layout in _REORDERED:
        yield from _in_turn(stage.trial, layout, gradients=False)


def strided_gradients(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Pass strided output gradients, as autograd does after `cat`, `transpose` or `sum`."""
    trial, problem = stage.trial, stage.trial.problem
    yield from _in_turn(trial, "sliced", gradients=True)
    for layout in _REORDERED:
        yield from _in_turn(trial, layout, gradients=True)
    places = [at for at in _places(problem, "expanded", True) if at in trial.inputs.drawn]
    if not places:
        return
    buffers, seed = stage.buffers, trial.protocol.seed
    for place in places:
        operand = problem.inputs[place]
        row = stage.oracle.read(place, range(operand.size // operand.shape[0]))
        # With every row equal, a bias's gradient is a sum of equal terms. Rounding them to
        # bfloat16's 8 significant bits makes that sum exact. With more bits it would round the same
        # way at each step, and a correct kernel would miss its bound.
        buffers.fill(place, stored_as(stored_as(row, "bfloat16"), operand.dtype))
    oracle = trial.oracle(lambda at, span: trial.placed(buffers.held(at)[span.start : span.stop]))
    yield replace(_laid_out(trial, "expanded", places), oracle=oracle)
    trial.fill(buffers, seed)


def misaligned(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    problem = stage.trial.problem
    for group in _turns([x for x in (*problem.inputs, *problem.outputs) if not x.keeps_layout]):
        which = f"the {label(group[0])}" if len(group) == 1 else "every buffer"
        lines = Lines([_MISALIGNED.format(x=x.name) for x in group if x.role != "output"])
        placement = Placement(misaligned=tuple(map(label, group)))
        yield Step(f"with {which} misaligned", lines, placement=placement)


def against_guard_pages(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Put an unreadable page next to each buffer, so that any read past that end crashes."""
    for end in ("end", "start"):
        words = f"on buffers whose {end} touches an unreadable page"
        yield Step(words, placement=Placement(fence=end))


def _in_turn(trial: Trial, layout: Layout, gradients: bool) -> Iterator[Step]:
    for places in _turns(_places(trial.problem, layout, gradients)):
        yield _laid_out(trial, layout, places)


def _turns(items: Sequence[T]) -> list[Sequence[T]]:
    """The groups of tensors whose layout to change: each one alone, and then all together.

    A kernel that uses one tensor's strides for another is wrong only when their strides differ.
    """
    alone: list[Sequence[T]] = [[item] for item in items[:_MOST_IN_TURN]]
    return [*alone, items] if len(items) > 1 else alone


def _places(problem: Problem, layout: Layout, gradients: bool) -> list[int]:
    return [
        place
        for place, x in enumerate(problem.inputs)
        if (x.gradient_of is not None) == gradients and not x.keeps_layout and _differs(x, layout)
    ]


def _differs(operand: Operand, layout: Layout) -> bool:
    """Whether `layout` would make this tensor non-contiguous. Axes of size 1 may prevent that."""
    shape = operand.shape
    if not operand.size or not shape:
        return False
    sizes = {
        "sliced": [operand.size // shape[-1]],
        "transposed": (1, *shape)[-2:],
        "permuted": (1, 1, *shape)[-3:-1],
        # torch has this format only for NCHW and NCDHW.
        "channels_last": (shape[1], math.prod(shape[2:])) if len(shape) in (4, 5) else (1,),
        "expanded": shape[:1],
    }
    return min(sizes[layout]) > 1


def _laid_out(trial: Trial, layout: Layout, places: Sequence[int]) -> Step:
    names, (words, view) = [trial.problem.inputs[at].name for at in places], _LAYOUTS[layout]
    lines = Lines([f"{name} = {view.format(x=name)}" for name in names])
    may_compile = all(trial.kind(outcome).reloads for outcome in trial.live())
    use = partial(uses.laid_out, dict.fromkeys(places, layout), may_compile)
    return Step(
        f"with {' and '.join(names)} {words}", lines, use, reorders_memory=layout in _REORDERED
    )
