"""Excuse a candidate's wrong values where the problem's own reference is about as wrong."""

from collections.abc import Sequence

from kernelstudy.model.records import CaseRecord, Fault

_ALIKE = 2  # a candidate's worst error may be up to twice the reference's


def is_excused(name: str, fault: Fault, reference: str, records: Sequence[CaseRecord]) -> bool:
    """Whether `reference` is also wrong on the fault's inputs, by at least half `name`'s error."""

    def worst(variant: str) -> float:
        outcomes = filter(None, (record.outcome(variant) for record in records))
        return max((outcome.errors.get(fault.input_class, 0) for outcome in outcomes), default=0)

    own, theirs = worst(name), worst(reference)
    return fault.cause == "wrong" and theirs > 1 and 1 < own <= _ALIKE * theirs
