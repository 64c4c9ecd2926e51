"""Check every variant on each class of hard input."""

from collections.abc import Mapping

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks.whole_results import check_identical
from kernelstudy.engine.trial import Trial
from kernelstudy.method.judging import Expected
from kernelstudy.model.dtypes import narrowed
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.operator import LeftOut, Rows
from kernelstudy.variants.sampler import Misbehaviour, Sampler


def check_hard_inputs(
    trial: Trial, oracle: Oracle, buffers: Buffers, samplers: Mapping[str, Sampler]
) -> None:
    problem = trial.problem
    for hard in (hard for hard in trial.operator.hard if hard.name in problem.hard):
        if not trial.live():  # a class may cost many runs of the oracle
            return
        try:
            for rows in hard_rows(oracle, hard):
                expected = oracle.expect(rows)
                if any(overflows(one.exact, one.operand.dtype) for one in expected):
                    raise LeftOut  # as a norm's gradient does in float16, with a tiny epsilon
                spans = [problem.span(operand, rows.index) for operand in problem.inputs]
                for index, operand in enumerate(problem.inputs):
                    values = narrowed(rows.inputs[index].reshape(-1), operand.dtype)
                    buffers.write(index, spans[index].start, values)
                _check_rows(trial, oracle, buffers, samplers, hard.name, rows, expected)
                for index, span in enumerate(spans):
                    buffers.write(index, span.start, oracle.read(index, span))
        except LeftOut:
            trial.record.left_out.append(hard.name)


def _check_rows(
    trial: Trial,
    oracle: Oracle,
    buffers: Buffers,
    samplers: Mapping[str, Sampler],
    name: str,
    rows: Rows,
    expected: list[Expected],
) -> None:
    passed = {}
    for outcome in (outcome for outcome in trial.live() if not trial.is_copy(outcome)):
        sampler = samplers[outcome.variant]
        with trial.attend(outcome, name):
            buffers.poison()
            try:
                sampler.call()
            except Exception as error:
                if isinstance(error, Misbehaviour) or not trial.variant(outcome).tolerates(name):
                    raise
                trial.wrong(outcome, trial.fault_of(error, name))
                trial.inspect(outcome, buffers, name)
                continue
            results = trial.read(sampler, rows.index)
            trial.release(outcome, sampler, buffers, name)
            trial.judge(outcome, finding := oracle.judge(rows, expected, results), name)
            if finding.ok:
                passed[outcome.variant] = results
    check_identical(trial, passed, rows.index, name)
