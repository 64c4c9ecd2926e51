"""A lead in the median is `faster` only if stalls do not undo it, and no further cores gave it."""

import pytest
from reportkit import case, invent


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({}, "faster"),
        ({"a": {"stall_us": 20}}, "inconclusive"),
        ({"a": {"stall_us": 4}}, "faster"),
        ({"a": {"stall_us": 50}, "b": {"stall_us": 80}}, "faster"),
        ({"a": {"busy_cores": 1.9}}, "inconclusive"),
        ({"a": {"busy_cores": 1.2}}, "faster"),
        ({"a": {"busy_cores": 1.9}, "b": {"busy_cores": 1.9}}, "faster"),
    ],
)
def test_a_lead_must_be_earned(fields, verdict):
    def edit(_, record):
        for name, values in fields.items():
            vars(record.outcome(name)).update(values)

    (summary,) = invent({case(): {"a": 5, "b": 10}}, "a/b", edit=edit).summary.cases
    (row,) = summary.comparisons
    assert (row.verdict, bool(row.note)) == (verdict, verdict != "faster")
    assert row.ratio == pytest.approx(0.5, rel=0.01)
