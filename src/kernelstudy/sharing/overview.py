"""Generate reports/index.html, and fill the markers in README.md and docs/, from published runs.

A marker is a pair of comments, such as `<!-- table: STUDY -->` and `<!-- /table -->`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import InputError, suggest
from kernelstudy.report.answer import claims
from kernelstudy.report.cautions import protocol_limits
from kernelstudy.report.document import Plot, Table, names, numbers, prose
from kernelstudy.report.formats import markdown, page
from kernelstudy.report.plots.charts import charts
from kernelstudy.report.results import Results
from kernelstudy.report.tables import headline
from kernelstudy.report.tables.comparisons import compact_table
from kernelstudy.report.wording import significant
from kernelstudy.sharing.published_runs import Published

_ROWS_A_RUN = 4
_OPENING = re.compile(r"<!-- (?:(headline)|(table|plot): (\S+)(?: (\S+))?) -->")
_BOM = "\ufeff"  # Windows editors may start a file with this
_FENCE = re.compile(rf"{_BOM}?\s*(```|~~~)")
_COLUMNS = [
    *names("variant", "against", "boundary"),
    *numbers("ratio", "highest case", "to the copy"),
    *prose("verdicts"),
]
_TITLE = "Published runs"
_LEGEND = "Ratios are geometric means of time over a study's cases: below 1 is faster."


def overview_files(root: Path, runs: Sequence[Published]) -> dict[Path, str]:
    """The up-to-date text of the index and of each file that has markers."""
    index = root / "reports" / "index.html"
    is_ours = index.exists() and f"<title>{_TITLE}</title>" in read_text(index)
    if runs and index.exists() and not is_ours:
        raise InputError(
            f"{index}: is not an index of runs, and would be replaced by one. Move it away, or "
            "publish in another folder with --out."
        )
    files = {index: _index(runs)} if runs or is_ours else {}
    for file in marked_files(root):
        files[file] = "".join(_filled(file, root, runs))
    return files


def marked_files(root: Path) -> list[Path]:
    files = (
        file for file in [root / "README.md", *sorted(root.glob("docs/*.md"))] if file.is_file()
    )
    return [file for file in files if _OPENING.search(read_text(file))]


def read_text(file: Path) -> str:
    """Read a file of any encoding, so that text outside the markers is written back unchanged."""
    return file.read_bytes().decode(errors="surrogateescape")


def _filled(file: Path, root: Path, runs: Sequence[Published]) -> Iterator[str]:
    """Yield the file's lines, with the text between each pair of marker comments generated again.

    A marker counts only on a line of its own, outside a code block.
    """
    reports = Path(os.path.relpath(root / "reports", file.parent)).as_posix()
    lines, fenced = enumerate(read_text(file).splitlines(keepends=True), 1), False
    for number, line in lines:
        yield line
        fenced ^= bool(_FENCE.match(line))
        if fenced or not (opening := _OPENING.fullmatch(line.removeprefix(_BOM).rstrip())):
            continue
        kind = opening[1] or opening[2]
        closing = f"<!-- /{kind} -->"
        markers = (t for _, t in lines if t.rstrip() == closing or _OPENING.fullmatch(t.rstrip()))
        if (last := next(markers, "")).rstrip() != closing:
            raise InputError(f"{file}:{number}: this marker is not closed. Add a line {closing}.")
        chosen = [run for run in runs if opening[3] in (None, run.results.plan.name)]
        plots = partial(_plots, opening[4], f"{file}:{number}")
        fill = {"headline": _headline, "table": _case_tables}.get(kind, plots)
        text = fill(chosen, reports) if chosen else "No run is published yet."
        yield f"\n{text}\n\n".replace("\n", "\r\n" if line.endswith("\r\n") else "\n") + last


def _machine(results: Results) -> str:
    return headline.machine_text(results.run.provenance.identity.machine)


def _caveats(results: Results) -> str:
    found = {
        "first look": results.plan.quick,
        "imported, unchecked": results.imported,
        "with failures": any(history.faults() for history in results.histories),
    }
    return "".join(f" ({caveat})" for caveat, applies in found.items() if applies)


def _rows(results: Results) -> list[list[str]]:
    """A run's rows of mean ratios, in the study's order. Sorting by ratio could hide the losses."""
    return [
        [
            *(standing.subject, standing.against.removeprefix("the "), standing.boundary),
            *map(significant, (standing.mean, max(standing.ratios, default=None), found.to_copy)),
            standing.verdicts,
        ]
        for _, found in headline.headlines(results)
        if (standing := found.standing).subject != headline.BEST
    ]


def _headline(runs: Sequence[Published], reports: str) -> str:
    rows, cut = [], False
    for run in runs:
        results, own = run.results, _rows(run.results)
        link = f"[{markdown.escape(results.plan.name)}]({reports}/{run.place}/tables.md)"
        first = [link + _caveats(results), _machine(results)]
        rows += [[*(["", ""] if i else first), *row] for i, row in enumerate(own[:_ROWS_A_RUN])]
        cut |= len(own) > _ROWS_A_RUN
    made = Table("", [*names("study", "machine"), *_COLUMNS], rows)
    more = f" A study has at most its first {_ROWS_A_RUN} rows here." if cut else ""
    return f"{markdown.table_markdown(made, escaped_columns=1)}\n\n{_LEGEND}{more}"


def _case_tables(runs: Sequence[Published], reports: str) -> str:
    parts = []
    for run in runs:
        scope = " ".join([headline.scope(run.results), *protocol_limits(run.results)])
        parts += [
            markdown.table_markdown(compact_table(run.results)),
            f"{markdown.escape(scope)} Ratios are of time: below 1 is faster. "
            f"[The report]({reports}/{run.place}/tables.md) has the intervals.",
        ]
    return "\n\n".join(parts)


def linked_plots(root: Path, run: Published) -> tuple[str, ...]:
    """The names of the run's plots that some marker in the README or the docs shows."""
    markers = (found for file in marked_files(root) for found in _OPENING.finditer(read_text(file)))
    own = [marker[4] for marker in markers if marker.group(2, 3) == ("plot", run.results.plan.name)]
    return tuple(sorted({plot.name for name in own if (plot := _plot_of(run, name))}))


