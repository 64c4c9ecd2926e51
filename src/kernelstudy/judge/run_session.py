"""The session of the `judge` command, which times all candidates together and keeps the records.

A *pilot* is the record of a variant's checks in one case. No record or expected output is written
to a file while a candidate's process is alive to read it.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.base.file_watch import watching
from kernelstudy.engine.messages import StepKind
from kernelstudy.engine.processes.resident import Resident
from kernelstudy.engine.steps import Engine, Step, going_on
from kernelstudy.engine.timing.machine_load import own_cpu_s
from kernelstudy.engine.timing.stopwatch import Stopwatch
from kernelstudy.judge import verdicts
from kernelstudy.judge.candidates import INDUCTOR
from kernelstudy.judge.messages import (
    Answer,
    Measured,
    Question,
    Setting,
    TimeAll,
    failed_pilots,
    joined,
)
from kernelstudy.judge.session import Session
from kernelstudy.method.stopping import stopping_of
from kernelstudy.model.records import BUILD, OUTPUTS, Build, CaseRecord, Fault, Outcome
from kernelstudy.report.wording import counted
from kernelstudy.study.freezing.working_copy import write_tree


class RunSession(Session):
    """A session whose study lists all candidates. Each is checked alone, and all timed together."""

    def __init__(self, setting: Setting, folder: Path, host: Resident) -> None:
        assert setting.snapshot
        self._spares, self._opened = list(setting.snapshot.spares), set[str]()
        self._pilots: dict[str, list[CaseRecord]] = {}
        self._arrays: dict[str, bytes] = {}  # the tensor values that all the checks stored
        self._watch = Stopwatch(_children_cpu_s)
        super().__init__(setting, folder, host)

    def _judge(self, question: Question) -> Answer:
        name = question.name
        pilots = self._pilots[name] = self._pilot(self._study, self._blank(name))
        return Answer(verdicts.candidate(name, question.file, self._untimed(pilots), ()), pilots)

    def measure(self, timing: TimeAll, tell: Callable[[str], object]) -> Measured:
        """Time the candidates that passed, end their processes, and only then write the outputs."""
        for name in [name for name in timing.pilots if name not in self._pilots]:
            try:
                pilots = self._pilot(self._study, list(map(_carried, timing.pilots[name])))
            except InputError as error:  # it loaded in the earlier process, but not in this one
                pilots = failed_pilots(self.ready, name, Fault(BUILD, str(error)))
            self._pilots[name] = pilots
            self.rest()
        live = [own for own in self._pilots.values() if any(p.outcomes[0].live for p in own)]
        if live:
            tell("Compiling Inductor's baseline")
        pilots = self._joined_pilots(self._inductor if live else self._blank(INDUCTOR))
        study, stopping = self._study, stopping_of(self._study)
        engine = self._engine(study)
        with self._timing(study, pilots) if live else nullcontext(pilots) as paced:
            records = [self._watch.record("pilot", 0, Step(paced, self._arrays))]
            while cases := going_on(study, [record.cases for record in records], stopping):
                if live:
                    place = f"round {len(records)} of at most {study.protocol.rounds}"
                    tell(f"Timing {counted(len(live), 'candidate')}: {place}")
                watch, round = Stopwatch(_children_cpu_s), len(records) - 1
                step = self._step(engine, "reported", cases, round)
                records.append(watch.record("reported", round, step, self._arrays))
        self._host.dismiss()
        write_tree(self._workspace.evidence / OUTPUTS, self._host.outputs)
        return Measured(study.protocol.seed, records, self._opened, self._workspace.evidence)

    def _remove_files(self) -> None:
        """Remove nothing: the candidates are loaded from their files again, to be timed."""

    def _step(
        self, engine: Engine, phase: StepKind, cases: list[CaseRecord], round: int = 0
    ) -> Step:
        unseen = {self._workspace.sources / n: n for n in self._spares if n not in self._opened}
        with watching(list(unseen)) if unseen else nullcontext(set[Path]()) as opened:
            step = super()._step(engine, phase, cases, round)
        self._opened.update(unseen[file] for file in opened)
        if phase == "pilot":
            self._arrays |= step.arrays
        return step

    def _joined_pilots(self, inductor: Sequence[CaseRecord]) -> list[CaseRecord]:
        """Merge the variants' separate check records (*pilots*) into one record for each case.

        Variants are in the study's order, as if all had been checked together.
        """
        pilots = joined(self._reference, inductor, *self._pilots.values())
        order = [variant.name for variant in self._study.variants]
        for pilot in pilots:
            pilot.outcomes.sort(key=lambda outcome: order.index(outcome.variant))
            live = [outcome for outcome in pilot.outcomes if outcome.live]
            if not any(outcome.variant in self._pilots for outcome in live):
                for baseline in live:
                    baseline.skipped = "no comparison is left"
            pilot.blocks = 0  # chosen later, if the case is timed
        return pilots


def _children_cpu_s() -> float:
    return own_cpu_s() - time.process_time()


def _carried(pilot: CaseRecord) -> CaseRecord:
    """Turn a pilot from a crashed server process into a blank record, to check the candidate again.

    That process had another seed, so its pass does not count. Only a failure or a skip is kept.
    """
    (outcome,) = pilot.outcomes
    failed = replace(outcome, build=outcome.build and Build(), output="", kept=[], passed={})
    return CaseRecord(pilot.case, [Outcome(outcome.variant) if outcome.live else failed])
