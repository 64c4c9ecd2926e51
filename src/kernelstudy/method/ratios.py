"""From paired samples to a ratio and a verdict."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from kernelstudy.method.interval import median_interval
from kernelstudy.model.dtypes import Array

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive", "failed", "skipped"]


@dataclass(frozen=True)
class Timing:
    """One variant in one round of one case."""

    blocks_us: Array  # the median sample of each block
    median_us: float  # of all its samples


def timing_of(times_us: Sequence[float], samples: int) -> Timing:
    """`times_us` holds so many `samples` of each block, block after block."""
    times = np.asarray(times_us, np.float64)
    blocks = times if samples == 1 else np.median(times.reshape(-1, samples), axis=1)
    return Timing(blocks, statistics.median(times_us))


def round_ratio(numerator: Timing, denominator: Timing) -> float:
    return float(statistics.median((numerator.blocks_us / denominator.blocks_us).tolist()))


def verdict_of(ratios: Sequence[float], margin: float, control_ratio: float | None) -> Verdict:
    """`ratios` has one value for each round."""
    interval = median_interval(ratios)
    if interval is None:
        return "inconclusive"
    (low, high), ratio = interval, statistics.median(ratios)
    threshold = max(margin, 2 * abs(control_ratio - 1) if control_ratio else 0)
    if abs(ratio - 1) > threshold and not low <= 1 <= high:
        return "faster" if ratio < 1 else "slower"
    return "same" if 1 - margin <= low and high <= 1 + margin else "inconclusive"