def _plot_of(run: Published, name: str | None) -> Plot | None:
    return next((c.plot for c in charts(run.results) if name in (None, c.plot.name)), None)


def _plots(name: str | None, marker: str, runs: Sequence[Published], reports: str) -> str:
    found = [(run, plot) for run in runs if (plot := _plot_of(run, name))]
    if name and not found:
        drawn = [chart.plot.name for chart in charts(runs[0].results)]
        raise InputError(f"{marker}: that study has no plot {name}. {suggest(name, drawn)}")
    return "\n".join(
        f"![{markdown.escape(f'{_machine(run.results)}: {plot.caption}')}]"
        f"({reports}/{run.place}/plots/{plot.name}.svg)"
        for run, plot in found
    )


def _index(runs: Sequence[Published]) -> str:
    parts = [f"<h1>{_TITLE}</h1>"]
    for run in runs:
        results, provenance = run.results, run.audited.run.provenance
        about = (
            f"{headline.scope(results)} Run {provenance.run} of {provenance.created[:10]}, "
            f"digest {provenance.digest[:16]}."
        )
        question = results.plan.question
        first = "tables.md" if run.archived else "index.html"
        parts += [
            f'<h2><a href="{run.place}/{first}">{page.escape(results.plan.name)}</a>'
            f"{_caveats(results)}</h2>",
            *([f"<p>{page.escape(question)}</p>"] if question else []),
            *map(page.claim_html, claims(results, _ROWS_A_RUN)),
            f'<p class="note">{page.escape(about)}</p>',
        ]
    return page.page(_TITLE, "\n".join(parts))
