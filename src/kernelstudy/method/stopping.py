"""When a case has had enough rounds. The engine asks after each, and the audit asks again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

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


def stopping_of(study: Study) -> Stopping:
    return FixedRounds(study.protocol.rounds)
