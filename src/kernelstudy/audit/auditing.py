"""Audit a run folder."""

import os
from pathlib import Path
from typing import Literal

from kernelstudy.audit import derived, integrity
from kernelstudy.audit.imported import audit_imported
from kernelstudy.audit.outputs import check_outputs
from kernelstudy.audit.records import check_records
from kernelstudy.audit.result import Audit, Audited
from kernelstudy.audit.selection import check_selection
from kernelstudy.base.errors import InputError
from kernelstudy.base.files import FORMAT
from kernelstudy.devices.allocator import reusing_pages
from kernelstudy.store.folder import PROVENANCE, RAW, SOURCES, SUMMARY, RunFolder
from kernelstudy.store.run import Run, read_run, summarize


def audit_run(path: Path, outputs: bool = True) -> Audited:
    """Check a run's hashes, records and statistics. Raise `EvidenceError` at the first fault.

    With `outputs`, also check the variants' stored outputs again, which takes most of the time.
    """
    if not any((path / name).exists() for name in (PROVENANCE, SUMMARY, RAW, SOURCES)):
        example = next((f", such as {run}" for run in _runs_meant_by(path)), "")
        raise InputError(f"{path}: is not a run. Name a folder provenance/<study>/<run>{example}.")
    folder = RunFolder(path)
    if folder.provenance().origin == "imported":
        return audit_imported(folder)
    provenance = integrity.check_provenance(folder)
    files = integrity.check_files(folder, provenance)
    integrity.check_record_names(provenance)
    run = read_run(folder)
    samples = check_records(run)
    selected = check_selection(run)
    derived.check_samples(run, samples)
    derived.check_summary(run, summary := summarize(run))
    checked = (
        f"{files} files match their hashes, and the sources are the frozen ones",
        f"{samples} samples are there once, in the seed's order, with the planned inputs, "
        "switches and threads",
        *selected,
        "samples.csv and every statistic follow from the raw records",
    )
    with reusing_pages():
        depth, of_outputs = _outputs(run) if outputs else ("samples", ())
    failures = tuple(
        f"{history.case.id}: {name}: {fault}"
        for history in run.histories()
        for name, fault in history.faults().items()
    )
    checked += of_outputs
    return Audited(
        run, summary, Audit(FORMAT, provenance.run, provenance.digest, depth, checked, failures)
    )


def _outputs(run: Run) -> tuple[Literal["full", "rows", "samples"], tuple[str, ...]]:
    """Check the stored outputs. Return `Audit.depth`, and sentences on what was checked."""
    if run.provenance.origin == "live" and not run.provenance.holds_values:
        return "samples", ("no output is checked again, since the run was saved without values",)
    outputs = check_outputs(run)
    checked: tuple[str, ...] = (
        f"{outputs.excerpts} distinct excerpts of outputs pass the oracle again",
        f"{outputs.whole} of {outputs.whole + outputs.absent} distinct whole outputs are in this "
        "copy, and pass the oracle again",
    )
    if outputs.too_costly:
        checked += (
            f"in {outputs.too_costly} of {len(run.plan.cases)} cases the stored limits are used "
            "as they are, since a CPU would need minutes to compute the exact values again",
        )
    if accepted := sum(case.problem.accepts for case in run.plan.cases):
        checked += (
            f"in {accepted} of {len(run.plan.cases)} cases no output is judged again, since that "
            "would run the operator's accept(...)",
        )
    return "rows" if outputs.absent else "full", checked


def _runs_meant_by(path: Path) -> list[Path]:
    """The runs to suggest if `path` is not a run: those below it, or the run it reports on."""
    reported = path.parent.parent.parent / "provenance" / path.parent.name / path.name
    folders = [*sorted(path.glob("*")), *sorted(path.glob("*/*")), reported]
    return [folder for folder in folders if os.path.isfile(folder / PROVENANCE)]
