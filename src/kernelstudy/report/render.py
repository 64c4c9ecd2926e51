"""Write a run's report, and check one that was written."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from kernelstudy.audit.auditing import Audit, Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import read_bytes, read_json, write_bytes, write_json
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.model.provenance import repeat_name
from kernelstudy.model.records import FORMAT
from kernelstudy.report import origins
from kernelstudy.report.against import against
from kernelstudy.report.charts import Chart, charts
from kernelstudy.report.differences import variants_section
from kernelstudy.report.document import Block, Document, Listing, Plots, Section, one_line
from kernelstudy.report.exact import exact_tables
from kernelstudy.report.headline import answer
from kernelstudy.report.latex import document_latex
from kernelstudy.report.markdown import document_markdown
from kernelstudy.report.page import document_html
from kernelstudy.report.planning import planner_section
from kernelstudy.report.results import Results
from kernelstudy.report.spreadsheet import summary_csv
from kernelstudy.report.sweeps import heat_maps, sweeps_csv, sweeps_section
from kernelstudy.report.wording import clipped
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, PROVENANCE

MANIFEST, PLOTS = "report.json", "plots"
# Of a brief report, git takes only what a reader opens on a forge. The rest is rendered on demand.
BRIEF_FILES = (MANIFEST, "summary.csv", "tables.md", f"{PLOTS}/ratios-1.svg")
IGNORE_BRIEF = "".join(["*\n", *(f"!/{n}\n" for n in (IGNORE, PLOTS, *BRIEF_FILES))]).encode()
_MAX_FILE_BYTES = 256 << 20
_MAX_REPEATS = 1000
_RENDER_AGAIN = "`kernelstudy report` renders it again."


@dataclass(frozen=True)
class Manifest:
    """report.json: all in a report that another copy of the run could not make again.

    A clone audits less deeply and lacks the repeats, and matplotlib's bytes vary with its version.
    """

    format: int
    audit: Audit
    repeats: tuple[str, ...]
    plots: dict[str, str]  # each file's hash


def write_report(audited: Audited, folder: Path, earlier: Manifest | None = None) -> None:
    """With the `earlier` manifest of this run's report, keeps the audit and repeats it names."""
    from kernelstudy.report.drawing import draw

    results, brief = Results(audited.run, audited.summary), is_brief(folder)
    if brief:  # its readers render it in their clones, which must stay clean
        earlier = earlier_manifest(audited, folder)
    plots = {name: data for chart in _all_charts(results) for name, data in draw(chart).items()}
    manifest = Manifest(
        FORMAT,
        earlier.audit if earlier and earlier.audit.depth == "full" else audited.audit,
        tuple(dict.fromkeys([*(earlier.repeats if earlier else ()), *_repeats(results)])),
        {name: bytes_hash(data) for name, data in plots.items()},
    )
    if not (folder / IGNORE).exists() and not (folder / "summary.csv").exists():
        write_bytes(folder / IGNORE, IGNORE_ALL)
    for stale in (folder / PLOTS).glob("*"):
        if stale.name not in plots and stale.suffix in (".svg", ".pdf"):
            stale.unlink()
    for name, data in plots.items():
        write_bytes(folder / PLOTS / name, data)
    write_json(folder / MANIFEST, manifest)
    for name, text in _texts(results, manifest, plots, brief).items():
        write_bytes(folder / name, text.encode())


def read_manifest(folder: Path) -> Manifest:
    return read_json(folder / MANIFEST, Manifest, str(folder / MANIFEST))


def earlier_manifest(audited: Audited, folder: Path) -> Manifest | None:
    """If the folder holds a report of this very evidence."""
    with suppress(EvidenceError):
        if (manifest := read_manifest(folder)).audit.digest == audited.audit.digest:
            return manifest
    return None


def is_brief(folder: Path) -> bool:
    file = folder / IGNORE
    return file.is_file() and file.read_bytes().split()[:2] == IGNORE_BRIEF.split()[:2]


