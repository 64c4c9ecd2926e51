"""The report's section "Losses and limits": slower cases, failures, waivers and skips."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernelstudy.model.records import Fault
from kernelstudy.report import scenarios
from kernelstudy.report.cautions import Caution
from kernelstudy.report.document import Block, Listing, Table, names, prose, table
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables import headline
from kernelstudy.report.tables.comparisons import rows_table
from kernelstudy.report.wording import clipped, counted, some_of

_LISTED, _LISTED_OF_EACH = 40, 10
_MESSAGE_CHARACTERS = 600


@dataclass(frozen=True)
class Remark:
    """A message about one variant in one case, such as a failure or the reason for a skip."""

    variant: str
    text: str
    case: str  # the case's label
    kind: Hashable = None  # remarks of one kind differ only in their figures


def remark_of(variant: str, fault: Fault, case: str) -> Remark:
    return Remark(variant, str(fault), case, (fault.message, fault.input_class, fault.tensor))


def losses_section(results: Results, cautions: Sequence[Caution]) -> list[Block]:
    lost = slower(results)
    note = "Worst first. Being slower than the copy is expected, and is not listed."
    if len(lost) > _LISTED:
        note += f" These are the worst {_LISTED} of {len(lost)}; Exact figures has them all."
    reproductions = scenarios.reproductions(results.pilots.values())
    return [
        *_remarks_table(results, "Failures", "cause", failures(results)),
        *(block for heading, code in reproductions for block in (heading, Listing(code))),
        *rows_table(results, "Slower cases", worst_of_each(lost, _LISTED), note),
        *_cautions_table(cautions),
        *_remarks_table(results, "Waivers", "scenario, and reason", _waivers(results)),
        *_remarks_table(
            results, "Problems in variants that were still timed", "finding", findings(results)
        ),
        *_remarks_table(results, "Skipped", "reason", skips(results)),
    ]


def _cautions_table(cautions: Sequence[Caution]) -> list[Table]:
    rows = []
    for caution in cautions:
        rows += [[caution.topic, *figure] for figure in caution.figures[:_LISTED_OF_EACH]]
        if rest := caution.figures[_LISTED_OF_EACH:]:
            rows.append([caution.topic, f"and {len(rest)} more", ""])
    # `audit --report` does not compare a table that has a prose column and no number column. This
    # table has that form, so that older reports still pass if a later release raises other
    # cautions.
    columns = [*names("caution", "where"), *prose("measured")]
    return table("The figures behind the cautions", columns, rows)


def slower(results: Results) -> list[CaseComparison]:
    """The comparisons that a studied variant lost, worst first.

    They include losses to a case's fastest baseline, even if the study's `compare` omits that one.
    """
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
    """Pick `count` losses: the worst of each A/B, then the second worst of each, and so on.

    That way, an A/B with many losses cannot crowd out one with few.
    """
    places = grouped(range(len(lost)), lambda place: lost[place].pair).values()
    turns = sorted((turn, place) for own in places for turn, place in enumerate(own))
    return [lost[place] for place in sorted(place for _, place in turns[:count])]


def failures(results: Results) -> list[Remark]:
    return [
        remark_of(results.plan.described(name), fault, results.label(history.case))
        for history in results.histories
        for name, fault in history.faults().items()
    ]


def skips(results: Results) -> list[Remark]:
    if results.imported:
        rows = (row for row in results.rows if row.comparison.verdict == "skipped")
        return [Remark(row.pair, row.comparison.note, results.label(row.case)) for row in rows]
    return [
        Remark(outcome.variant, outcome.skipped, label)
        for label, pilot in results.pilots.items()
        for outcome in pilot.outcomes
        if outcome.skipped
    ]


def findings(results: Results) -> list[Remark]:
    return [
        remark_of(outcome.variant, finding, label)
        for label, pilot in results.pilots.items()
        for outcome in pilot.outcomes
        for finding in outcome.findings
    ]


def _waivers(results: Results) -> Iterator[Remark]:
    for variant in results.plan.variants:
        for scenario, reason in variant.waive.items():
            for case in results.plan.cases:
                yield Remark(variant.name, f"{scenario}: {reason}", results.label(case))


def gathered(
    remarks: Iterable[Remark], total: int, limit: int = _LISTED_OF_EACH
) -> Iterator[tuple[str, str, str]]:
    """Merge like remarks across cases, and yield (variant, its cases as text, message).

    Each variant gets at most `limit` kinds of remark. `total` is the number of cases in the run.
    """
    for variant, own in grouped(remarks, lambda remark: remark.variant).items():
        kinds = list(grouped(own, lambda remark: remark.kind or remark.text).values())
        for first, *others in kinds[:limit]:
            same = [first.case, *(other.case for other in others if other.text == first.text)]
            cases = some_of(same, total)
            if alike := [other.case for other in others if other.text != first.text]:
                cases += f"; likewise {some_of(alike, 0)}"
            yield variant, cases, clipped(first.text, _MESSAGE_CHARACTERS)
        if rest := kinds[limit:]:
            cases = some_of(list(dict.fromkeys(r.case for kind in rest for r in kind)), total)
            yield variant, cases, f"and {counted(len(rest), 'other message')}"


def _remarks_table(
    results: Results, title: str, column: str, remarks: Iterable[Remark]
) -> list[Table]:
    columns = [*names("variant"), *prose("cases", column)]
    return table(title, columns, gathered(remarks, len(results.cases)))
