"""Scenarios of hard values, which an operator's classes put into some of its rows."""

from collections.abc import Iterator, Sequence
from functools import partial

from kernelstudy.engine.scenarios.definition import Lines, Stage, Step
from kernelstudy.engine.scenarios.reproduction import values_like
from kernelstudy.model.arrays import flat, is_identical
from kernelstudy.model.dtypes import narrowed
from kernelstudy.model.records import Fault, Outcome
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.operator import HardClass, Rows


def hard(hard_class: HardClass, stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """A class that the operator cannot bear in any form is left out."""
    trial, oracle, problem = stage.trial, stage.oracle, stage.trial.problem
    ran = False
    for rows in hard_rows(oracle, hard_class):
        expected = oracle.expect(rows)
        if any(overflows(one.exact, one.operand.dtype) for one in expected):
            continue  # as a norm's gradient does in float16, with a tiny epsilon
        ran, changed = True, {}
        for place, operand in enumerate(problem.inputs):
            span = problem.span(operand, rows.index)
            values = narrowed(flat(rows.inputs[place]), operand.dtype)
            if not is_identical(values, timed := oracle.read(place, span)):
                changed[place] = span.start, timed
                stage.buffers.write(place, span.start, values)
                if hard_class.everywhere:
                    stage.buffers.fill(place, values)
        names = ", ".join(problem.inputs[place].name for place in rows.edited or changed)
        words = f"with {hard_class.words or hard_class.name + ' values'}" + (
            f" in {names}" if names else ""
        )
        yield Step(
            words, partial(_lines, rows, rows.edited or list(changed)), rows=rows, expected=expected
        )
        for place, (start, timed) in changed.items():
            stage.buffers.write(place, start, timed)
        if hard_class.everywhere:
            trial.fill(stage.buffers, trial.protocol.seed)
        if not any(outcome.live for outcome in met):  # a class may cost many runs of the oracle
            break
    if not ran:
        trial.record.left_out.append(hard_class.name)


def _lines(rows: Rows, places: Sequence[int], fault: Fault) -> Lines:
    """With the values of the first wrong row, in every row."""
    problem, row = rows.problem, 0
    for result in (x for x in problem.results if x.name == fault.tensor and not x.shared):
        row = result.flat(fault.index or ()) * problem.rows // result.size - rows.index.start
    lines: list[str] = []
    for place in places:
        operand, values = problem.inputs[place], rows.inputs[place]
        count = 1 if operand.shared else problem.rows
        lines += values_like(operand.name, count, flat(values if count == 1 else values[row]))
    return Lines(lines)
