import numpy as np
import pytest

from kernelstudy.method import gate, unpaired
from kernelstudy.method.interval import MIN_ROUNDS, interval_rank
from kernelstudy.method.summary import Summary
from kernelstudy.model.study import Case, Study, Variant

TRIALS = 1000


def study_of(count):
    cases = tuple(Case(f"c{i}", "", (), "", "", 0) for i in range(count))
    variants = tuple(Variant(name, "imported", {}) for name in "ab")
    return Study("s", "", "", cases, variants, (("a", "b"), ("b", "a")), timed_by="a tool")


def compared(a, b):
    return unpaired.summarize_unpaired(study_of(1), "c0", {"a": list(a), "b": list(b)}).comparisons


def test_the_installed_scipy_chooses_the_ranks_that_stored_runs_rest_on():
    counts = range(MIN_ROUNDS, unpaired.MAX_BATCHES + 1)
    assert [unpaired.median_rank(n) for n in counts] == [interval_rank(n) for n in counts]


def test_the_interval_spans_the_ratios_that_both_medians_intervals_allow():
    forward, backward = compared([15, 11, 16, 12, 14, 13], range(20, 29))
    assert (forward.ci_low, forward.ratio, forward.ci_high) == (11 / 27, 13.5 / 24, 16 / 21)
    assert (forward.verdict, backward.verdict) == ("faster", "slower")
    assert (forward.rounds, forward.round_ratios, forward.wins) == (6, (), None)


def test_equal_times_are_the_same_and_five_rounds_have_no_interval():
    assert compared([100, 101] * 3, [100.5] * 40)[0].verdict == "same"
    few, _ = compared([1] * 5, [2] * 100)
    assert (few.ratio, few.ci_low, few.verdict) == (0.5, None, "inconclusive")


def test_the_interval_holds_its_ratio_where_the_batches_disagree_with_the_median():
    # Fifteen of the twenty batches have the median 5, and yet most rounds are 1.
    found, _ = compared([1, 1, 5, 5, 5] * 15 + [1] * 25, [1] * 6)
    assert (found.ci_low, found.ratio, found.ci_high) == (1, 1, 5)


def normal(rng, count, scatter=0.05):
    return rng.normal(0, scatter, (TRIALS, count))


def skewed(rng, count):
    return rng.exponential(0.3, (TRIALS, count)) - 0.3 * np.log(2)


def correlated(rng, count, likeness=0.9):
    logs = normal(rng, count)
    for index in range(1, count):
        logs[:, index] = likeness * logs[:, index - 1] + (1 - likeness**2) ** 0.5 * logs[:, index]
    return logs


# The logarithms of two sides' times. Each has the median 0.
SIDES = {
    "alike": lambda rng: (normal(rng, 10), normal(rng, 10)),
    "few and wide, many and narrow": lambda rng: (normal(rng, 6, 0.2), normal(rng, 60, 0.002)),
    "skewed and normal": lambda rng: (skewed(rng, 20), normal(rng, 9, 0.01)),
    "correlated": lambda rng: (correlated(rng, 400), correlated(rng, 300)),
}


def covered(sides):
    rows = zip(
        *(np.exp(logs).tolist() for logs in SIDES[sides](np.random.default_rng(1))), strict=True
    )
    return sum(row.ci_low <= 1 <= row.ci_high for a, b in rows for row in compared(a, b)[:1])


@pytest.mark.parametrize("sides", SIDES)
def test_the_interval_covers_the_true_ratio(sides):
    print(f"{sides}: {(count := covered(sides))} of {TRIALS}")
    assert count >= 0.95 * TRIALS


def test_the_gate_finds_the_one_slower_case_among_many():
    study, rng = study_of(20), np.random.default_rng(1)
    cases = [
        unpaired.summarize_unpaired(
            study,
            case.id,
            {
                "a": rng.normal(1.2 if case.id == "c7" else 1, 0.03, 10).tolist(),
                "b": rng.normal(1, 0.03, 14).tolist(),
            },
        )
        for case in study.cases
    ]
    (found,) = (f for f in gate.judge(study, Summary(2, "run", tuple(cases))) if f.regression)
    assert (found.case, found.comparison.numerator) == ("c7", "a")
    # Two of the C(24, 10) orders keep the sides apart, and there are 40 comparisons.
    assert found.p_value == pytest.approx(40 * 2 / 1_961_256)


def test_six_rounds_a_side_can_fail_a_gate_of_at_most_23_comparisons():
    found, _ = compared([2] * 6, [1] * 6)
    assert gate.can_fail(found, 23) and not gate.can_fail(found, 24)
