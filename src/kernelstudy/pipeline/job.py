"""The working folder of one run, which holds temporary files that are not part of the run.

The *stages* share these files. A stage is the process that one Snakemake job runs.
"""

import os
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

from kernelstudy.base.files import read_json
from kernelstudy.method.schedule import shuffled
from kernelstudy.model.study import Case, Study, Variant
from kernelstudy.store.folder import AUDIT, PROVENANCE, SOURCES, RunFolder, record_name
from kernelstudy.store.run import timed_steps

STATE, SETUP, RECEIPTS = ".kernelstudy", "setup.json", "receipts"
REPORT_FILES = ("summary.csv", "tables.md", "index.html")


@dataclass(frozen=True)
class Setup:
    format: int
    study: Study  # unlike the copy that the run stores, this may hold local paths
    slices: int  # the number of jobs that share the builds of one variant without a sweep
    # True if the device is absent, so that a simulator or Triton's interpreter runs the checks.
    stand_in: bool
    sweep_slices: int  # the number of jobs that share the builds of one variant with a sweep
    # The hash of each *spare* file, by name. A spare lies near the sources, but no import or
    # include leads to it. The run stores it only if a variant opens it.
    spares: dict[str, str]


@dataclass(frozen=True)
class WorkFolder:
    """The folder in which Snakemake works, for a run or for a suite of `judge` problems."""

    work: Path  # <out>/.kernelstudy/<study>/<run>
    _: KW_ONLY
    stage_log: Path | None = None  # set only in a stage: the log file of its Snakemake rule

    @property
    def out(self) -> Path:
        return self.work.parents[2]

    @property
    def report(self) -> Path:
        return self.out / "reports" / self.work.parent.name / self.work.name

    @property
    def error_file(self) -> Path:
        return self.work / "error.json"

    @property
    def owner_file(self) -> Path:
        return self.work.with_name(f"{self.work.name}.owner")

    @property
    def stages_lock(self) -> Path:
        """The lock that every running stage shares, so that a command can wait for them all."""
        return self.work.with_name(f"{self.work.name}.stages")

    def log(self, name: str) -> Path:
        """The log file for the output of a stage and its workers."""
        return self.stage_log or self.work / "logs" / f"{name}.log"

    def rule_log(self, name: str) -> str:
        """The path for a rule's `log:`. It is relative, as Snakemake reads braces as wildcards."""
        return os.path.relpath(self.log(name))

    def receipt(self, name: str) -> str:
        """The path of a receipt, which is the empty file that a rule declares as its output.

        A run's own files are never declared, since Snakemake deletes a rule's outputs before
        running it.
        """
        return os.path.relpath(self.work / RECEIPTS) + f"/{name}"


@dataclass(frozen=True)
class Job(WorkFolder):
    stored_rounds: int = 0  # the timed rounds that an earlier command had already stored

    @cached_property
    def setup(self) -> Setup:
        return read_json(self.work / SETUP, Setup)

    @property
    def study(self) -> Study:
        return self.setup.study

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.out / "provenance" / self.work.parent.name / self.work.name)

    @property
    def staged(self) -> Path:
        return self.work / "staged"

    @property
    def builds(self) -> Path:
        return self.work / "builds"

    @property
    def working_copy(self) -> Path:
        return self.builds / SOURCES

    @property
    def sources(self) -> Path:
        """The folder to build from: the run's sources/, or a copy that also has the spares."""
        return self.working_copy if self.setup.spares else self.run.path / SOURCES

    def built(self, variant: str, slice: int) -> Path:
        return self.builds / f"{variant}.{slice}.json"

    def checked(self, shard: int) -> Path:
        return self.work / f"checked.{shard}.json"

    def slices(self, variant: Variant) -> range:
        return range(self.setup.sweep_slices if variant.sweep else self.setup.slices)

    def build_steps(self) -> list[tuple[str, int]]:
        return [(v.name, slice) for v in self.study.variants for slice in self.slices(v)]

    def to_build(self, variant: Variant, slice: int) -> list[tuple[Case, list[str]]]:
        """The cases that build job number `slice` compiles, each with the names to build in it.

        The names are the variant's own, or those of its sweep's settings. Builds that may share a
        binary go into one job: all cases of one setting, or one problem at both `native` and `e2e`.
        """
        if variant.sweep:
            settings = shuffled(variant.settings())[slice :: self.setup.sweep_slices]
            return [(case, settings) for case in self.study.cases if settings]
        places: dict[object, int] = {}
        return [
            (case, [variant.name])
            for case in self.study.cases
            if places.setdefault((case.problem, case.threads), len(places)) % self.setup.slices
            == slice
        ]

    @property
    def sealed(self) -> bool:
        return (self.run.path / PROVENANCE).exists() and bool(self.run.provenance().digest)

    def reported_rounds(self) -> list[tuple[int, int]]:
        """The (shard, round) of each timed round on disk. A shard is a group of the cases."""
        return [
            (shard, round)
            for shard in range(len(self.study.shards))
            for phase, round in timed_steps(self.study)
            if phase == "reported" and (self.run.path / record_name(phase, shard, round)).exists()
        ]

    def finished_steps(self) -> list[str]:
        """The names of the steps whose results are on disk, in the order of the pipeline."""
        run, study = self.run.path, self.study
        if not (run / PROVENANCE).exists():
            return []
        if self.sealed:
            # If any of these files is missing, redo both steps: the report is made from the audit's
            # output.
            made = (run / AUDIT, *(self.report / name for name in REPORT_FILES))
            return (
                ["summarize", "audit", "report"] if all(map(Path.exists, made)) else ["summarize"]
            )
        steps = ["freeze"] + [
            f"build/{variant}/{slice}"
            for variant, slice in self.build_steps()
            if self.built(variant, slice).exists()
        ]
        return steps + [
            f"{phase}/{shard}/{round}"
            for shard in range(len(study.shards))
            for phase, round in timed_steps(study)
            if (run / record_name(phase, shard, round)).exists()
        ]
