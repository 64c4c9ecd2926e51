"""When a case has had enough rounds. The engine asks after each, and the audit asks again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Study

_LOOKS = (6, 12, 18, 30)


class Stopping(Protocol):
    def goes_on(self, rounds: Sequence[CaseRecord]) -> bool:
        """Whether the case that has had these `rounds` gets another."""


@dataclass(frozen=True)
class FixedRounds:
    count: int

    def goes_on(self, rounds: Sequence[CaseRecord]) -> bool:
        return len(rounds) < self.count


def looks(rounds: int) -> list[int]:
    """The numbers of rounds after which a job ends, up to `rounds`."""
    ends = (*_LOOKS, *range(2 * _LOOKS[-1], rounds, _LOOKS[-1]))
    return [*(end for end in ends if end < rounds), rounds]


def stopping_of(study: Study) -> Stopping:
    return FixedRounds(study.protocol.rounds)