def check_report(audited: Audited, folder: Path, remedy: str = _RENDER_AGAIN) -> None:
    """Every table and sentence is rendered again, and must have the same bytes."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a report. Name a folder reports/<study>/<run>.")
    manifest, results = read_manifest(folder), Results(audited.run, audited.summary)
    if (manifest.audit.run, manifest.audit.digest) != (audited.audit.run, audited.audit.digest):
        raise EvidenceError(f"{folder}: is the report of another run, or of other evidence.")
    remedy = f"It was edited, or rendered by another release. {remedy}"
    plots = {}
    for name in (f"{c.plot.name}.{kind}" for c in _all_charts(results) for kind in ("svg", "pdf")):
        if is_brief(folder) and not (folder / PLOTS / name).exists():
            plots[name] = b""
            continue
        plots[name] = _read(folder / PLOTS / name)
        if bytes_hash(plots[name]) != manifest.plots.get(name):
            raise EvidenceError(
                f"{folder / PLOTS / name}: is not the plot that was drawn. {remedy}"
            )
    for name, text in _texts(results, manifest, plots, is_brief(folder)).items():
        if is_brief(folder) and name not in BRIEF_FILES and not (folder / name).exists():
            continue
        stored = _read(folder / name).decode(errors="replace").replace("\r\n", "\n")
        if stored != text:
            raise EvidenceError(f"{folder / name}:{first_difference(stored, text)}\n{remedy}")


def first_difference(stored: str, wanted: str) -> str:
    pairs = enumerate(zip_longest(stored.split("\n"), wanted.split("\n")), 1)
    line, texts = next((line, pair) for line, pair in pairs if pair[0] != pair[1])
    has, gives = (clipped(one_line(text or "(nothing)"), 200) for text in texts)
    return f"{line}: does not follow from the evidence.\n  it has:    {has}\n  should be: {gives}"


def _all_charts(results: Results) -> list[Chart]:
    return [*charts(results), *heat_maps(results)]


def _read(path: Path) -> bytes:
    return read_bytes(path, _MAX_FILE_BYTES, str(path))


def _repeats(results: Results) -> list[str]:
    """The earlier ones, which its number shows, and any later ones that lie beside it."""
    provenance, beside = results.run.provenance, results.run.folder.path.resolve().parent
    found = []
    for repeat in range(1, _MAX_REPEATS):
        name = repeat_name(provenance.run, repeat)
        if repeat > provenance.repeat and not (beside / name / PROVENANCE).exists():
            break
        found += [name] * (repeat != provenance.repeat)
    return found


def document_of(results: Results, manifest: Manifest) -> Document:
    drawn = [chart.plot for chart in charts(results)]
    planned = planner_section(results)
    sections = [
        Section("Answer", answer(results)),
        Section("What goes against it", against(results)),
        *[Section("Plots", [Plots(drawn)])] * bool(drawn),
        *([Section("Planner", planned)] if planned else []),
        *([Section("Sweeps", sweeps_section(results))] if results.plan.swept else []),
        Section("Exact figures", exact_tables(results)),
        Section("Variants", variants_section(results)),
        Section("Method", origins.method(results)),
        Section("Provenance", origins.provenance(results, manifest.repeats)),
        *[Section("Captured code", origins.captured_code(results))] * (not results.imported),
        Section("Audit", origins.checking(results, manifest.audit)),
    ]
    return Document(results.plan.name, results.plan.question, sections)


def _briefly(document: Document, place: str) -> Document:
    """It shows no plot that git does not take, and says how to get the rest."""

    def kept(block: Block) -> Block:
        if not isinstance(block, Plots):
            return block
        return Plots([p for p in block.plots if f"{PLOTS}/{p.name}.svg" in BRIEF_FILES])

    rest: list[Block] = [
        "This command adds the other plots and files of this report, which are not kept in git:",
        Listing(f"kernelstudy report provenance/{place}"),
    ]
    sections = [Section(s.title, list(map(kept, s.blocks))) for s in document.sections]
    return replace(document, sections=[*sections, Section("The whole report", rest)])


def _texts(
    results: Results, manifest: Manifest, plots: Mapping[str, bytes], brief: bool
) -> dict[str, str]:
    place = f"{results.plan.name}/{manifest.audit.run}"
    document = document_of(results, manifest)
    svgs = {name: data.decode(errors="replace") for name, data in plots.items() if ".svg" in name}
    # The page is last, since the pipeline takes it as the sign that a report is whole.
    return {
        "summary.csv": summary_csv(results),
        **({"sweeps.csv": sweeps_csv(results)} if results.plan.swept else {}),
        "tables.md": document_markdown(_briefly(document, place) if brief else document),
        "tables.tex": document_latex(document),
        "index.html": document_html(document, svgs),
    }
