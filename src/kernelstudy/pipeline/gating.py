"""Hold a finished run against the gate, and sum it up for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError, MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.method.gate import LEVEL, Finding, can_fail, judge, planned_rounds
from kernelstudy.method.summary import Summary
from kernelstudy.model.study import Study
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.notices import notices
from kernelstudy.pipeline.study import require_no_failure, shown
from kernelstudy.report.headline import warnings
from kernelstudy.report.markdown import escape
from kernelstudy.report.results import Results
from kernelstudy.report.wording import counted, rounds_text

GATE_FILE = "gate.md"
_ROWS = 10


def hold_gate(job: Job, summary: Summary, failed: set[str], also_to: Path | None) -> None:
    findings = judge(job.study, summary)
    digest = job.run.provenance().digest
    text = gate_summary(job.study, summary, findings, failed, digest, notices(job))
    _conclude(findings, failed, text, job.report, also_to)


def hold_imported_gate(audited: Audited, report: Path, also_to: Path | None) -> None:
    """Nobody planned its rounds, so they may be too few for the gate ever to fail."""
    plan, summary = audited.run.plan, audited.summary
    findings = judge(plan, summary)
    for finding in findings:
        if not can_fail(row := finding.comparison, len(findings)):
            raise InputError(
                f"--fail-on: with {counted(row.rounds, 'round')}, {row.numerator}/"
                f"{row.denominator} in the case {finding.case} could never fail a gate of "
                f"{counted(len(findings), 'comparison')}. Time it again, with "
                f"{planned_rounds(len(findings))} rounds or more."
            )
    notes = list(map(escape, warnings(Results(audited.run, summary))))
    text = gate_summary(plan, summary, findings, set(), audited.audit.digest, notes)
    _conclude(findings, set(), text, report, also_to)


def _conclude(
    findings: Sequence[Finding], failed: set[str], text: str, report: Path, also_to: Path | None
) -> None:
    write_bytes(report / GATE_FILE, text.encode())
    if also_to:
        also_to.parent.mkdir(parents=True, exist_ok=True)
        with also_to.open("a", encoding="utf-8") as stream:
            stream.write(text)
    print(f"Gate:   {shown(report / GATE_FILE)}", flush=True)
    require_no_failure(failed)
    if not findings:
        raise MissingError(
            "the gate has nothing to judge: every comparison was skipped. The report says why."
        )
    outcome = _outcome(findings, failed)
    if any(finding.regression or finding.comparison.on_repeats for finding in findings):
        raise EvidenceError(f"the gate {outcome}.")
    print(f"The gate {outcome}.")


def gate_summary(
    study: Study,
    summary: Summary,
    findings: Sequence[Finding],
    failed: set[str],
    digest: str,
    notes: Sequence[str] = (),
) -> str:
    verdicts = Counter(row.verdict for case in summary.cases for row in case.comparisons)
    worst = sorted(findings, key=lambda f: (not f.regression, -(f.comparison.ratio or 0)))
    lines = [f"### `{study.name}` {_outcome(findings, failed)}", ""]
    for note in notes:
        lines += [f"> {note}", ""]
    if worst:
        lines += ["| Case | Comparison | Ratio | 95% interval | Adjusted p | Verdict |"]
        lines += ["|---|---|--:|--:|--:|---|", *map(_row, worst[:_ROWS]), ""]
    if len(worst) > _ROWS:
        lines += [f"These are the worst {_ROWS} of {len(worst)}.", ""]
    shortened = ", shortened by --quick" if study.quick else ""
    rounds = f"At most {rounds_text(study)}" if study.timed_by else rounds_text(study)
    lines += [
        f"Verdicts: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}. "
        "A/B is A's time over B's. A comparison fails the gate if it is `slower` by over "
        f"{study.protocol.margin * 100:g}%, and its p is at most {float(LEVEL)} after Holm's "
        f"correction. {rounds}{shortened}; "
        f"run `{summary.run}`, digest `{digest[:16]}`.",
        "",
    ]
    return "\n".join(lines)


def _outcome(findings: Sequence[Finding], failed: set[str]) -> str:
    if failed:
        return f"fails: {', '.join(f'`{name}`' for name in sorted(failed))} was wrong, or crashed"
    if not findings:
        return "fails: every comparison was skipped"
    if slower := sum(finding.regression for finding in findings):
        return f"fails: slower in {slower} of {len(findings)} comparisons"
    if repeats := sum(finding.comparison.on_repeats for finding in findings):
        return (
            f"fails: in {repeats} of {len(findings)} comparisons, a variant is much faster on "
            "values that it has seen before, so its time cannot be judged"
        )
    return f"passes: no slowdown is shown in {len(findings)} comparisons"


def _code(name: str) -> str:
    """A table's cell. An imported name may be a shell command, with its bars and backticks."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    padded = f" {name} " if "`" in name else name
    return fence + padded.replace("|", r"\|") + fence


def _row(finding: Finding) -> str:
    row = finding.comparison
    verdict = "**slower: fails the gate**" if finding.regression else row.verdict
    return (
        f"| {_code(finding.case)} | {_code(f'{row.numerator}/{row.denominator}')} "
        f"| {row.ratio:.3f} "
        f"| {row.ci_low:.3f} to {row.ci_high:.3f} | {finding.p_value:.2g} | {verdict} |"
    )
