"""The result of `bench` in a few lines: its answer, a table, and any cautions."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelstudy.model.study import Protocol
from kernelstudy.report import cautions
from kernelstudy.report.answer import verdict_sentence
from kernelstudy.report.command_output import remark_lines
from kernelstudy.report.document import Claim, Table, names, numbers, table
from kernelstudy.report.formats.page import claim_html, escape, table_html
from kernelstudy.report.formats.plain_text import table_lines, wrapped
from kernelstudy.report.plots.charts import Chart, trade_offs
from kernelstudy.report.plots.size_charts import named_curve
from kernelstudy.report.results import CaseComparison, Results
from kernelstudy.report.tables import headline
from kernelstudy.report.wording import (
    error_text,
    interval_text,
    quoted,
    ratio_text,
    significant,
)

_UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1.0}


@dataclass(frozen=True)
class Shown:
    results: Results
    against: Sequence[str]  # for each case, the variant whose outputs were the reference, or ""
    interrupted: bool


def text(shown: Shown) -> str:
    answer = (line for sentence in _sentences(shown) for line in wrapped(sentence))
    notes = (line for note in _notes(shown) for line in wrapped(note))
    return "\n".join([*answer, *table_lines(_table(shown.results)), *notes])


def html(shown: Shown) -> str:
    answer = (claim_html(Claim(sentence)) for sentence in _sentences(shown))
    notes = "".join(f"<li>{escape(note)}</li>" for note in _notes(shown))
    table = table_html(_table(shown.results))
    return "\n".join([*answer, table, f"<ul>{notes}</ul>", *_images(shown.results)])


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


def _table(results: Results) -> Table:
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
    return table("", columns, rows)[0]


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


def _sentences(shown: Shown) -> list[str]:
    """A sentence for each comparison. The first also says where it was measured."""
    results = shown.results
    standings = headline.as_asked(results)
    first, *others = dict.fromkeys(_sentence(results, standing) for standing in standings)
    facts = [headline.machine_text(results.run.provenance.identity.machine)]
    if not results.plan.checked:
        facts.append("outputs were not checked")
    elif against := list(dict.fromkeys(filter(None, shown.against))):
        facts.append(f"outputs were checked against those of {quoted(against)}")
    first = f"{'Interrupted: so far, ' if shown.interrupted else ''}{first} ({'; '.join(facts)})"
    return [f"{sentence}." for sentence in (first, *others)]


def _sentence(results: Results, standing: headline.Standing) -> str:
    sides, first = (standing.subject, standing.against), standing.rows[0]
    failed = [side for side in sides if any(side in h.faults() for h in results.histories)]
    if failed and standing.mean is None:
        return f"{quoted(failed)} failed"
    if len(standing.rows) > 1:
        return f"{verdict_sentence(standing, results.plan.protocol.margin)}: {standing.verdicts}"
    if first.comparison.verdict == "timed":
        time_us = first.summary.times_us[standing.subject]
        unit = _unit(time_us)
        return f"'{standing.subject}' takes {significant(time_us / _UNITS_US[unit])} {unit}"
    return verdict_sentence(standing, results.plan.protocol.margin)


def _notes(shown: Shown) -> list[str]:
    return [*remark_lines(shown.results), *(f"note: {note}" for note in _cautions(shown))]


def _cautions(shown: Shown) -> Iterator[str]:
    """Yield what the checks could not cover, and at most one reason for a missing verdict."""
    results = shown.results
    verdicts = {row.comparison.verdict for row in results.rows}
    if verdicts <= {"failed", "skipped"}:
        return
    yield from cautions.doubts(results.pilots)
    margin = results.plan.protocol.margin
    if margin > Protocol.margin and verdicts & {"same", "inconclusive"}:
        yield (
            f"A verdict needs {margin:.0%} here, since bench cannot move the variants' own arrays "
            "in memory: pass them as arguments to find a smaller change."
        )
    elif not shown.interrupted:
        undecided = (r.comparison for r in results.rows if r.comparison.verdict == "inconclusive")
        reasons = [row.note for row in undecided if row.note and results.plan.checked]
        yield from [*reasons, *(caution.text for caution in cautions.noise(results))][:1]
