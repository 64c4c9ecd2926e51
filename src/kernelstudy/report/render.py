"""Write a run's report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.audit.result import Audit, Audited
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import FORMAT, read_json, write_bytes, write_json
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.model.provenance import repeat_name
from kernelstudy.report.answer import claims
from kernelstudy.report.cautions import cautions
from kernelstudy.report.document import Block, Bullets, Document, Listing, Plots, Section
from kernelstudy.report.formats.latex import document_latex
from kernelstudy.report.formats.markdown import document_markdown
from kernelstudy.report.formats.page import document_html
from kernelstudy.report.formats.spreadsheet import summary_csv
from kernelstudy.report.plots.charts import Chart, charts
from kernelstudy.report.results import Results
from kernelstudy.report.tables import provenance
from kernelstudy.report.tables.causes import causes_table, differences
from kernelstudy.report.tables.comparisons import exact_tables
from kernelstudy.report.tables.headline import scope
from kernelstudy.report.tables.losses import losses_section
from kernelstudy.report.tables.planner import planner_section
from kernelstudy.report.tables.sweeps import heat_maps, sweeps_csv, sweeps_section
from kernelstudy.report.tables.variants import forms_table, variants_section
from kernelstudy.report.tables.whole_step import step_section
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, PROVENANCE
from kernelstudy.store.run import Run

MANIFEST, PLOTS = "report.json", "plots"
GATE_FILE = "gate.md"  # a gate leaves this in the report's folder, but it is no part of the report
# A *brief* report is one of which git holds only these files. `kernelstudy report` renders the
# rest.
TABLES = "tables.md"
BRIEF_FILES = ("summary.csv", TABLES)
_MAX_REPEATS = 1000


@dataclass(frozen=True)
class Manifest:
    """report.json: the parts of a report that cannot be derived from another copy of the run.

    A clone of the repository has no whole outputs to audit and lacks the run's repeats. Also, the
    bytes of a plot vary with matplotlib's version.
    """

    format: int
    audit: Audit
    repeats: tuple[str, ...]
    plots: dict[str, str]  # each file's hash
    brief: bool = False  # whether git holds only BRIEF_FILES and the `linked` plots
    linked: tuple[str, ...] = ()  # the names of the plots that the README or the docs show

    @property
    def brief_files(self) -> tuple[str, ...]:
        """The files that git holds. They include report.json only if there are plots to check."""
        plots = [f"{PLOTS}/{name}.svg" for name in self.linked]
        return (*BRIEF_FILES, *plots, *([MANIFEST] if plots else []))


def _ignore_all_but(files: Sequence[str]) -> bytes:
    return "".join(["*\n", *(f"!/{name}\n" for name in (PLOTS, *files))]).encode()


def write_report(audited: Audited, folder: Path, earlier: Manifest | None = None) -> None:
    """Write the report into `folder`.

    `earlier` is the report.json of an earlier rendering. Its list of repeats is kept, and so is its
    audit if that checked whole outputs, since this copy of the run may lack the files for either.
    """
    if is_brief(folder):  # keep it brief, so that no file that git tracks changes
        _write(audited, folder, earlier_manifest(audited, folder) or brief_manifest(audited))
        return
    repeats = _repeats(audited.run)
    manifest = Manifest(
        FORMAT,
        earlier.audit if earlier and earlier.audit.depth == "full" else audited.audit,
        tuple(dict.fromkeys([*(earlier.repeats if earlier else ()), *repeats])),
        {},
    )
    _write(audited, folder, manifest)


def write_brief_report(audited: Audited, folder: Path, linked: Sequence[str]) -> None:
    """Write a report of which git tracks only the tables, and the plots in `linked`.

    `audited` must come from the run's archive, so that every clone renders the same report.
    """
    _write(audited, folder, replace(brief_manifest(audited), linked=tuple(linked)))


def brief_manifest(audited: Audited) -> Manifest:
    return Manifest(FORMAT, audited.audit, (), {}, brief=True)


def _write(audited: Audited, folder: Path, manifest: Manifest) -> None:
    from kernelstudy.report.plots.drawing import draw

    results, brief = Results(audited.run, audited.summary), manifest.brief
    plots = {name: data for chart in _all_charts(results) for name, data in draw(chart).items()}
    manifest = replace(manifest, plots={name: bytes_hash(data) for name, data in plots.items()})
    if brief:
        write_bytes(folder / IGNORE, _ignore_all_but(manifest.brief_files))
    elif not (folder / IGNORE).exists() and not (folder / "summary.csv").exists():
        write_bytes(folder / IGNORE, IGNORE_ALL)
    _remove_earlier_plots(folder)
    for name, data in plots.items():
        write_bytes(folder / PLOTS / name, data)
    write_json(folder / MANIFEST, manifest)
    for name, text in report_texts(results, manifest, plots, brief).items():
        write_bytes(folder / name, text.encode())


def _remove_earlier_plots(folder: Path) -> None:
    """Remove the plots that the folder's manifest lists. Any other file there is the user's."""
    with suppress(EvidenceError):
        earlier = read_manifest(folder).plots
        for file in (folder / PLOTS).glob("*"):
            if file.name in earlier:
                file.unlink()


def read_manifest(folder: Path) -> Manifest:
    return read_json(folder / MANIFEST, Manifest, str(folder / MANIFEST))


def manifest_of(audited: Audited, folder: Path) -> Manifest:
    """The manifest of a stored report. A brief report may have none, and then gets the default."""
    if is_brief(folder) and not (folder / MANIFEST).exists():
        return brief_manifest(audited)
    return read_manifest(folder)


def earlier_manifest(audited: Audited, folder: Path) -> Manifest | None:
    """The folder's manifest, if it holds a report of this very run."""
    with suppress(EvidenceError):
        if (manifest := read_manifest(folder)).audit.digest == audited.audit.digest:
            return manifest
    return None


