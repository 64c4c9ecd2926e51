"""Which variants are timed, how often, and in what order. The audit repeats these functions.

A *sample* is about 1 ms of calls, a *block* is one turn for every variant, and a *round* is several
blocks. The *pilot* times each variant before the rounds. See docs/method.md.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from kernelstudy.method.seeded import draw
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Protocol, Study

T = TypeVar("T")
MAX_CALLS = 1 << 24
_LONG_CALL_US = 20_000  # a longer call gets no untimed warm-up call before its sample
_LIKE_SPEED = 1.5  # variants within this ratio are close enough for a small bias to matter
_FEWEST_BLOCKS = 3  # the fewest blocks whose median ignores one outlier
# A round gets fewer blocks if slow calls would make it over this many times as long as planned.
_SLOW_FACTOR = 5


def shuffled(items: Iterable[T], *key: object) -> list[T]:
    """A Fisher-Yates shuffle whose random numbers are SHA-256 hashes of `key`."""
    result = list(items)
    for last in range(len(result) - 1, 0, -1):
        other = draw(last + 1, *key, last)
        result[last], result[other] = result[other], result[last]
    return result


def williams(count: int) -> list[list[int]]:
    """Orders in which each item takes each place, and follows each other item, equally often."""
    first = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    square = [[(item + shift) % count for item in first] for shift in range(count)]
    return square + [order[::-1] for order in square] if count % 2 else square


def orders(items: Sequence[T], blocks: int, *key: object) -> list[list[T]]:
    """At least `blocks` orders of the items, from whole Williams designs, each newly shuffled."""
    design, result = williams(len(items)), []
    for square in range(math.ceil(blocks / len(design))):
        labels = shuffled(items, *key, square, "labels")
        result += [[labels[i] for i in row] for row in shuffled(design, *key, square, "rows")]
    return result


def orders_in(study: Study, phase: str, items: Sequence[T], blocks: int, key: str) -> list[list[T]]:
    """Each block's order of variants. The rounds that are reported use a Williams design.

    Other phases only shuffle. A design needs at least one block for each variant, which is too many
    when a sweep's settings are tried.
    """
    if phase != "reported":
        return [shuffled(items, key, block) for block in range(max(blocks, _FEWEST_BLOCKS))]
    if is_short_round(study, blocks):
        # Use the design's first 3 orders. The labels are shuffled, so no variant is favoured.
        labels = shuffled(items, key, "labels")
        return [[labels[i] for i in row] for row in williams(len(items))[:_FEWEST_BLOCKS]]
    return orders(items, blocks, key)


def is_short_round(study: Study, blocks: int) -> bool:
    """Whether calls are so slow that `bench` takes 3 blocks, and not a whole Williams design."""
    return study.short_rounds and blocks <= _FEWEST_BLOCKS


def round_key(study: Study, phase: str, round: int, case: str) -> str:
    return f"{study.protocol.seed}/{phase}/{round}/{case}"


def calls_for(protocol: Protocol, call_us: float, limit: int = MAX_CALLS) -> int:
    return max(1, min(limit, round(protocol.sample_ms * 1000 / call_us)))


def paired_times(turns: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each variant's time, scaled to the machine's speed in the fastest turn.

    Every turn times every variant. A machine may run at half its speed for a while, so only times
    within one turn can be compared.
    """
    levels = [statistics.geometric_mean(turn.values()) for turn in turns]
    return {
        name: min(levels)
        * statistics.median(turn[name] / level for turn, level in zip(turns, levels, strict=True))
        for name in (turns[0] if turns else ())
    }


def shared_calls(protocol: Protocol, times_us: Mapping[str, float]) -> dict[str, int]:
    """Each variant's calls in a sample. Variants of similar speed get the same number.

    A sample's first call costs a little more than the others. If two equally fast variants divided
    that cost by different numbers of calls, one would look faster in every round. The control,
    which times one variant twice, would not reveal this bias.
    """
    groups: list[list[str]] = []
    for name in sorted(times_us, key=times_us.__getitem__):
        if not groups or times_us[name] > _LIKE_SPEED * times_us[groups[-1][-1]]:
            groups.append([])
        groups[-1].append(name)
    middle_us = {name: times_us[group[len(group) // 2]] for group in groups for name in group}
    return {name: calls_for(protocol, call_us) for name, call_us in middle_us.items()}


def is_long(call_us: float) -> bool:
    return call_us > _LONG_CALL_US


def blocks_for(protocol: Protocol, pilot: CaseRecord) -> int:
    """The blocks in each round: the protocol's number, or fewer if calls are slow."""
    visits_us = [
        (outcome.calls * protocol.samples + (not is_long(call_us))) * call_us
        for outcome in pilot.outcomes
        if outcome.live and (call_us := outcome.times_us[-1])
    ]
    if not visits_us:
        return 0
    allowed_us = _SLOW_FACTOR * len(visits_us) * protocol.samples * protocol.sample_ms * 1000
    return max(1, min(protocol.blocks, int(protocol.blocks * allowed_us / sum(visits_us))))


def twin_of(study: Study, phase: str, live: Sequence[str]) -> str:
    """The variant to time twice as a control (the *twin*): the first compared one in `live`.

    Only reported rounds have a twin. For other phases this is "".
    """
    if phase != "reported":
        return ""
    compared = (name for pair in study.compare for name in pair)
    return next((name for name in (*compared, *live) if name in live), "")
