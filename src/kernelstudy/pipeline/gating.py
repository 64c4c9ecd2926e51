"""The gate, `--fail-on slower`: pass or fail a run, and summarize it for a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError, MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.method.gate import LEVEL, Finding, Gap, can_fail, gaps, judge, planned_rounds
from kernelstudy.method.summary import Summary
from kernelstudy.model.study import Study
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.rules.study import require_no_failure, shown
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.report.cautions import protocol_limits
from kernelstudy.report.formats.markdown import escape
from kernelstudy.report.formats.plain_text import print_wrapped
from kernelstudy.report.render import GATE_FILE
from kernelstudy.report.results import Results
from kernelstudy.report.wording import counted, rounds_text

_ROWS = 10


@dataclass(frozen=True)
class Gate:
    """The evidence that decides whether a run passes `--fail-on`."""

    findings: Sequence[Finding]
    gaps: Sequence[Gap]
    failed: set[str]  # variants that were wrong, or crashed

    @property
    def failure(self) -> str:
        """Why the run fails the gate, or "" if there is no failure."""
        total = len(self.findings)
        if self.failed:
            names = ", ".join(f"`{name}`" for name in sorted(self.failed))
            return f"{names} {'was' if len(self.failed) == 1 else 'were'} wrong, or crashed"
        if slower := [f.comparison.ratio or 1 for f in self.findings if f.regression]:
            count = f"{len(slower)} of {counted(total, 'comparison')}"
            return f"slower in {count}, by up to {max(slower):.2f} times"
        if self.gaps:
            planned = counted(total + len(self.gaps), "comparison")
            return f"{len(self.gaps)} of {planned} could not be judged"
        if repeats := sum(finding.comparison.on_repeats for finding in self.findings):
            return (
                f"in {repeats} of {counted(total, 'comparison')}, a variant is much faster on "
                "values that it has seen before, so its time cannot be judged"
            )
        return ""

    @property
    def outcome(self) -> str:
        if self.failure:
            return f"fails: {self.failure}"
        if not self.findings:
            return "fails: every comparison was skipped"
        return f"passes: no slowdown is shown in {counted(len(self.findings), 'comparison')}"


def hold_gate(
    job: Job, summary: Summary, failed: set[str], also_to: Path | None, doubts: Iterable[str] = ()
) -> None:
    """Write the gate's summary, and raise unless the run passes.

    `doubts` say what the checks left out. A pull request can loosen its own checks, as with a
    tolerance, so its reviewer must see them.
    """
    gate = Gate(judge(job.study, summary), gaps(job.study, summary), failed)
    notes = [*notices(job), *map(escape, doubts)]
    text = gate_summary(job.study, summary, gate, job.run.provenance().digest, notes)
    _conclude(gate, text, job.report, also_to)


def hold_imported_gate(audited: Audited, report: Path, also_to: Path | None) -> None:
    """Apply the gate to timings that were imported from another tool.

    That tool chose the number of rounds, so refuse the run if it has too few rounds to show any
    slowdown.
    """
    plan, summary = audited.run.plan, audited.summary
    findings = judge(plan, summary)
    for finding in findings:
        if not can_fail(row := finding.comparison, len(findings)):
            raise InputError(
                f"--fail-on: with {counted(row.rounds, 'round')}, {row.numerator}/"
                f"{row.denominator} in the case {finding.case} cannot show a slowdown in a gate of "
                f"{counted(len(findings), 'comparison')}. Time it again, with "
                f"{planned_rounds(len(findings))} rounds or more."
            )
    gate = Gate(findings, gaps(plan, summary, imported=True), set())
    notes = list(map(escape, protocol_limits(Results(audited.run, summary))))
    _conclude(gate, gate_summary(plan, summary, gate, audited.audit.digest, notes), report, also_to)


def _conclude(gate: Gate, text: str, report: Path, also_to: Path | None) -> None:
    write_bytes(report / GATE_FILE, text.encode())
    if also_to:
        also_to.parent.mkdir(parents=True, exist_ok=True)
        with also_to.open("a", encoding="utf-8") as stream:
            stream.write(text)
    print(f"Gate:   {shown(report / GATE_FILE)}", flush=True)
    require_no_failure(gate.failed)
    for gap in gate.gaps[:_ROWS]:
        row = gap.comparison
        print_wrapped(f"not judged: {row.numerator}/{row.denominator} in {gap.case}: {row.note}")
    if gate.failure:
        raise EvidenceError(f"the gate {gate.outcome}.")
    if not gate.findings:
        raise MissingError(
            "the gate has nothing to judge: every comparison was skipped. The report says why."
        )
    print(f"The gate {gate.outcome}.")


def gate_summary(
    study: Study, summary: Summary, gate: Gate, digest: str, notes: Sequence[str] = ()
) -> str:
    verdicts = Counter(row.verdict for case in summary.cases for row in case.comparisons)
    worst = sorted(gate.findings, key=lambda f: (not f.regression, -(f.comparison.ratio or 0)))
    lines = [f"### `{study.name}` {gate.outcome}", ""]
    for note in notes:
        lines += [f"> {note}", ""]
    failed = [
        Gap(case.case, row)
        for case in summary.cases
        for row in case.comparisons
        if row.verdict == "failed" and gate.failed
    ]
    if unjudged := [*failed, *gate.gaps]:
        lines += [*map(_gap_line, unjudged[:_ROWS]), ""]
    if len(unjudged) > _ROWS:
        lines += [f"These are the first {_ROWS} of {len(unjudged)}.", ""]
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


def _code(name: str) -> str:
    """Format a name as Markdown code. A name from another tool's file may hold backticks."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    padded = f" {name} " if "`" in name else name
    return fence + padded + fence


def _row(finding: Finding) -> str:
    row = finding.comparison
    verdict = "**slower: fails the gate**" if finding.regression else row.verdict
    why = f" ({escape(row.why)})" if row.why else ""
    names = finding.case, f"{row.numerator}/{row.denominator}"
    case, pair = (_code(name).replace("|", r"\|") for name in names)
    return (
        f"| {case} | {pair} | {row.ratio:.3f} "
        f"| {row.ci_low:.3f} to {row.ci_high:.3f} | {finding.p_value:.2g} | {verdict}{why} |"
    )


def _gap_line(gap: Gap) -> str:
    row = gap.comparison
    pair = _code(f"{row.numerator}/{row.denominator}")
    return f"- **{row.verdict.capitalize()}:** {pair} in {_code(gap.case)}. {escape(row.note)}"