def is_brief(folder: Path) -> bool:
    """Whether git holds only part of this report.

    The folder's .gitignore decides. A clone lacks that file, so report.json decides instead. If
    that is missing too, the report is brief if the folder holds exactly `BRIEF_FILES`.
    """
    if (folder / IGNORE).is_file():
        return f"!/{TABLES}".encode() in (folder / IGNORE).read_bytes().split()
    with suppress(EvidenceError):
        return read_manifest(folder).brief
    return {file.name for file in folder.glob("*")} == set(BRIEF_FILES)


def plot_files(results: Results) -> list[str]:
    return [f"{c.plot.name}.{kind}" for c in _all_charts(results) for kind in ("svg", "pdf")]


def _all_charts(results: Results) -> list[Chart]:
    return [*charts(results), *heat_maps(results)]


def _repeats(run: Run) -> list[str]:
    """Name the other runs that `--again` made: all earlier ones, and later ones in this folder."""
    own, beside = run.provenance, run.folder.path.resolve().parent
    found = []
    for repeat in range(1, _MAX_REPEATS):
        name = repeat_name(own.run, repeat)
        if repeat > own.repeat and not (beside / name / PROVENANCE).exists():
            break
        if repeat != own.repeat:
            found.append(name)
    return found


def document_of(results: Results, manifest: Manifest) -> Document:
    drawn, raised = [chart.plot for chart in charts(results)], cautions(results)
    # If any comparison has a ratio, the first plot shows the first claim.
    leading = drawn[:1] if any(row.comparison.ratio for row in results.rows) else []
    others = drawn[len(leading) :]
    answer: list[Block] = [
        *claims(results),
        *([Bullets([caution.text for caution in raised])] if raised else []),
        *([Plots(leading)] if leading else []),
        scope(results),
    ]
    variants = [*variants_section(results), *forms_table(results)]
    sections = [
        Section("Answer", answer),
        Section("Losses and limits", losses_section(results, raised)),
        Section("The whole step", step_section(results)),
        Section("Plots", [Plots(others)] if others else []),
        Section("Why", [*causes_table(results)]),
        Section("Planner", planner_section(results)),
        Section("Sweeps", sweeps_section(results) if results.plan.swept else []),
        Section("Exact figures", exact_tables(results)),
        Section("Variants", [*variants, *differences(results)]),
        Section("Method", provenance.method(results)),
        Section("Provenance", provenance.provenance(results, manifest.repeats)),
        Section("Captured code", [] if results.imported else provenance.captured_code(results)),
        Section("Audit", provenance.checking(results, manifest.audit)),
    ]
    return Document(results.plan.name, results.plan.question, [s for s in sections if s.blocks])


def _briefly(document: Document, place: str, linked: Sequence[str]) -> Document:
    """Remove the plots that git does not track, and add the command that renders them."""

    def kept(section: Section) -> Iterator[Block]:
        for block in section.blocks:
            if not isinstance(block, Plots):
                yield block
            elif plots := [plot for plot in block.plots if plot.name in linked]:
                yield Plots(plots)

    rest: list[Block] = [
        "This command adds the plots and other files of this report that are not kept in git:",
        Listing(f"kernelstudy report provenance/{place}"),
    ]
    sections = [Section(s.title, blocks) for s in document.sections if (blocks := list(kept(s)))]
    return replace(document, sections=[*sections, Section("The whole report", rest)])


def report_texts(
    results: Results, manifest: Manifest, plots: Mapping[str, bytes], brief: bool
) -> dict[str, str]:
    place = f"{results.plan.name}/{manifest.audit.run}"
    document = document_of(results, manifest)
    svgs = {name: data.decode(errors="replace") for name, data in plots.items() if ".svg" in name}
    # The page is last, since the pipeline takes it as the sign that a report is whole.
    return {
        "summary.csv": summary_csv(results),
        **({"sweeps.csv": sweeps_csv(results)} if results.plan.swept else {}),
        TABLES: document_markdown(
            _briefly(document, place, manifest.linked) if brief else document
        ),
        "tables.tex": document_latex(document),
        "index.html": document_html(document, svgs),
    }
