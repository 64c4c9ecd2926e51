"""Why one side is faster, and the measurements behind that."""

from kernelstudy.report.document import Table, names, numbers, prose, table
from kernelstudy.report.results import CaseComparison, Results
from kernelstudy.report.tables.gpu_kernels import shares_text
from kernelstudy.report.wording import significant

_NOTE = (
    "From untimed calls. The operators and copies are torch's, under a profiler that lengthens "
    "short ones. A share is of the time in those operators."
)


def explained(results: Results) -> list[CaseComparison]:
    return [row for row in results.rows if row.comparison.why]


def causes_table(results: Results) -> list[Table]:
    rows = [
        [results.label(row.case), row.pair, row.comparison.verdict, row.comparison.why]
        for row in explained(results)
    ]
    return table("The largest difference", [*names("case", "A/B", "verdict"), *prose("why")], rows)


def calls_table(results: Results) -> list[Table]:
    calls = [
        [
            *(results.label(history.case), outcome.variant, significant(found.time_us)),
            f"{found.fresh_bytes >> 10}" if found.fresh_bytes else "",
            significant(found.copies_us or None),
            shares_text(found.operators),
        ]
        for history in results.histories
        for outcome in history.pilot.outcomes
        if (found := outcome.breakdown) and (found.operators or found.fresh_bytes)
        if outcome.variant not in history.faults()
    ]
    figures = numbers("call (us)", "fresh pages (KiB)", "copies (us)")
    return table(
        "One call", [*names("case", "variant"), *figures, *prose("operators")], calls, _NOTE
    )
