"""What goes against a run's answer: its cautions, losses, failures, waivers and skips."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelstudy.model.study import Case
from kernelstudy.report import scenarios
from kernelstudy.report.cautions import cautions
from kernelstudy.report.document import Block, Bullets, Listing, Table, names, prose, table
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables import headline
from kernelstudy.report.tables.comparisons import rows_table
from kernelstudy.report.wording import clipped, some_of

_LISTED = 40
_MESSAGE_CHARACTERS = 600


@dataclass(frozen=True)
class Remark:
    """Something said of one variant in one case."""

    variant: str
    text: str
    case: Case


def against(results: Results) -> list[Block]:
    notes, lost = cautions(results), slower(results)
    cut = (
        f" These are {_LISTED} of {len(lost)}, the worst of each comparison; the rest are under "
        "Exact figures."
    )
    note = "Worst first. Being slower than the copy is expected, and is not listed."
    blocks: list[Block] = [
        *([Bullets(notes)] if notes else []),
        *_remarks_table(results, "Failures", "cause", failures(results)),
        *(block for heading, code in reproductions(results) for block in (heading, Listing(code))),
        *rows_table(
            results,
            "Slower cases",
            worst_of_each(lost, _LISTED),
            note + cut if len(lost) > _LISTED else note,
        ),
        *_remarks_table(results, "Waivers", "scenario, and reason", _waivers(results)),
        *_remarks_table(
            results, "Problems in variants that were still timed", "finding", findings(results)
        ),
        *_remarks_table(results, "Skipped", "reason", skips(results)),
    ]
    return blocks or ["Nothing: no case failed, was skipped, or was slower (except than the copy)."]


def slower(results: Results) -> list[CaseComparison]:
    """The subjects' losses, worst first, even to a fastest baseline that `compare` leaves out."""
    peers = headline.against_baselines(results, headline.FASTEST)
    rows = {(r.case.id, r.pair): r for r in results.rows + [r for s in peers for r in s.rows]}
    lost = (
        row
        for row in rows.values()
        if row.comparison.verdict == "slower"
        and row.comparison.numerator in results.subjects
        and row.comparison.denominator not in results.copies(row.case)
    )
    return sorted(lost, key=lambda row: -(row.comparison.ratio or 0))


def worst_of_each(lost: list[CaseComparison], count: int) -> list[CaseComparison]:
    """Comparisons take turns, so that one with many losses cannot crowd out another's few."""
    places = grouped(range(len(lost)), lambda place: lost[place].pair).values()
    turns = sorted((turn, place) for own in places for turn, place in enumerate(own))
    return [lost[place] for place in sorted(place for _, place in turns[:count])]


def failures(results: Results) -> list[Remark]:
    if results.imported:
        return _noted(results, "failed")
    return [
        Remark(results.plan.described(name), str(fault), history.case)
        for history in results.histories
        for name, fault in history.faults().items()
    ]


def reproductions(results: Results) -> list[tuple[str, str]]:
    return scenarios.reproductions(history.pilot for history in results.histories)


def skips(results: Results) -> list[Remark]:
    if results.imported:
        return _noted(results, "skipped")
    return [
        Remark(outcome.variant, outcome.skipped, history.case)
        for history in results.histories
        for outcome in history.pilot.outcomes
        if outcome.skipped
    ]


def findings(results: Results) -> list[Remark]:
    return [
        Remark(outcome.variant, str(finding), history.case)
        for history in results.histories
        for outcome in history.pilot.outcomes
        for finding in outcome.findings
    ]


def _noted(results: Results, verdict: str) -> list[Remark]:
    rows = (row for row in results.rows if row.comparison.verdict == verdict)
    return [Remark(row.pair, row.comparison.note, row.case) for row in rows]


def _waivers(results: Results) -> Iterator[Remark]:
    for variant in results.plan.variants:
        for input_class, reason in variant.waive.items():
            for case in results.plan.cases:
                yield Remark(variant.name, f"{input_class}: {reason}", case)


def gathered(results: Results, remarks: Iterable[Remark], limit: int) -> list[list[str]]:
    """Variant, cases and text: at most `limit` texts for each variant, then a count."""
    rows, total = [], len(results.plan.cases)
    for variant, own in grouped(remarks, lambda remark: remark.variant).items():
        groups = list(grouped(own, lambda remark: remark.text).items())
        rest = [remark for _, group in groups[limit:] for remark in group]
        others = [(f"and {len(rest)} more", rest)] if rest else []
        for text, group in groups[:limit] + others:
            labels = list(dict.fromkeys(results.label(remark.case) for remark in group))
            rows.append([variant, some_of(labels, total), clipped(text, _MESSAGE_CHARACTERS)])
    return rows


def _remarks_table(
    results: Results, title: str, column: str, remarks: Iterable[Remark]
) -> list[Table]:
    columns = [*names("variant"), *prose("cases", column)]
    return table(title, columns, gathered(results, remarks, _LISTED // 4))
