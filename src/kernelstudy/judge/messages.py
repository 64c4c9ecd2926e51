"""What passes between a `Judge` and its process."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.judge.verdicts import Candidate
from kernelstudy.model.records import CaseRecord

BOARD = "board"  # a file in its folder


@dataclass(frozen=True)
class Ready:
    problem: str
    device: str
    stands_in: bool  # the device is absent, so candidates are only checked, on the CPU
    reference: list[CaseRecord]  # the pilots of the problem's own code


@dataclass(frozen=True)
class Question:
    name: str
    candidate: str  # such as "new.py" or "kernel.cu:symbol"
    file: str  # the file's name in the result
    here: Path  # where relative paths start
    check: bool


@dataclass(frozen=True)
class Answer:
    result: Candidate
    pilots: list[CaseRecord]  # for each case, with only the candidate's outcome
    is_last: bool = False  # the process must be replaced before the next question


def joined(*pilots: Sequence[CaseRecord]) -> list[CaseRecord]:
    """Merge separate pilots of different variants into one record for each case."""
    return [
        replace(
            records[0],
            outcomes=copy.deepcopy([o for record in records for o in record.outcomes]),
            left_out=list(dict.fromkeys(x for record in records for x in record.left_out)),
            doubts=list(dict.fromkeys(x for record in records for x in record.doubts)),
            cannot_tell=list(dict.fromkeys(x for record in records for x in record.cannot_tell)),
        )
        for records in zip(*pilots, strict=True)
    ]
