"""Selection finds the best setting, and confirming it afresh takes away the winner's luck."""

import numpy as np
import pytest

from kernelstudy.method import selection
from kernelstudy.method.ratios import round_ratio, timing_of, verdict_of


def timed(rng, true_us, round_noise, blocks=8):
    """Each variant has its own luck in a round, and in a sample; a block's drift is shared."""
    drift = rng.lognormal(0, 0.2, blocks)
    return {
        name: timing_of(
            us * rng.lognormal(0, round_noise) * drift * rng.lognormal(0, 0.02, blocks), 1
        )
        for name, us in true_us.items()
    }


def select(rng, true_us, round_noise):
    """Returns the winner, and the rounds. `plain` is timed beside the settings."""
    running, rounds = list(true_us), []
    for _ in range(4):
        running = selection.survivors(rounds, running, 0.02)
        rounds.append(timed(rng, {n: true_us[n] for n in running} | {"plain": 1}, round_noise))
    return selection.leader(rounds, running), rounds


def test_clear_losers_leave_after_one_round_and_near_ones_later():
    true_us = {"slow": 2, "behind": 1.15, "near": 1.01, "best": 1}
    winner, rounds = select(np.random.default_rng(1), true_us, 0)
    stayed = {t.setting: t.rounds for t in selection.sweep_of("v", winner, rounds, true_us).tried}
    assert stayed == {"slow": 1, "behind": 2, "near": 4, "best": 4}


def test_one_bad_round_among_good_ones_drops_nobody():
    rounds = [{"a": timing_of([us], 1), "b": timing_of([1], 1)} for us in (1.05, 3)]
    assert selection.survivors(rounds, ["a", "b"], 0.02) == ["a", "b"]


def test_a_setting_5_percent_ahead_of_19_others_wins():
    rng, true_us = np.random.default_rng(2), {f"s{i}": 0.95 if i == 7 else 1 for i in range(20)}
    assert sum(select(rng, true_us, 0.01)[0] == "s7" for _ in range(50)) >= 49


@pytest.mark.parametrize(("round_noise", "most_faster"), [(0.01, 0), (0.05, 4)])
def test_twenty_identical_settings_seem_faster_only_to_the_selection(round_noise, most_faster):
    """At 5% the margin no longer helps, and the interval alone allows 1.1 in 100."""
    rng, estimates, verdicts = np.random.default_rng(3), [], []
    for _ in range(200):
        winner, rounds = select(rng, {f"s{i}": 1 for i in range(20)}, round_noise)
        estimates.append(selection.estimate(rounds, winner, "plain"))
        fresh = [timed(rng, {winner: 1, "plain": 1}, round_noise) for _ in range(10)]
        ratios = [round_ratio(timings[winner], timings["plain"]) for timings in fresh]
        verdicts.append(verdict_of(ratios, 0.02, None))
    assert np.median(estimates) < 1 - round_noise / 2
    assert verdicts.count("faster") <= most_faster
