"""The result of one case in a few lines: as text, and as HTML for a notebook."""

from textwrap import indent

from kernelstudy.report import cautions
from kernelstudy.report.document import Table, names, numbers, table
from kernelstudy.report.formats.page import escape, table_html
from kernelstudy.report.formats.plain_text import encodable, table_lines, wrapped
from kernelstudy.report.results import Results
from kernelstudy.report.tables import headline, losses
from kernelstudy.report.wording import counted, interval_text, ratio_text, significant


def text(results: Results) -> str:
    found = _table(results)
    notes = (line for note in _notes(results) for line in wrapped(note))
    shown = (f"{title}\n{indent(code, '    ')}" for title, code in losses.reproductions(results))
    return "\n".join([*wrapped(found.title), *map(encodable, table_lines(found)), *notes, *shown])


def html(results: Results) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in _notes(results))
    return f"{table_html(_table(results))}\n<ul>{notes}</ul>"


def _table(results: Results) -> Table:
    ((case, summary),) = results.cases
    rows = [
        [
            row.pair,
            significant(summary.times_us.get(row.comparison.numerator)),
            significant(summary.times_us.get(row.comparison.denominator)),
            ratio_text(row.comparison),
            interval_text(row.comparison),
            row.comparison.verdict,
        ]
        for row in results.rows
    ]
    columns = [*names("A/B"), *numbers("A (us)", "B (us)", "time ratio")]
    machine = headline.machine_text(results.run.provenance.identity.machine)
    rounds = counted(len(results.histories[0].rounds), "round")
    title = f"{results.plan.question} {rounds} at {case.boundary} on {machine}."
    return table(title, [*columns, *names("95% interval", "verdict")], rows)[0]


def _notes(results: Results) -> list[str]:
    remarks = {
        "failed": losses.failures(results),
        "finding": losses.findings(results),
        "skipped": losses.skips(results),
    }
    return [
        *(f"{kind}: {r.variant}: {r.text}" for kind, found in remarks.items() for r in found),
        *(f"note: {note}" for note in [*cautions.cautions(results), headline.ONE_PROCESS]),
    ]
