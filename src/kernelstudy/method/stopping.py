"""Decide when a case has had enough rounds. The audit repeats each decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from kernelstudy.method.looks import looks_of
from kernelstudy.method.ratios import timings_of
from kernelstudy.method.summary import Observed, summarize_case
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Study


class Stopping(Protocol):
    def goes_on(self, rounds: Sequence[CaseRecord]) -> bool:
        """Whether the case that has had these `rounds` gets another."""


@dataclass(frozen=True)
class FixedRounds:
    count: int

    def goes_on(self, rounds: Sequence[CaseRecord]) -> bool:
        return len(rounds) < self.count


@dataclass(frozen=True)
class AtLooks:
    """Stop a case at the first look where no verdict is in `open_verdicts`.

    A *look* is a round count at which stopping is allowed: see looks.py. Comparisons with the
    `copy` baseline do not count.
    """

    study: Study
    open_verdicts: tuple[str, ...]

    def goes_on(self, rounds: Sequence[CaseRecord]) -> bool:
        study, looks = self.study, looks_of(self.study)
        if len(rounds) not in looks or len(rounds) >= max(looks):
            return len(rounds) < max(looks)
        case = next(case for case in study.cases if case.id == rounds[0].case)
        live = {outcome.variant for outcome in rounds[-1].outcomes if outcome.live}
        observed = Observed(
            [timings_of(record, study.protocol.samples) for record in rounds],
            [record.twin_of for record in rounds],
            failed={variant.name: "" for variant in study.variants if variant.name not in live},
        )
        return any(
            row.verdict in self.open_verdicts
            and not any(study.variant(n).is_copy(case) for n in (row.numerator, row.denominator))
            for row in summarize_case(study, case.id, observed).comparisons
        )


def open_cases(
    study: Study, stopping: Stopping, rounds: Mapping[str, Sequence[CaseRecord]]
) -> list[str]:
    """Which cases get another round. `rounds` has the records of cases that are timed together.

    A control case (from the study's `controls`) serves only as a check on the others. So from
    version 2 of the stopping rule, it stops once all the others have stopped. That decision does
    not depend on the control's own ratios, so its interval stays valid.
    """
    done = max(map(len, rounds.values()), default=0)
    found = [case for case, had in rounds.items() if len(had) == done and stopping.goes_on(had)]
    others = rounds.keys() - {case.id for case in study.cases if case.control}
    if study.stopping == "auto" and study.rules.stopping >= 2 and others:
        return found if others.intersection(found) else []
    return found


def stopping_of(study: Study) -> Stopping:
    """The study's stopping rule. A gate runs on after `slower`, since its test needs all rounds."""
    if study.stopping == "auto":
        return AtLooks(study, ("inconclusive",))
    if study.stopping == "gate":
        return AtLooks(study, ("inconclusive", "slower"))
    return FixedRounds(study.protocol.rounds)
