"""Group times by case, variant and round, where a tool timed each variant separately (unpaired)."""

import numpy as np

from kernelstudy.store.imported.pairing import Extent, changes, medians, require_distinct
from kernelstudy.store.imported.samples import Samples


def unpaired_extent(samples: Samples) -> Extent:
    """The most rounds that any variant has in a case, and the most samples in any round."""
    s = samples
    order = require_distinct(s)
    rounds = np.flatnonzero(changes(s.case[order], s.round[order], s.variant[order]))
    first = order[rounds]
    _, counts = np.unique(s.case[first] * len(s.variants) + s.variant[first], return_counts=True)
    return Extent(int(counts.max()), 1, int(np.diff(rounds, append=len(order)).max()))


def rounds_by_case(samples: Samples) -> list[dict[str, list[float]]]:
    """Each variant's median time in each of its rounds, in the order of `samples.cases`."""
    s = samples
    rows, medians_us = medians(s.time_us, s.case, s.variant, s.round)
    starts = np.flatnonzero(changes(s.case[rows], s.variant[rows]))
    cases: list[dict[str, list[float]]] = [{} for _ in s.cases]
    for row, times_us in zip(rows[starts], np.split(medians_us, starts[1:]), strict=True):
        cases[s.case[row]][s.variants[s.variant[row]]] = times_us.tolist()
    return cases
