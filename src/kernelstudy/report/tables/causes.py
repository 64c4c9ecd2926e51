"""The tables that say why one variant is faster than another, and the measurements behind that."""

from kernelstudy.method.causes import copies_us
from kernelstudy.model.records import Ceilings, Outcome
from kernelstudy.model.study import Case
from kernelstudy.report.document import Table, names, numbers, prose, table
from kernelstudy.report.results import CaseComparison, Results, gb_per_s
from kernelstudy.report.tables.gpu_kernels import kernels_table, shares_text
from kernelstudy.report.wording import significant

_FIGURES = (
    *("time (us)", "host (us)", "GPU idle", "waits", "allocating (us)", "fresh pages (KiB)"),
    *("copies (us)", "peak (MiB)", "GB/s", "TFLOP/s", "of the roofline"),
)
_NOTE = (
    "The time and the rates are those of the rounds, and the rest is from untimed calls. The "
    "operators and copies are torch's, under a profiler that lengthens short ones."
)


def explained(results: Results) -> list[CaseComparison]:
    return [row for row in results.rows if row.comparison.why]


def causes_table(results: Results) -> list[Table]:
    rows = [
        [results.label(row.case), row.pair, row.comparison.verdict, row.comparison.why]
        for row in explained(results)
    ]
    return table("The largest difference", [*names("case", "A/B", "verdict"), *prose("why")], rows)


def differences(results: Results, with_rates: bool = True) -> list[Table]:
    """Tables of what one call of each variant does: its operators, waits, copies and memory."""
    times_us = {case.id: summary.times_us for case, summary in results.cases}
    rows = [
        [
            *(results.label(history.case), outcome.variant, significant(time_us)),
            *_costs(outcome, history.case, time_us),
            *(_rates(history.case, time_us, history.pilot.ceilings) if with_rates else [""] * 3),
            shares_text(found.operators),
        ]
        for history in results.histories
        for outcome in history.pilot.outcomes
        if (found := outcome.breakdown)
        and (found.operators or found.fresh_bytes or outcome.kernels)
        if outcome.variant not in results.copies(history.case)
        if (time_us := times_us[history.case.id].get(outcome.variant))
    ]
    columns = [*names("case", "variant"), *numbers(*_FIGURES), *prose("operators")]
    return [*table("One call", columns, rows, _NOTE), *kernels_table(results)]


def _costs(outcome: Outcome, case: Case, time_us: float) -> list[str]:
    found, busy_us = outcome.breakdown, sum(kernel.time_us for kernel in outcome.kernels)
    assert found
    return [
        significant(found.host_us if found.host_us and case.boundary == "e2e" else None),
        f"{max(0, 1 - busy_us / time_us):.0%}" if busy_us else "",
        str(found.waits or ""),
        significant(found.allocating_us or None),
        str(found.fresh_bytes >> 10 or ""),
        significant(found.copies_us or copies_us(outcome.kernels) or None),
        significant(outcome.peak_bytes / 2**20 if outcome.peak_bytes else None),
    ]


def _rates(case: Case, time_us: float, ceilings: Ceilings | None) -> list[str]:
    """The cells for GB/s, TFLOP/s, and max(GB/s / peak GB/s, TFLOP/s / peak TFLOP/s)."""
    moved, computed = gb_per_s(case, time_us) or 0, case.problem.flops / time_us / 1e6
    share = ceilings and max(moved / ceilings.gb_per_s, computed / ceilings.tflop_per_s)
    rates = (significant(rate or None) for rate in (moved, computed))
    return [*rates, f"{share:.0%}" if share else ""]
