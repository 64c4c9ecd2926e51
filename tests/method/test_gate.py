import numpy as np
import pytest

from kernelstudy.method import gate
from kernelstudy.method.ratios import Timing
from kernelstudy.method.summary import Observed, Summary, summarize_case
from kernelstudy.model.study import Case, Study, Variant

TRIALS = 200


def study_of(cases):
    return Study(
        "gate",
        "",
        "cpu",
        tuple(Case(f"c{i}", "rmsnorm", (1, 1), "float32", "native", 1) for i in range(cases)),
        (
            Variant("new", "cpp", {}),
            Variant("old", "cpp", {}),
        ),
        (("new", "old"),),
    )


def judged(ratios):
    """`ratios` has a row of rounds for each case."""
    study, one = study_of(len(ratios)), Timing(np.ones(1), 1.0)
    cases = (
        summarize_case(
            study, case.id, Observed([{"new": Timing(np.array([r]), r), "old": one} for r in row])
        )
        for case, row in zip(study.cases, ratios, strict=True)
    )
    return gate.judge(study, Summary(1, "run", tuple(cases)))


def regressions(ratios):
    return {finding.case for finding in judged(ratios) if finding.regression}


def noisy(rng, scatter):
    """100 unchanged cases. One round in 20 is far off, to either side."""
    shape = 100, gate.planned_rounds(100)
    return np.exp(
        rng.normal(0, scatter, shape) + rng.normal(0, 0.3, shape) * (rng.random(shape) < 0.05)
    )


def test_unchanged_cases_fail_it_at_most_once_in_20_even_when_noise_dwarfs_the_margin():
    rng = np.random.default_rng(1)
    assert sum(bool(regressions(noisy(rng, 0.2))) for _ in range(TRIALS)) <= TRIALS / 20


def test_one_regression_of_a_tenth_among_100_cases_fails_it_19_times_in_20():
    rng, found = np.random.default_rng(2), 0
    for _ in range(TRIALS):
        ratios = noisy(rng, 0.03)
        ratios[7] *= 1.1
        found += "c7" in regressions(ratios)
    assert found >= TRIALS * 19 / 20


@pytest.mark.parametrize(("cases", "least"), [(1, 6), (2, 7), (100, 12)])
def test_the_least_rounds_are_the_fewest_that_can_fail(cases, least):
    def one_doubled(rounds):
        return [[2.0] * rounds] + [[1.0] * rounds] * (cases - 1)

    assert gate.least_rounds(cases) == least
    assert regressions(one_doubled(least)) == {"c0"}
    assert not regressions(one_doubled(least - 1))


def test_holm_steps_down_where_bonferroni_would_stop():
    findings = judged([[1.2] * 9 + [0.9], [1.2] * 10, [1.0] * 10])
    assert [(f.case, f.p_value, f.regression) for f in findings] == [
        ("c1", 3 * 2 / 1024, True),
        ("c0", 2 * 22 / 1024, True),
        ("c2", 1.0, False),
    ]


def test_a_speedup_or_a_slowdown_inside_the_margin_passes():
    assert not regressions([[0.5] * 20, [1.01] * 20])
