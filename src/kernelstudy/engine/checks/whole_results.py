"""Check whole results against the oracle, and compare variants that must agree bit for bit.

The `copy` baseline computes nothing, so it is checked against the bytes that it should have moved.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from kernelstudy.engine.checks import evidence
from kernelstudy.engine.trial import Trial
from kernelstudy.method.copying import judge_whole_copy
from kernelstudy.method.judging import Expected, leeway_of, wrong_value
from kernelstudy.model.arrays import beside, element, first_true
from kernelstudy.model.dtypes import Array, bits, widened
from kernelstudy.model.problem import Read
from kernelstudy.model.records import TIMED, Outcome
from kernelstudy.oracle.exact import Oracle, judge

# A variant's outcome, its flat results, and their checksum.
Answer: TypeAlias = tuple[Outcome, list[Array], str]


def judge_whole(
    trial: Trial, oracle: Oracle, answers: Sequence[Answer], limits: Sequence[Array] = ()
) -> None:
    """Check each answer, and record its error or fault. Equal answers share one check."""
    # `outcome.output` is the checksum of results that have been judged already.
    new = [(o, results, digest) for o, results, digest in answers if digest != o.output]
    computed = {digest: results for o, results, digest in new if not trial.is_copy(o)}
    is_first = not trial.record.limits and not trial.request.is_round
    found = oracle.verify(list(computed.values()), limits, with_accuracy=is_first)
    findings = dict(zip(computed, found, strict=True))
    peers = any(trial.variant(outcome).is_baseline for outcome, *_ in answers)
    if peers and is_first:
        trial.record.leeway = leeway_of(evidence.expected_stretches(oracle))
    for outcome, results, digest in new:
        if trial.is_copy(outcome):
            trial.judge(outcome, judge_whole_copy(trial.problem, oracle.read, results))
        else:
            trial.judge(outcome, findings[digest])
            if is_first:
                outcome.rms_error = findings[digest].accuracy.error


def keep_answer(trial: Trial, expected: Sequence[Expected], answer: Answer) -> None:
    outcome, results, digest = answer
    outcome.output = digest
    keep_stretches(trial, expected, outcome, lambda at, span: results[at][span.start : span.stop])
    evidence.keep_whole(trial, results, digest)


def keep_stretches(
    trial: Trial, expected: Sequence[Expected], outcome: Outcome, read: Read
) -> None:
    """Store the first and last elements of each result, and check them as the audit will."""
    kept = evidence.keep_stretches(trial, outcome, read)
    if not trial.is_copy(outcome):
        trial.judge(outcome, judge(expected, kept))


def check_identical(
    trial: Trial,
    answers: Mapping[str, Sequence[Array]],
    rows: range = range(0),
    input_class: str = TIMED,
) -> None:
    """In each `identical` group, fail any live variant whose bits differ from the first one's."""
    problem = trial.problem
    for group in trial.request.study.identical:
        live = {outcome.variant: outcome for outcome in trial.live()}
        members = [name for name in group if name in live and name in answers]
        for name in members[1:]:
            pairs = zip(problem.results, answers[name], answers[members[0]], strict=True)
            for result, other, first in pairs:
                if (differs := bits(first) != bits(beside(first, other))).any():
                    at = first_true(differs)
                    values = (widened(element(array, at))[0] for array in (other, first))
                    fault = replace(
                        wrong_value(result, problem.span(result, rows).start + at, *values),
                        cause="differs",
                        message=f"is not bit-for-bit identical to {members[0]}",
                        input_class=input_class,
                    )
                    trial.wrong(live[name], fault)
