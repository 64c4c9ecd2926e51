"""Drop a sweep's slow settings round by round, and pick the winner. The audit repeats this."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernelstudy.method.ratios import Timing, round_ratio

FIRST_CUT = 0.2
Rounds = Sequence[Mapping[str, Timing]]


@dataclass(frozen=True)
class Tried:
    """One setting's time in the selection rounds. The winner's is biased low, being a minimum."""

    setting: str
    rounds: int  # how many rounds timed it before it was dropped
    time_us: float
    to_winner: float


@dataclass(frozen=True)
class Sweep:
    variant: str
    winner: str  # empty where no setting could run
    tried: tuple[Tried, ...]


def leader(rounds: Rounds, settings: Sequence[str]) -> str:
    """The fastest setting, by its time relative to each block's median setting.

    Every round must have timed all of `settings`.
    """
    by_round = []
    for timings in rounds:
        blocks_us = np.array([timings[name].blocks_us for name in settings])
        by_round.append(np.median(blocks_us / np.median(blocks_us, axis=0), axis=1))
    return settings[int(np.argmin(np.median(by_round, axis=0)))]


def survivors(rounds: Rounds, settings: Sequence[str], margin: float) -> list[str]:
    """The settings that stay in the sweep after these n rounds.

    A setting is dropped if, in every round, it was slower than the leader by a fraction above both
    FIRST_CUT / n and `margin`.
    """
    if not rounds or not settings:
        return list(settings)
    first, cut = leader(rounds, settings), 1 + max(margin, FIRST_CUT / len(rounds))
    return [
        name
        for name in settings
        if any(round_ratio(timings[name], timings[first]) <= cut for timings in rounds)
    ]


def estimate(rounds: Rounds, numerator: str, denominator: str) -> float | None:
    shared = [timings for timings in rounds if numerator in timings and denominator in timings]
    ratios = [round_ratio(timings[numerator], timings[denominator]) for timings in shared]
    return statistics.median(ratios) if ratios else None


def sweep_of(variant: str, winner: str, rounds: Rounds, settings: Sequence[str]) -> Sweep:
    """Summarize a sweep's selection rounds. `settings` lists the settings that never failed."""
    tried = []
    for name in settings:
        if to_winner := estimate(rounds, name, winner):
            times_us = [timings[name].median_us for timings in rounds if name in timings]
            tried.append(Tried(name, len(times_us), statistics.median(times_us), to_winner))
    return Sweep(variant, winner, tuple(tried))
