"""The result of `bench` in a few lines: its answer, a table, and what bears on that answer."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelstudy.model.study import Protocol
from kernelstudy.report import cautions
from kernelstudy.report.document import Table, names, numbers, table
from kernelstudy.report.formats.page import escape, table_html
from kernelstudy.report.formats.plain_text import encodable, table_lines, wrapped
from kernelstudy.report.plots.charts import Chart, trade_offs
from kernelstudy.report.plots.size_charts import named_curve
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables import headline, losses
from kernelstudy.report.tables.causes import explained
from kernelstudy.report.wording import (
    error_text,
    interval_text,
    quoted,
    ratio_text,
    significant,
    verdict_counts,
)

_UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1.0}


@dataclass(frozen=True)
class Shown:
    results: Results
    against: Sequence[str]  # for each case, the variant that stood in for a reference, if any
    interrupted: bool


def text(shown: Shown) -> str:
    found = _table(shown)
    notes = (line for note in notes_of(shown) for line in wrapped(note))
    return "\n".join([*wrapped(found.title), *map(encodable, table_lines(found)), *notes])


def html(shown: Shown) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in notes_of(shown))
    return "\n".join([table_html(_table(shown)), f"<ul>{notes}</ul>", *_images(shown.results)])


def _images(results: Results) -> list[str]:
    """The plots as <img> tags, since a notebook strips the styles of an inline SVG."""
    charts: list[Chart] = [*named_curve(results), *trade_offs(results)]
    if not charts:
        return []
    from kernelstudy.report.plots.drawing import draw

    svgs = ((chart.plot, draw(chart)[f"{chart.plot.name}.svg"]) for chart in charts)
    return [
        f'<img alt="{escape(plot.caption)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
        for plot, svg in svgs
    ]


def _table(shown: Shown) -> Table:
    results = shown.results
    times_us = [time_us for _, summary in results.cases for time_us in summary.times_us.values()]
    unit = _unit(min(times_us, default=0))
    rows = [_cells(row, _UNITS_US[unit]) for row in results.rows]
    is_alone = len(results.plan.variants) == 1
    sides = ["time", ""] if is_alone else ["A", "B"]
    columns = [
        *names("case", "variant" if is_alone else "A/B"),
        *numbers(*(f"{side} ({unit})" for side in sides), "time ratio"),
        *names("95% interval", "verdict"),
        *numbers(*(["error", ""] if is_alone else ["A error", "B error"])),
        *numbers(*(["peak (MiB)", ""] if is_alone else ["A MiB", "B MiB"])),
    ]
    return table(_sentence(shown), columns, rows)[0]


def _unit(time_us: float) -> str:
    return next((unit for unit, size_us in _UNITS_US.items() if time_us >= size_us), "us")


def _cells(row: CaseComparison, unit_us: float) -> list[str]:
    comparison, summary = row.comparison, row.summary
    sides = comparison.numerator, comparison.denominator
    times_us = map(summary.times_us.get, sides)
    return [
        *(row.case.problem.name, row.pair),
        *(significant(time_us and time_us / unit_us) for time_us in times_us),
        *(ratio_text(comparison), interval_text(comparison), comparison.verdict),
        *(error_text(summary.errors.get(side)) for side in sides),
        *(significant(summary.peak_mb.get(side)) for side in sides),
    ]


def _sentence(shown: Shown) -> str:
    results = shown.results
    by_rival = grouped(results.rows, lambda row: row.comparison.denominator).values()
    claims = "; ".join(dict.fromkeys(_claim(results, rows) for rows in by_rival))
    machine = headline.machine_text(results.run.provenance.identity.machine)
    checked = ""
    if not results.plan.checked:
        checked = "; outputs were not checked"
    elif against := list(dict.fromkeys(filter(None, shown.against))):
        checked = f"; outputs were checked against those of {quoted(against)}"
    return f"{'Interrupted: so far, ' if shown.interrupted else ''}{claims} ({machine}{checked})."


def _claim(results: Results, rows: Sequence[CaseComparison]) -> str:
    row, faults = rows[0].comparison, results.histories[0].faults()
    own, rival = f"'{row.numerator}'", f"'{row.denominator}'"
    if len(rows) > 1:
        verdicts = verdict_counts(each.comparison.verdict for each in rows)
        against = f" against {rival}" if row.denominator else ""
        return f"{own}{against} in {len(rows)} cases: {verdicts}"
    match row.verdict:
        case "timed":
            time_us = rows[0].summary.times_us[row.numerator]
            return (
                f"{own} takes {significant(time_us / _UNITS_US[_unit(time_us)])} {_unit(time_us)}"
            )
        case "faster" | "slower":
            assert row.ratio
            factor = significant(max(row.ratio, 1 / row.ratio))
            return f"{own} is {factor} times {row.verdict} than {rival}"
        case "same":
            return f"{own} is as fast as {rival}, to within {results.plan.protocol.margin:.0%}"
        case "inconclusive":
            return f"{own} is not shown to be faster or slower than {rival}"
        case "failed":
            return f"{own if row.numerator in faults else rival} failed"
    return f"{own} has no verdict{f' against {rival}' if row.denominator else ''}"


def notes_of(shown: Shown) -> list[str]:
    results = shown.results
    remarks = {
        "failed": losses.failures(results),
        "finding": losses.findings(results),
        "skipped": losses.skips(results),
    }
    return [
        *(
            ": ".join(filter(None, [kind, remark.case.problem.name, remark.variant, remark.text]))
            for kind, found in remarks.items()
            for remark in found
        ),
        *(
            ": ".join(filter(None, ["why", row.case.problem.name, row.comparison.why]))
            for row in explained(results)
        ),
        *(f"note: {note}" for note in _cautions(shown)),
    ]


def _cautions(shown: Shown) -> list[str]:
    """The notes under the table. There are none if every comparison failed or was skipped."""
    results = shown.results
    verdicts = {row.comparison.verdict for row in results.rows}
    if verdicts <= {"failed", "skipped"}:
        return []
    pilots = (replace(h.pilot, cannot_tell=h.pilot.cannot_tell[:1]) for h in results.histories)
    doubts = (text for pilot in pilots for text in cautions.doubts_of(pilot))
    found = [f"{doubt}." for doubt in dict.fromkeys(doubts)]
    margin = results.plan.protocol.margin
    if margin > Protocol.margin and verdicts & {"same", "inconclusive"}:
        found.append(
            f"The variants hold arrays that bench cannot move in memory, and their place can "
            f"change a time by percents. So a verdict needs {margin:.0%}. Pass them as arguments "
            "to find less."
        )
    elif "inconclusive" in verdicts and not shown.interrupted:
        undone = [r.comparison.note for r in results.rows if r.comparison.verdict == "inconclusive"]
        found += [
            *filter(None, undone if results.plan.checked else ()),
            *cautions.reasons_for_no_verdict(results),
        ][:1]
    return found
