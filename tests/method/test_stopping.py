"""Stopping early keeps the interval's coverage, and the gate's error rates."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from reportkit import case, variant

from kernelstudy.method import gate
from kernelstudy.method.looks import looks_of
from kernelstudy.method.ratios import timings_of
from kernelstudy.method.stopping import open_cases, stopping_of
from kernelstudy.method.summary import Observed, Summary, summarize_case
from kernelstudy.model.records import CaseRecord, Fault, Outcome
from kernelstudy.model.study import Protocol, Study

CASE = case()
VARIANTS = tuple(map(variant, ["a", "b", "copy"]))
AUTO = Study("s", "", "cpu", (CASE,), VARIANTS, (("a", "b"), ("a", "copy")), stopping="auto")
AUTO = replace(AUTO, protocol=Protocol(rounds=30))
# Each gives the logarithm of a round's ratio, with a median of zero.
NOISES = {
    "skew": lambda draw, round: 0.1 * (draw.expovariate(1) - math.log(2)),
    "drift": lambda draw, round: draw.gauss(0, 0.01 * (1 + round)),
    "outliers": lambda draw, round: draw.gauss(0, 2 if draw.random() < 0.1 else 0.05),
}


def gate_of(comparisons):
    return replace(
        AUTO, stopping="gate", protocol=Protocol(rounds=gate.planned_rounds(comparisons))
    )


def measured(study, ratio_in, copy_us=lambda round: 1.0, name=CASE.id):
    rounds, stopping = [], stopping_of(study)
    while stopping.goes_on(rounds):
        times = {"a": ratio_in(len(rounds)), "b": 1.0, "copy": copy_us(len(rounds))}
        rounds.append(CaseRecord(name, [Outcome(n, times_us=[t]) for n, t in times.items()]))
    return summarize_case(study, name, Observed([timings_of(record, 1) for record in rounds]))


def joint_coverage(looks):
    """Exactly: over every way in which rounds can fall on either side of the median."""
    chances = Counter({0: 1.0})
    for rounds in range(1, max(looks) + 1):
        after = Counter()
        for below, chance in chances.items():
            after.update({below: chance / 2, below + 1: chance / 2})
        rank = looks.get(rounds, 0)
        chances = {below: c for below, c in after.items() if rank <= below <= rounds - rank}
    return sum(chances.values())


def test_the_looks_hold_together_95_times_in_100():
    assert joint_coverage(looks_of(AUTO)) == pytest.approx(0.9503, abs=5e-5)
    assert all(joint_coverage(looks_of(gate_of(n))) >= 0.95 for n in (1, 2, 10, 100, 1000, 10**5))


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_where_a_case_stops_holds_its_median(noise):
    draw = random.Random(noise)
    rows = [
        measured(AUTO, lambda round: 1.03 * math.exp(NOISES[noise](draw, round))).comparisons[0]
        for _ in range(600)
    ]
    assert sum(row.ci_low <= 1.03 <= row.ci_high for row in rows) >= 0.93 * len(rows)
    assert len({len(row.round_ratios) for row in rows}) >= 3


@pytest.mark.parametrize(("contrary", "rounds"), [(0, 6), (1, 12), (3, 18), (4, 30)])
def test_a_case_stops_at_the_first_look_that_decides_it(contrary, rounds):
    found = measured(
        AUTO, lambda round: 1.5 if round < contrary else 0.5, lambda r: 10 ** (r % 2 - 1)
    )
    with_b, with_copy = found.comparisons
    assert (len(with_b.round_ratios), with_b.verdict) == (rounds, "faster")
    assert with_copy.verdict == "inconclusive"


def test_a_failure_decides_its_comparisons():
    outcomes = [Outcome("a", fault=Fault("crash", "")), Outcome("b", times_us=[1.0])]
    assert not stopping_of(AUTO).goes_on([CaseRecord(CASE.id, outcomes)] * 6)


def test_a_control_stops_with_the_last_other_case():
    control = replace(CASE, id="control", control=True)
    study = replace(AUTO, cases=(CASE, control))
    open_ratios, decided_ratios = [0.5, 2.0] * 3, [0.5] * 6

    def going_on(study, **ratios):
        rounds = {
            name: [
                CaseRecord(name, [Outcome("a", times_us=[ratio]), Outcome("b", times_us=[1.0])])
                for ratio in ratios[role]
            ]
            for role, name in (("other", CASE.id), ("control", control.id))
            if role in ratios
        }
        return open_cases(study, stopping_of(study), rounds)

    assert going_on(study, other=decided_ratios, control=open_ratios) == []
    assert going_on(study, other=open_ratios, control=open_ratios) == [CASE.id, control.id]
    assert going_on(study, other=open_ratios, control=decided_ratios) == [CASE.id]
    assert going_on(study, control=open_ratios) == [control.id]
    stored = replace(study, rules=replace(study.rules, stopping=1))
    assert going_on(stored, other=decided_ratios, control=open_ratios) == [control.id]


def test_the_gate_stops_a_passing_case_early_and_a_slower_one_never():
    study = gate_of(1)
    for ratio, rounds, fails in ((1.0, 8, False), (0.5, 8, False), (1.5, 12, True)):
        found = measured(study, lambda round, ratio=ratio: ratio)
        (finding,) = gate.judge(study, Summary(2, "run", (found,)))
        assert (len(finding.comparison.round_ratios), finding.regression) == (rounds, fails)


def test_two_contrary_rounds_do_not_hide_a_slowdown_from_the_gate():
    found = measured(study := gate_of(1), lambda round: 0.9 if round in (1, 9) else 1.5)
    assert gate.judge(study, Summary(2, "run", (found,)))[0].regression
