"""The messages between a `Judge` and the process that does its work (`server.py`).

A *pilot* here is the record of a variant's checks in one case.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.judge.candidates import Asked
from kernelstudy.judge.verdicts import Candidate, unrecorded
from kernelstudy.model.records import BUILD, Build, CaseRecord, Fault, Outcome, Record
from kernelstudy.report import cautions
from kernelstudy.study.freezing.snapshot import Snapshot

BOARD = "board"  # a file in the server's folder, which says which variant is running


@dataclass(frozen=True)
class Setting:
    """The first message, which says what problem to prepare.

    It holds no seed. Candidates run in forks of the process that reads it, and could find a seed in
    their memory.
    """

    asked: Asked
    here: Path  # the folder that the paths in `asked` are relative to
    quick: bool
    # The study, with all its candidates. Only the `judge` command sets it, and not under --check.
    snapshot: Snapshot | None = None


@dataclass(frozen=True)
class Ready:
    problem: str
    device: str
    no_device: str  # if set, why the device is unusable; checks then run on the CPU
    reference: list[CaseRecord]  # the pilots of the problem's reference implementation


@dataclass(frozen=True)
class Question:
    name: str
    candidate: str  # such as "new.py" or "kernel.cu:symbol"
    file: str  # the name to show for the candidate's file, in its verdict
    here: Path  # the folder that `candidate` is relative to
    check: bool
    source: str | None = None  # the text of `candidate`, if it has no file in `here`


@dataclass(frozen=True)
class Answer:
    result: Candidate
    pilots: list[CaseRecord]  # for each case, with only the candidate's outcome
    is_last: bool = False  # the process must be replaced before the next question
    printed: str = ""


@dataclass(frozen=True)
class TimeAll:
    """The `judge` command's last message, which asks to time all candidates that passed."""

    # Each candidate's pilots. The client sends them back, since the server that made them may have
    # crashed and been replaced.
    pilots: dict[str, list[CaseRecord]]


@dataclass(frozen=True)
class Measured:
    seed: int
    records: list[Record]  # the pilot, and then each round
    opened: set[str]  # files near the candidates that no import names, but that were opened
    evidence: Path  # holds the run's code/ and outputs/, and is deleted when the process ends
    printed: str = ""


def failed_pilots(ready: Ready, name: str, fault: Fault) -> list[CaseRecord]:
    """The pilots of a candidate whose checks left no record, because of `fault`."""
    outcome = Outcome(name, fault=fault, build=None if fault.cause == BUILD else Build())
    return [CaseRecord(record.case, [outcome]) for record in ready.reference]


def failure(ready: Ready, question: Question, fault: Fault) -> Answer:
    """The answer on a candidate that could not be read, or that crashed the judge's process."""
    cases = [record.case for record in ready.reference]
    result = unrecorded(question.name, question.file, cases, fault, question.check)
    return Answer(result, failed_pilots(ready, question.name, fault))


def general_cautions(ready: Ready, answers: Sequence[Answer]) -> list[str]:
    """The cautions that apply to every checked candidate."""
    cases = joined(ready.reference, *(answer.pilots for answer in answers))
    stand_in = [f"The checks ran on the CPU. {ready.no_device}"] if ready.no_device else []
    return [*cautions.doubts({case.case: case for case in cases}), *stand_in]


def joined(*pilots: Sequence[CaseRecord]) -> list[CaseRecord]:
    """Merge separate pilots of different variants into one record for each case."""
    return [
        replace(
            next((record for record in records if record.limits), records[0]),
            outcomes=copy.deepcopy([o for record in records for o in record.outcomes]),
            left_out=list(dict.fromkeys(x for record in records for x in record.left_out)),
            doubts=list(dict.fromkeys(x for record in records for x in record.doubts)),
            cannot_tell=list(dict.fromkeys(x for record in records for x in record.cannot_tell)),
        )
        for records in zip(*pilots, strict=True)
    ]
