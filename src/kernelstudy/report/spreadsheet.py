"""summary.csv: one row for each case and comparison, at full precision."""

import csv
import io
import re

from kernelstudy.report.document import one_line
from kernelstudy.report.results import Results, case_fields

COLUMNS = (
    "case,op,shape,dtype,boundary,threads,numerator,denominator,numerator_us,denominator_us,"
    "ratio,ci_low,ci_high,round_min,round_max,wins,rounds,control_ratio,verdict,note"
)
# Some spreadsheets split cells at semicolons, whatever the file's name says.
_FORMULA = re.compile(r'(^|;)(?="*[=+@-])')


def summary_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS.split(","))
    for row in results.rows:
        found = row.comparison
        sides = found.numerator, found.denominator
        writer.writerow(
            [
                *map(_as_text, (row.case.id, *case_fields(row.case).values(), *sides)),
                *map(row.summary.times_us.get, sides),
                *(found.ratio, found.ci_low, found.ci_high, found.round_min, found.round_max),
                *(found.wins, len(found.round_ratios), row.summary.control_ratio, found.verdict),
                _as_text(found.note),
            ]
        )
    return text.getvalue()


def _as_text(text: str) -> str:
    return _FORMULA.sub(r"\1'", one_line(text))
