"""Measure again from a run's frozen sources."""

import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from kernelstudy import operators
from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.system import usable_cores
from kernelstudy.model.rules import CURRENT
from kernelstudy.model.study import Study
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.running import run_snapshot
from kernelstudy.store.folder import SOURCES, STUDY_FILE
from kernelstudy.store.run import Run
from kernelstudy.study.freeze import Snapshot


def require_reproducible(run: Run) -> None:
    if run.provenance.origin == "imported":
        raise InputError("This run was imported, so it has no sources to measure again.")
    if run.provenance.origin == "live":
        raise InputError("This run comes from bench(), on live objects. Call that again instead.")
    plan = run.plan
    threads = max(variant.threads_in(case) for variant in plan.variants for case in plan.cases)
    if threads > usable_cores():
        raise MissingError(
            f"The run used {threads} threads, but this machine has {usable_cores()} cores. "
            "Use a larger machine, or run the study with fewer threads."
        )


def _restated(run: Run) -> Study:
    """The plan under today's rules and checks, since the new run is today's."""
    sources = (run.folder.path / SOURCES).resolve()
    problem_of = cache(partial(operators.restated, sources=sources))
    cases = tuple(replace(case, problem=problem_of(case.problem)) for case in run.plan.cases)
    return replace(run.plan, cases=cases, rules=CURRENT)


def reproduce(run: Run, out: Path) -> Job:
    """Of a run that has passed its audit. Where nothing has changed, the new run is its repeat."""
    identity = run.provenance.identity
    files = {name: (run.folder.path / SOURCES / name).read_bytes() for name in identity.sources}
    libraries = (n for n in identity.versions if n != "python" and not n.startswith("compiler"))
    # Outside any repository, since no commit of this one gave these sources.
    with tempfile.TemporaryDirectory(prefix="kernelstudy-") as scratch:
        origin = Path(scratch, STUDY_FILE)
        origin.write_bytes(files.get(STUDY_FILE, b""))
        snapshot = Snapshot(_restated(run), files, frozenset(libraries), origin)
        try:
            return run_snapshot(
                snapshot, out, again=True, snakemake=(), describe_with=None, plan=False
            )
        except MissingError as error:
            raise MissingError(str(error).replace(str(origin), identity.plan.name)) from None
