"""Check that imported samples are paired, and group their times by case, round and block.

Samples are *paired* if each block has equally many samples of every variant of its case.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.method.ratios import Timing
from kernelstudy.method.summary import Observed
from kernelstudy.method.unpaired import NO_SAMPLE
from kernelstudy.model.dtypes import Array
from kernelstudy.store.imported.samples import Samples


@dataclass(frozen=True)
class Extent:
    """The most rounds, blocks and samples that any case has."""

    rounds: int
    blocks: int
    samples: int


def require_distinct(s: Samples) -> Array:
    """Refuse duplicate samples, and return the row numbers in sorted order.

    The sort is by case, round, block, variant and sample.
    """
    keys = s.case, s.round, s.block, s.variant, s.sample
    order = np.lexsort(keys[::-1])
    repeats = np.flatnonzero(~changes(*(key[order] for key in keys)))
    if repeats.size:
        place = repeats[np.argmin(order[repeats])]
        raise _error(
            s,
            order[place],
            f"is a duplicate of line {s.line[order[place - 1]]}. Remove one, or tell them apart "
            "in the column `block` or `sample`.",
        )
    return order


def require_pairs(samples: Samples, compare: Sequence[tuple[str, str]]) -> Extent:
    """Check that each block has equally many samples of every variant of its case."""
    s = samples
    order = require_distinct(s)
    case, round, block, variant = (c[order] for c in (s.case, s.round, s.block, s.variant))
    present: list[set[str]] = [set() for _ in s.cases]
    for key in np.unique(s.case * len(s.variants) + s.variant).tolist():
        present[key // len(s.variants)].add(s.variants[key % len(s.variants)])
    for names in present:
        names.update(*[pair for pair in compare if names.intersection(pair)])
    blocks = np.flatnonzero(changes(case, round, block))
    visits = np.flatnonzero(changes(case, round, block, variant))
    sizes, counts = np.diff(blocks, append=len(order)), np.diff(visits, append=len(order))
    most = np.maximum.reduceat(counts, np.searchsorted(visits, blocks))
    wanted = np.array([len(names) for names in present])[case[blocks]]
    if (unpaired := sizes != most * wanted).any():
        bad = unpaired.argmax()
        rows = order[blocks[bad] : blocks[bad] + sizes[bad]]
        raise _unpaired(s, rows, present[case[blocks[bad]]])
    rounds = np.flatnonzero(changes(case, round))
    return Extent(
        rounds=int(np.bincount(case[rounds]).max()),
        blocks=int(np.diff(np.searchsorted(blocks, rounds), append=len(blocks)).max()),
        samples=int(counts.max()),
    )


def observed_cases(samples: Samples, compare: Sequence[tuple[str, str]]) -> Iterator[Observed]:
    """Yield each case's timings, in the order of `samples.cases`. The samples must be paired."""
    s = samples
    of_block, blocks_us = medians(s.time_us, s.case, s.round, s.variant, s.block)
    of_round, medians_us = medians(s.time_us, s.case, s.round, s.variant)
    starts = changes(s.case[of_block], s.round[of_block], s.variant[of_block])
    edges = [*np.flatnonzero(starts).tolist(), len(starts)]
    cases = np.searchsorted(s.case[of_round], np.arange(len(s.cases) + 1))
    numbers, variants = s.round[of_round].tolist(), s.variant[of_round].tolist()
    for case in range(len(s.cases)):
        rounds: dict[int, dict[str, Timing]] = {}
        for i in range(cases[case], cases[case + 1]):
            timing = Timing(blocks_us[edges[i] : edges[i + 1]], float(medians_us[i]))
            rounds.setdefault(numbers[i], {})[s.variants[variants[i]]] = timing
        timings = list(rounds.values())
        absent = (name for pair in compare for name in pair if name not in timings[0])
        yield Observed(timings, skipped=dict.fromkeys(absent, NO_SAMPLE))


def changes(*columns: Array) -> Array:
    """Whether each row of sorted columns differs from the one before it."""
    return np.concatenate([[True], np.any([c[1:] != c[:-1] for c in columns], axis=0)])


def medians(times: Array, *keys: Array) -> tuple[Array, Array]:
    """Group rows by `keys`. For each group, in key order, return a row number and the median."""
    order = np.lexsort((times, *reversed(keys)))
    starts = np.flatnonzero(changes(*(key[order] for key in keys)))
    counts, ordered = np.diff(starts, append=len(order)), times[order]
    return order[starts], (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2


def _unpaired(s: Samples, rows: Array, names: set[str]) -> InputError:
    visits = {name: rows[s.variant[rows] == s.variants.index(name)] for name in sorted(names)}
    fewest, most = (pick(visits, key=lambda name: len(visits[name])) for pick in (min, max))
    alone = visits[most][~np.isin(s.sample[visits[most]], s.sample[visits[fewest]])]
    return _error(
        s,
        alone[0],
        f"is unpaired: this block has {len(visits[most])} of {most} and {len(visits[fewest])} of "
        f"{fewest}. Add the missing samples, or remove the block.",
    )


def _error(s: Samples, row: int, problem: str) -> InputError:
    place = f"case {s.cases[s.case[row]]}, round {s.round[row]}, block {s.block[row]}"
    return s.sheet.error(
        s.line[row], f"this sample of {s.variants[s.variant[row]]} ({place}) {problem}"
    )
