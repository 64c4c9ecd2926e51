"""From paired samples to a ratio and a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from kernelstudy.method.interval import median_interval
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.rules import CURRENT

Verdict: TypeAlias = Literal[
    "faster", "slower", "same", "inconclusive", "failed", "skipped", "unchecked", "timed"
]


@dataclass(frozen=True)
class Timing:
    """One variant's times in one round of one case. In a block, each variant has one turn."""

    blocks_us: Array  # the median sample of each block
    median_us: float  # of all its samples
    mean_us: float = 0.0  # zero where it is not known
    first_call_us: float = 0.0
    extra_cores: float = 0.0  # busy cores / allowed threads - 1, or 0 if that is negative


def timing_of(times_us: Sequence[float], samples: int) -> Timing:
    """Summarize `times_us`, which lists the blocks in order, each with `samples` values."""
    times = np.asarray(times_us, np.float64)
    blocks = times if samples == 1 else np.median(times.reshape(-1, samples), axis=1)
    return Timing(blocks, statistics.median(times_us), statistics.fmean(times_us))


def timings_of(record: CaseRecord, samples: int) -> dict[str, Timing]:
    return {
        o.variant: replace(
            timing_of(o.times_us, samples),
            first_call_us=o.first_call_us,
            extra_cores=max(0, o.busy_cores / max(1, o.threads) - 1),
        )
        for o in record.outcomes
        if o.times_us
    }


def round_ratio(numerator: Timing, denominator: Timing) -> float:
    return float(statistics.median((numerator.blocks_us / denominator.blocks_us).tolist()))


def verdict_of(
    ratios: Sequence[float],
    margin: float,
    control_ratio: float | None,
    version: int = CURRENT.verdict,
    rank: int | None = None,
) -> Verdict:
    """The verdict on a comparison, from its time ratio in each round.

    `control_ratio` is the ratio of one variant to itself, timed twice, and so measures the noise.
    `faster` or `slower` needs an interval that excludes 1, and a median beyond both the margin and
    twice the control's distance from 1. `same` needs the whole interval within the margin.

    Version 1 measures distances by subtraction, so A/B and B/A can disagree. Later versions use
    logarithms, and differ from each other only outside this function: version 3 adds the verdict
    `unchecked`, and in version 4 a variant that cheats in one case gets no ratio in any case.
    """
    interval = median_interval(ratios, rank)
    if interval is None:
        return "inconclusive"
    (low, high), control = interval, control_ratio or 1
    if version == 1:
        distance, threshold = abs(statistics.median(ratios) - 1), max(margin, 2 * abs(control - 1))
        inside = 1 - margin <= low and high <= 1 + margin
    else:
        distance, least = abs(statistics.median(map(math.log, ratios))), math.log1p(margin)
        threshold = max(least, 2 * abs(math.log(control)))
        inside = max(-math.log(low), math.log(high)) <= least
    if distance > threshold and not low <= 1 <= high:
        return "faster" if high < 1 else "slower"
    return "same" if inside else "inconclusive"
