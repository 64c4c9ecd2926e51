from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelstudy.method import schedule
from kernelstudy.method.schedule import paired_times, shared_calls
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.model.study import Protocol


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(2, 12), st.integers(1, 60), st.integers())
def test_orders_are_balanced_for_position_and_predecessor(count, blocks, seed):
    orders = schedule.orders(range(count), blocks, seed)
    assert blocks <= len(orders) < blocks + 2 * count
    assert all(sorted(order) == list(range(count)) for order in orders)
    places = Counter(place for order in orders for place in enumerate(order))
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert len(places) == count**2 and len(set(places.values())) == 1
    assert len(neighbours) == count * (count - 1) and len(set(neighbours.values())) == 1


def test_the_shuffle_never_changes_since_stored_runs_are_audited_by_it():
    assert ["".join(order) for order in schedule.orders("abcd", 4, "1/reported/0")] == [
        "acbd",
        "cdab",
        "dbca",
        "badc",
    ]


def test_every_permutation_is_about_as_likely():
    counts = Counter(tuple(schedule.shuffled("abc", key)) for key in range(6000))
    assert len(counts) == 6 and all(900 < count < 1100 for count in counts.values())


def test_only_slow_calls_get_fewer_blocks():
    def blocks(calls, call_us):
        pilot = CaseRecord("", [Outcome("a", calls=calls, times_us=[call_us])])
        return schedule.blocks_for(Protocol(), pilot)

    assert [blocks(100, 10), blocks(1, 30_000), blocks(1, 1e7)] == [30, 5, 1]


def test_variants_of_like_speed_make_the_same_number_of_calls():
    """Alone, 390 us would give three calls, and 410 us two."""
    times_us = {"a": 410, "fast": 10, "b": 390, "c": 500, "slow": 5000}
    assert shared_calls(Protocol(), times_us) == {"fast": 100, "a": 2, "b": 2, "c": 2, "slow": 1}


@pytest.mark.parametrize("change", range(1, 21))
def test_a_machine_that_changes_its_speed_does_not_set_identical_variants_apart(change):
    visits = iter([600] * change + [300] * 21)
    times_us = paired_times([{name: next(visits) for name in "abc"} for _ in range(7)])
    assert times_us["a"] == pytest.approx(times_us["b"]) == pytest.approx(times_us["c"])
