"""One row for each case and comparison, at full precision: summary.csv, and the API's rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields

from kernelstudy.method.ratios import Verdict
from kernelstudy.method.summary import Summary
from kernelstudy.model.study import Study, shape_text
from kernelstudy.report.document import one_line
from kernelstudy.report.results import Results

# Matches where a spreadsheet would start a formula: at the start of a cell, or after a semicolon,
# since some split cells there too.
_FORMULA = re.compile(r'(^|;)(?="*[=+@-])')


@dataclass(frozen=True)
class Row:
    """One comparison in one case, in the columns of summary.csv."""

    case: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    boundary: str
    threads: int
    numerator: str
    denominator: str | None
    numerator_us: float | None
    denominator_us: float | None
    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    round_min: float | None
    round_max: float | None
    wins: int | None
    rounds: int
    control_ratio: float | None
    verdict: Verdict
    note: str
    numerator_mean_us: float | None = None
    denominator_mean_us: float | None = None
    numerator_first_call_us: float | None = None
    denominator_first_call_us: float | None = None
    pass_: str = "forward"  # the column `pass`
    numerator_peak_mb: float | None = None
    denominator_peak_mb: float | None = None
    numerator_error: float | None = None
    denominator_error: float | None = None
    why: str = ""


def summary_rows(plan: Study, summary: Summary) -> Iterator[Row]:
    for case, found in zip(plan.cases, summary.cases, strict=True):
        for row in found.comparisons:
            yield Row(
                case=case.id,
                op=case.op,
                shape=case.shape,
                dtype=case.dtype,
                boundary=case.boundary,
                threads=case.threads,
                numerator=row.numerator,
                denominator=row.denominator or None,
                numerator_us=found.times_us.get(row.numerator),
                denominator_us=found.times_us.get(row.denominator),
                ratio=row.ratio,
                ci_low=row.ci_low,
                ci_high=row.ci_high,
                round_min=row.round_min,
                round_max=row.round_max,
                wins=row.wins,
                rounds=row.rounds,
                control_ratio=found.control_ratio,
                verdict=row.verdict,
                note=row.note,
                numerator_mean_us=found.mean_us.get(row.numerator),
                denominator_mean_us=found.mean_us.get(row.denominator),
                numerator_first_call_us=found.first_call_us.get(row.numerator),
                denominator_first_call_us=found.first_call_us.get(row.denominator),
                pass_=case.problem.pass_ if case.op else "",
                numerator_peak_mb=found.peak_mb.get(row.numerator),
                denominator_peak_mb=found.peak_mb.get(row.denominator),
                numerator_error=found.errors.get(row.numerator),
                denominator_error=found.errors.get(row.denominator),
                why=row.why,
            )


def summary_csv(results: Results) -> str:
    text = io.StringIO()
    columns = [column.name for column in fields(Row)]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writerow({column: column.removesuffix("_") for column in columns})
    for row in summary_rows(results.plan, results.summary):
        cells = vars(row) | {"shape": shape_text(row.shape), "threads": row.threads or None}
        writer.writerow({column: cell(value) for column, value in cells.items()})
    return text.getvalue()


def cell(value: object) -> object:
    return _FORMULA.sub(r"\1'", one_line(value)) if isinstance(value, str) else value
