"""Write a call of `bench` as a run, by default without any of the caller's values."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.credentials import HIDDEN
from kernelstudy.base.files import write_bytes, write_json
from kernelstudy.model.records import CaseRecord, Fault, Outcome, Record
from kernelstudy.report.render import write_report
from kernelstudy.store.folder import (
    IGNORE,
    IGNORE_ALL,
    PROVENANCE,
    SOURCES,
    RunFolder,
    record_name,
)
from kernelstudy.store.run import Run
from kernelstudy.store.seal import seal


def save_run(run: Run, sources: Mapping[str, bytes], folder: Path, values: bool) -> Path:
    place = Path(run.plan.name, run.provenance.run)
    path = Path(folder, "provenance", place).absolute()
    write_bytes(path / IGNORE, IGNORE_ALL)
    write_json(path / PROVENANCE, replace(run.provenance, holds_values=values))
    for name, data in sources.items():
        write_bytes(path / SOURCES / name, data)
    for record in (record for shard in run.records for record in shard):
        kept = record if values else _without_values(record)
        write_json(path / record_name(record.phase, record.shard, record.round), kept)
    seal(RunFolder(path))
    write_report(audit_run(path), Path(folder, "reports", place))
    return path


def _without_values(record: Record) -> Record:
    """Remove the caller's values and their hashes: a small tensor can be guessed from its hash."""
    return replace(record, arrays={}, cases=list(map(_case, record.cases)))


def _case(case: CaseRecord) -> CaseRecord:
    outcomes = list(map(_outcome, case.outcomes))
    return replace(case, outcomes=outcomes, inputs=[], kept_inputs=[], limits=None, leeway={})


def _outcome(outcome: Outcome) -> Outcome:
    return replace(
        outcome,
        output="",
        kept=[],
        skipped=outcome.skipped and "raised NotImplementedError",
        fault=outcome.fault and _fault(outcome.fault),
        findings=list(map(_fault, outcome.findings)),
    )


def _fault(fault: Fault) -> Fault:
    """Hide the values in a fault, and an exception's message, which may quote any argument."""
    message = fault.message.partition(": ")[0] if fault.cause == "error" else fault.message
    fault = replace(fault, message=message, reproduction="")
    if not fault.got:
        return fault
    return replace(fault, got=HIDDEN, exact=HIDDEN, bound="", tolerance=None)
