"""Measure a run again, from the copies of its sources that it holds."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from kernelstudy import problems
from kernelstudy.base.credentials import reference_in
from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.hashing import file_hash
from kernelstudy.base.system import usable_cores
from kernelstudy.model.rules import CURRENT
from kernelstudy.model.study import Study
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.running import run_snapshot
from kernelstudy.store.folder import SOURCES, STUDY_FILE
from kernelstudy.store.run import Run
from kernelstudy.study.freezing.home_paths import unmarked
from kernelstudy.study.freezing.public_plan import set_apart
from kernelstudy.study.freezing.snapshot import Snapshot
from kernelstudy.study.freezing.working_copy import Spare, spare_of, write_tree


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


def spares_of(run: Run, supplied: Sequence[Path]) -> dict[str, Spare]:
    """The files that the run needs beyond its frozen sources, such as data that its code opened.

    The run stores only the hash of a private file, so each such file must be among `supplied`.
    """
    provenance, given = run.provenance, {file_hash(file): file.absolute() for file in supplied}
    if lacking := {name: h for name, h in provenance.withheld.items() if h not in given}:
        listed = "".join(f"\n  {name} (sha256 {digest})" for name, digest in lacking.items())
        raise MissingError(
            "The run lacks files that its code opened, since they were git-ignored or private:"
            f"{listed}\nAsk its author for them, and add --supply FILE for each."
        )
    spares = {name: Spare(digest, given[digest]) for name, digest in provenance.withheld.items()}
    for name in (*provenance.identity.sources, *provenance.opened):
        stored = (run.folder.path / SOURCES / name).read_bytes()
        if (data := unmarked(stored)) != stored or name in provenance.opened:
            spares[name] = spare_of(data)
    return spares


def unset_variables(run: Run) -> list[str]:
    """The variables that the variants' `env` refers to, and that this shell has not set."""
    names = {reference_in(value) for variant in run.plan.variants for value in variant.env.values()}
    return sorted(names - {""} - os.environ.keys())


def _restated(plan: Study, sources: Path) -> Study:
    """The old run's plan, updated to this release's rules and edge cases."""
    problem_of = cache(partial(problems.restated, sources=sources.resolve()))
    cases = tuple(replace(case, problem=problem_of(case.problem)) for case in plan.cases)
    return replace(plan, cases=cases, rules=CURRENT)


def reproduce(run: Run, out: Path, spares: Mapping[str, Spare]) -> Job:
    """Measure an audited run again. If nothing has changed, the new run is named `<run>-2`, etc."""
    identity = run.provenance.identity
    files = {name: (run.folder.path / SOURCES / name).read_bytes() for name in identity.sources}
    libraries = (n for n in identity.versions if n != "python" and not n.startswith("compiler"))
    # Run outside any git repository, so that the new run records no unrelated commit.
    with tempfile.TemporaryDirectory(prefix="kernelstudy-") as scratch:
        write_tree(Path(scratch), files, spares)
        origin = Path(scratch, STUDY_FILE)
        study, secrets = set_apart(_restated(run.plan, Path(scratch)))
        snapshot = Snapshot(
            study,
            files,
            frozenset(libraries),
            origin,
            spares=spares,
            secrets=secrets,
            is_planned=True,
        )
        return run_snapshot(snapshot, out, again=True)
