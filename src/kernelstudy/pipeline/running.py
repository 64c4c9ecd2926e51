"""Take a study to its report: what `kernelstudy run` and the Python API share."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.launch import launch
from kernelstudy.pipeline.options import launcher_of, snakemake_options
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.study.freeze import Snapshot


def run_snapshot(
    snapshot: Snapshot,
    out: Path,
    again: bool,
    snakemake: Sequence[str],
    describe_with: str | None,
    plan: bool = True,
) -> Job:
    options = snakemake_options(snakemake)
    with ExitStack() as held:
        launcher = launcher_of(options, describe_with)
        prepared = prepare(snapshot, out, held, again, launcher=launcher, plan=plan)
        launch(prepared, "report", options)
    return prepared.job
