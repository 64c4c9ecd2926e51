"""The report's section "Exact figures": every ratio, with the means, memory and TFLOP/s."""

from collections.abc import Mapping, Sequence

from kernelstudy.report.document import Block, Column, Table, names, numbers, table
from kernelstudy.report.results import CaseComparison, Results, gb_per_s
from kernelstudy.report.tables import headline
from kernelstudy.report.wording import (
    error_text,
    interval_text,
    range_text,
    ratio_text,
    significant,
)

_COLUMNS = [
    *names("case", "A/B"),
    *numbers("ratio", "95% interval"),
    Column("verdict", "verdict"),
    *numbers(
        "A (µs)", "B (µs)", "A error", "B error", "range of rounds", "wins", "A (GB/s)", "twin"
    ),
]
_NOTE = (
    "A/B is A's time over B's, from paired samples, so it need not equal the ratio of the two "
    "median times. Wins are rounds below 1. GB/s counts the bytes that the operator must move. "
    "The twin is one variant timed against itself. An error is the RMS of a side's error over the "
    "RMS of the exact result, for its worst tensor."
)


def exact_tables(results: Results) -> list[Block]:
    fields = [
        field for field in ("operator", "dtype", "pass", "threads") if field in results.varying
    ]
    shown = [row for row in results.rows if row.comparison.verdict != "skipped"]
    skipped = len(results.rows) - len(shown)
    note = "A/B is A's median time over B's." if results.plan.timed_by else _NOTE
    if skipped:
        note += f" Skipped comparisons ({skipped}) are only in summary.csv."
    peers = headline.against_baselines(results, headline.FASTEST)
    unasked = [
        row
        for standing in peers
        for row in standing.rows
        if standing.subject != headline.BEST
        and (standing.subject, row.comparison.denominator) not in results.plan.compare
    ]
    return [
        *headline.asked_table(results),
        *(made for field in ("boundary", *fields) for made in headline.means_table(results, field)),
        *([compact_table(results)] if peers else []),
        *rows_table(results, "Every comparison", shown, note),
        *rows_table(results, "Fastest baselines that the study leaves out", unasked),
        *_memory_table(results),
        *_arithmetic_table(results),
    ]


def _memory_table(results: Results) -> list[Table]:
    note = (
        "The most memory that one call allocates, including its outputs. A backward pass "
        "includes its forward pass. It is blank where no library counts it."
    )
    found = {case.id: summary.peak_mb for case, summary in results.cases}
    return _by_variant(results, "Peak memory (MiB)", found, note)


def _arithmetic_table(results: Results) -> list[Table]:
    found = {
        case.id: results.tflop_per_s(case, summary)
        for case, summary in results.cases
        if case.problem.flops
    }
    return _by_variant(results, "TFLOP/s", found, "From the operator's own count of operations.")


def _by_variant(
    results: Results, title: str, by_case: Mapping[str, Mapping[str, float]], note: str
) -> list[Table]:
    variants = [variant.name for variant in results.plan.variants]
    rows = [
        [results.label(case), *(significant(by_case[case.id].get(name)) for name in variants)]
        for case in results.plan.cases
        if by_case.get(case.id)
    ]
    return table(title, [*names("case"), *numbers(*variants)], rows, note)


def rows_table(
    results: Results, title: str, rows: Sequence[CaseComparison], note: str = ""
) -> list[Table]:
    return table(title, _COLUMNS, [_cells(results, row) for row in rows], note)


def _cells(results: Results, row: CaseComparison) -> list[str]:
    comparison, control = row.comparison, row.summary.control_ratio
    sides = comparison.numerator, comparison.denominator
    times_us, errors = (
        list(map(row.summary.times_us.get, sides)),
        map(row.summary.errors.get, sides),
    )
    return [
        *(results.label(row.case), row.pair, ratio_text(comparison), interval_text(comparison)),
        *(comparison.verdict, *map(significant, times_us), *map(error_text, errors)),
        range_text(comparison),
        "" if comparison.wins is None else f"{comparison.wins}/{len(comparison.round_ratios)}",
        significant(gb_per_s(row.case, times_us[0])),
        "" if control is None else f"{control:.3f}",
    ]


def marked_ratio(row: CaseComparison) -> str:
    return f"{ratio_text(row.comparison)} {row.comparison.verdict}".strip()


def compact_table(results: Results) -> Table:
    """A table of each studied variant's ratio to the fastest baseline and to `copy`, by case."""
    leading = [s for s in headline.leading(results) if s.subject != headline.BEST]
    copies = [
        standing
        for standing in headline.against_baselines(results, headline.COPY)
        if standing.subject != headline.BEST and leading[0].against != headline.COPY
    ]
    peers = {
        row.case.id: row.comparison.denominator
        for row in (leading[0].rows if leading[0].against == headline.FASTEST else ())
    }
    cells = [{row.case.id: marked_ratio(row) for row in s.rows} for s in leading] + [
        {row.case.id: ratio_text(row.comparison) for row in s.rows} for s in copies
    ]
    short = {headline.FASTEST: "baseline", headline.COPY: "copy"}
    titles = [f"{s.subject}/{short.get(s.against, s.against)}" for s in leading + copies]
    columns = [
        *names("case", "fastest baseline", *titles[: len(leading)]),
        *numbers(*titles[len(leading) :]),
    ]
    rows = [
        [results.label(case), peers.get(case.id, ""), *(by.get(case.id, "") for by in cells)]
        for case in results.plan.cases
    ]
    return table("Each case against its fastest baseline", columns, rows)[0]
