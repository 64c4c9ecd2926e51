"""Read a sweep's selection records: which settings go on, which has won, and which failed.

A *sweep* tries many *settings* of one variant's params. The *screening* builds and checks every
setting once. The *selection* rounds then time the settings, and drop the slow ones. Only the winner
goes on to the full checks (the *pilot*) and the reported rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelstudy.base.hashing import document_hash
from kernelstudy.method import selection
from kernelstudy.method.ratios import timings_of
from kernelstudy.model.records import BUILD, CaseRecord, Fault, Outcome, Phase
from kernelstudy.model.study import Study, Variant, family_of
from kernelstudy.store.folder import RunFolder, record_name


@dataclass(frozen=True)
class Selection:
    """One case's screening, and its selection rounds so far."""

    study: Study
    screening: CaseRecord
    rounds: Sequence[CaseRecord]

    @cached_property
    def timings(self) -> selection.Rounds:
        return [timings_of(record, self.study.protocol.samples) for record in self.rounds]

    @cached_property
    def faults(self) -> dict[str, Fault]:
        """The fault of each setting or variant that failed, including those that did not build."""
        outcomes = (o for record in (self.screening, *self.rounds) for o in record.outcomes)
        return {outcome.variant: outcome.fault for outcome in outcomes if outcome.fault}

    @cached_property
    def _live(self) -> list[str]:
        last = self.rounds[-1] if self.rounds else self.screening
        return [outcome.variant for outcome in last.outcomes if outcome.live]

    def going_on(self) -> list[str]:
        """The variants and settings that take part in the next round."""
        dropped: set[str] = set()
        for variant in self.study.swept:
            live, margin = self._running(variant), self.study.protocol.margin
            dropped |= {*live} - {*selection.survivors(self.timings, live, margin)}
        return [name for name in self._live if name not in dropped]

    def winner(self, variant: Variant) -> str:
        live = self._running(variant)
        return selection.leader(self.timings, live) if live else ""

    def sweep(self, variant: Variant) -> selection.Sweep:
        sound = [name for name in variant.settings() if name not in self.faults]
        return selection.sweep_of(variant.name, self.winner(variant), self.timings, sound)

    def frozen(self, variant: Variant) -> Outcome:
        """The outcome that a variant enters the pilot with: its build, and any fault or skip.

        For a sweep, that is the winning setting's outcome, or else the reason why no setting won.
        """
        name = self.winner(variant) if variant.sweep else variant.name
        if found := self.screening.outcome(name):
            return Outcome(
                variant.name,
                skipped=found.skipped,
                fault=self.faults.get(name),
                build=found.build,
                setting=name if variant.sweep else "",
            )
        own = [fault for name, fault in self.faults.items() if family_of(name) == variant.name]
        if wrong := [fault for fault in own if fault.cause != BUILD]:
            return Outcome(variant.name, fault=wrong[0])
        reasons = (
            o.skipped for o in self.screening.outcomes if family_of(o.variant) == variant.name
        )
        reason = next(filter(None, reasons), "no setting compiles for this case")
        return Outcome(variant.name, skipped=reason)

    def wrong_settings(self) -> dict[str, Fault]:
        """The settings that built, and then gave a wrong answer, crashed or hung."""
        return {n: f for n, f in self.faults.items() if family_of(n) != n and f.cause != BUILD}

    def _running(self, variant: Variant) -> list[str]:
        return [name for name in self._live if family_of(name) == variant.name]


def selection_steps(study: Study) -> list[tuple[Phase, int]]:
    """The (phase, round) of each screening and selection record of one group of cases."""
    if not study.swept:
        return []
    return [("screening", 0), *(("selection", r) for r in range(study.protocol.selection_rounds))]


def selection_hash(folder: RunFolder, study: Study, shard: int) -> str:
    """Hash the selection's records. Each later record stores this, to prove that it came later."""
    names = [record_name(phase, shard, round) for phase, round in selection_steps(study)]
    return document_hash([folder.hash_of(name, study.rules) for name in names]) if names else ""
