"""Scenarios that put hard (edge-case) values in some rows of the inputs, or in weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kernelstudy.engine.scenarios.definition import Lines, Stage, Step
from kernelstudy.engine.scenarios.reproduction import padding_like, values_like
from kernelstudy.model.arrays import beside, flat, is_identical
from kernelstudy.model.dtypes import stored_as
from kernelstudy.model.records import Fault, Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.operator import HardClass, Rows
from kernelstudy.variants.calls import uses

_NAMED_WEIGHTS = 4


def hard(hard_class: HardClass, stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Yield a step for each set of rows that `hard_class` fills with edge-case values.

    If no step can run in this case, the class's name is added to the record's `left_out`.
    """
    trial, oracle, problem = stage.trial, stage.oracle, stage.trial.problem
    ran = False
    stage.make_room()
    for rows in hard_rows(oracle, hard_class):
        expected = oracle.expect(rows)
        if any(overflows(one.exact, one.operand.dtype) for one in expected):
            continue  # the exact result overflows, as a norm's gradient may in float16
        ran, changed = True, []
        for place, operand in enumerate(problem.inputs):
            values = stored_as(flat(rows.inputs[place]), operand.dtype)
            timed = oracle.read(place, problem.span(operand, rows.index))
            if not is_identical(values, beside(values, timed)):
                changed.append(place)
                if hard_class.everywhere:
                    stage.buffers.fill(place, values)
            for span in _written(rows, place, changed):
                stage.buffers.write(place, span.start, values)
        names = ", ".join(problem.inputs[place].name for place in rows.edited or changed)
        what = hard_class.words or f"{hard_class.name} values"
        words = f"with {what} in {names}" if names else f"with {what}"
        lines = partial(_lines, rows, rows.edited or changed)
        yield Step(words, lines, rows=rows, expected=expected)
        del expected, values, timed, lines  # free them: they may fill the device
        for place in range(len(problem.inputs)):
            for span in _written(rows, place, changed):
                stage.buffers.write(place, span.start, oracle.read(place, span))
        del rows
        if hard_class.everywhere:
            trial.fill(stage.buffers, trial.protocol.seed)
        stage.make_room()
        if not any(outcome.live for outcome in met):  # all have failed, so spare the oracle
            break
    if not ran:
        trial.record.left_out.append(hard_class.name)


def hard_weights(apart: bool, stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Build each module again with other weights, and judge its last chunk of rows.

    With `apart`, weight tensors that start equal get distinct values. Otherwise, weights are
    scaled.
    """
    *_, index = stage.oracle.chunks()
    stage.make_room()
    rows = stage.oracle.rows(index)
    for hard in stage.trial.operator.hard_weights(rows, apart):
        operator = replace(stage.trial.operator, reference=hard.reference)
        expected = Oracle(operator, rows.problem, stage.oracle.read).expect(rows)
        lines = [
            f"kernel.state_dict()[{name!r}].copy_(reference.state_dict()[{name!r}]."
            + ("uniform_(0.5, 1.5))" if apart else f"mul_({factor:.3g}))")
            for name, factor in hard.factors.items()
        ]
        names = ", ".join(list(hard.factors)[:_NAMED_WEIGHTS]) or "its weights"
        names += " and more" if len(hard.factors) > _NAMED_WEIGHTS else ""
        words = f"with {'distinct' if apart else 'scaled'} values in {names}"
        use = partial(uses.hard_weights, hard.hardening)
        yield Step(words, Lines(lines), use, rows=rows, expected=expected)
        del hard, operator, expected  # free them: they may fill the device
        stage.make_room()
        if not any(outcome.live for outcome in met):
            break


def _written(rows: Rows, place: int, changed: Sequence[int]) -> set[range]:
    """The spans of an input to overwrite with the values of `rows`.

    `rows.repeats` are other rows that get a copy of `rows`. They need every input copied, and not
    only the `changed` ones.
    """
    span_of = partial(rows.problem.span, rows.problem.inputs[place])
    own, repeats = span_of(rows.index), set(map(span_of, rows.repeats))
    return repeats | {own} if place in changed else repeats - {own}


def _lines(rows: Rows, places: Sequence[int], fault: Fault) -> Lines:
    """Lines of torch that give every row values like those of the first wrong row."""
    problem, row = rows.problem, 0
    for result in (x for x in problem.results if x.name == fault.tensor and not x.shared):
        wrong = result.flat(fault.index or ()) * problem.rows // result.size
        row = next(index.index(wrong) for index in (rows.index, *rows.repeats) if wrong in index)
    lines: list[str] = []
    for place in places:
        operand, values = problem.inputs[place], rows.inputs[place]
        count = 1 if operand.shared else problem.rows
        values = flat(values if count == 1 else values[row])
        padding = padding_like(operand, values) if operand.dtype == "bool" else []
        lines += padding or values_like(operand.name, count, values)
    return Lines(lines)
