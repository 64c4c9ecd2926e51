"""The engine: it takes cases, their variants and a stopping rule, and returns records.

The *pilot* checks each variant and chooses its calls per sample. The timed *rounds* follow it.
"""

import copy
import itertools
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kernelstudy.base.scrub import scrub
from kernelstudy.engine.messages import Request, StepKind
from kernelstudy.engine.processes.supervisor import Killed
from kernelstudy.method.stopping import Stopping, open_cases
from kernelstudy.model.records import INEXACT, CaseRecord, Fault, Outcome
from kernelstudy.model.study import Study
from kernelstudy.variants.definition import Workspace

_OUTPUT_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Step:
    """The records that one phase, or one round, produces."""

    cases: list[CaseRecord]
    # Stored tensor values, by the hashes with which the records refer to them.
    arrays: dict[str, bytes]


class Host(Protocol):
    """Where the steps run: in supervised workers, or in the process that calls `bench`."""

    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]: ...


@dataclass(frozen=True)
class Engine:
    """Builds, checks and times the variants of `study`, by sending each step to `host`."""

    study: Study
    workspace: Workspace
    host: Host
    # The device is absent, so a simulator or Triton's interpreter runs the checks.
    stand_in: bool = False
    # Called when a step finds a new fault. The callback should raise if the machine is to blame, so
    # that the fault is not recorded against a variant.
    on_fault: Callable[[], object] = lambda: None

    def measure(self, stopping: Stopping) -> list[Step]:
        """Build and check the variants, then time rounds until `stopping` ends every case.

        Returns the pilot's step, and then one step for each round.
        """
        names = [variant.name for variant in self.study.variants]
        blank = [CaseRecord(case.id, list(map(Outcome, names))) for case in self.study.cases]
        steps = [self.step("pilot", self.step("build", blank).cases)]
        for round in itertools.count():
            if not (cases := going_on(self.study, [step.cases for step in steps], stopping)):
                break
            steps.append(self.step("reported", cases, round))
        return steps

    def step(self, phase: StepKind, cases: list[CaseRecord], round: int = 0) -> Step:
        """Run one phase or round. Run it once more if a process died of SIGKILL.

        A person or the OOM killer may have sent that signal, and a fault cannot be undone once it
        is recorded against a variant.
        """
        request = Request(self.study, self.workspace, phase, round, cases, self.stand_in)
        with suppress(Killed):  # if the second attempt is killed too, that is not suppressed
            step, faults = self._attempt(request)
            if not any(fault.signal == signal.SIGKILL for fault in faults):
                return step
        return self._attempt(request)[0]

    def _attempt(self, request: Request) -> tuple[Step, set[Fault]]:
        """Run the request once. Return its step, and the faults that it added."""
        step = Step(*self.host.run(replace(request, cases=copy.deepcopy(request.cases))))
        _scrub(step.cases, (self.workspace.sources, self.workspace.evidence, self.workspace.builds))
        if faults := _faults(step.cases) - _faults(request.cases):
            self.on_fault()
        return step, faults


def going_on(
    study: Study, steps: Sequence[Sequence[CaseRecord]], stopping: Stopping
) -> list[CaseRecord]:
    """The records that start the next round: one for each case that has not stopped.

    `steps` has the records of the pilot, and then of each round so far.
    """
    pilots, *rounds = ({record.case: record for record in step} for step in steps)
    earlier = {case: [records[case] for records in rounds if case in records] for case in pilots}
    found = []
    for case in open_cases(study, stopping, earlier):
        last = [pilots[case], *earlier[case]][-1]
        found.append(next_round(pilots[case], [o.variant for o in last.outcomes if o.live]))
    return found


def next_round(pilot: CaseRecord, variants: Collection[str]) -> CaseRecord:
    """A blank record for a round of `variants`, with the builds and call counts from `pilot`."""
    outcomes = [
        Outcome(
            o.variant,
            build=o.build,
            calls=o.calls,
            times_us=o.times_us,
            output=o.output,
            passed=o.passed,
            # Carry over a baseline's note of inexact results. The round does not check an answer
            # that has the pilot's checksum, and so would not make that note itself.
            findings=[finding for finding in o.findings if finding.cause == INEXACT],
            setting=o.setting,
        )
        for o in pilot.outcomes
        if o.variant in variants
    ]
    return CaseRecord(pilot.case, outcomes, pilot.blocks, leeway=pilot.leeway)


def _faults(cases: list[CaseRecord]) -> set[Fault]:
    return {outcome.fault for case in cases for outcome in case.outcomes if outcome.fault}


def _scrub(records: list[CaseRecord], roots: tuple[Path, ...]) -> None:
    """Remove paths and credentials from every message in the records."""
    for record in records:
        record.doubts = [scrub(doubt, roots) for doubt in record.doubts]
    for outcome in (outcome for record in records for outcome in record.outcomes):
        outcome.skipped = scrub(outcome.skipped, roots)
        outcome.fault = outcome.fault and _scrubbed(outcome.fault, roots)
        outcome.findings = [_scrubbed(finding, roots) for finding in outcome.findings]


def _scrubbed(fault: Fault, roots: tuple[Path, ...]) -> Fault:
    output = scrub(fault.output[:_OUTPUT_CHARACTERS], roots)
    return replace(fault, message=scrub(fault.message, roots), output=output)
