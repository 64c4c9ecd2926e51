"""Write a run's report."""

import csv
import io
from pathlib import Path

from kernelstudy.audit.auditing import Audited
from kernelstudy.evidence.files import write_bytes
from kernelstudy.study.model import shape_text

COLUMNS = (
    "case,op,shape,dtype,boundary,threads,numerator,denominator,numerator_us,denominator_us,"
    "ratio,ci_low,ci_high,round_min,round_max,wins,rounds,control_ratio,verdict,note"
)


def write_report(audited: Audited, folder: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS.split(","))
    for case, summary in zip(audited.run.plan.cases, audited.summary.cases, strict=True):
        for row in summary.comparisons:
            sides = row.numerator, row.denominator
            writer.writerow(
                [
                    *(case.id, case.op, shape_text(case.shape), case.dtype, case.boundary),
                    *(case.threads, *sides, *map(summary.times_us.get, sides)),
                    *(row.ratio, row.ci_low, row.ci_high, row.round_min, row.round_max, row.wins),
                    *(len(row.round_ratios), summary.control_ratio, row.verdict, row.note),
                ]
            )
    if not (folder / ".gitignore").exists() and not (folder / "summary.csv").exists():
        write_bytes(folder / ".gitignore", b"*\n")
    write_bytes(folder / "summary.csv", text.getvalue().encode())
