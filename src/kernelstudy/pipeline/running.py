"""Run a study and write its report, for `kernelstudy run` and the Python API."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.prepare import Prepared, prepare
from kernelstudy.pipeline.snakemake.launch import launch
from kernelstudy.pipeline.snakemake.options import launcher_of, only_looks, snakemake_options
from kernelstudy.pipeline.snakemake.preview import preview
from kernelstudy.study.freezing.snapshot import Snapshot


def run_snapshot(
    snapshot: Snapshot,
    out: Path,
    again: bool,
    snakemake: Sequence[str] = (),
    describe_with: str | None = None,
) -> Job:
    """Run the study, and return its `Job`. For a Snakemake dry run, return a `Preview` instead."""
    options = snakemake_options(snakemake)
    with ExitStack() as held:
        launcher = launcher_of(options, describe_with)
        if only_looks(options):
            seen = preview(snapshot, out, held, again, launcher)
            launch(Prepared(seen.scratch, (), seen.cores), "report", options)
            return seen
        prepared = prepare(snapshot, out, held, again, launcher=launcher)
        launch(prepared, "report", options)
    return prepared.job
