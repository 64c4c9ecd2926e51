import csv
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import pytest
from markdown_it import MarkdownIt
from reportkit import case, imported, invent, many_cases

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError
from kernelstudy.model.records import Fault
from kernelstudy.report.checking import check_report
from kernelstudy.report.document import Document
from kernelstudy.report.formats.markdown import document_markdown
from kernelstudy.report.render import MANIFEST, write_report

AWKWARD = [
    "=1+1;@SUM(A1)",
    "<script>alert(1)</script>",
    "a|b `c` *d* _e_ [f](g)",
    r"$\frac$ \input{x} 5% #1 &amp;",
    "[é 漢 ~^ www.example.com",
    "- <!-- /table -->",
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data.strip())


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, audited = tmp_path_factory.mktemp("report"), many_cases(12)
    write_report(audited, folder)
    return audited, folder


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    out = tmp_path_factory.mktemp("awkward")
    write_report(audit_run(imported(out, dict.fromkeys(AWKWARD, 1.5))), out / "report")
    return out / "report"


def test_rendering_twice_gives_the_same_bytes_whatever_the_users_style(written, tmp_path):
    audited, folder = written
    with matplotlib.rc_context({"axes.facecolor": "red", "font.size": 30}):
        write_report(audited, tmp_path)
    assert contents(tmp_path) == contents(folder)


def test_each_kind_of_plot_is_written_as_svg_and_pdf(written):
    for name in "ratios-1", "bandwidth-1", "errors", "drift":
        assert ElementTree.parse(written[1] / "plots" / f"{name}.svg").getroot().tag.endswith("svg")
        assert (written[1] / "plots" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_refers_to_nothing_outside_itself(written):
    page = Page((written[1] / "index.html").read_text())
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    ids = [value for name, value in page.attributes if name == "id"]
    assert links and all(link.startswith("data:") or link[1:] in ids for link in links)
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    "name", ["summary.csv", "tables.md", "tables.tex", "index.html", "plots/ratios-1.svg"]
)
def test_an_edit_to_any_file_is_found(written, tmp_path, name):
    audited, folder = written[0], shutil.copytree(written[1], tmp_path / "copy")
    check_report(audited, folder)
    edited = re.sub(r"(?<!\.)slower", "faster", (folder / name).read_text())
    (folder / name).write_text(edited)
    with pytest.raises(EvidenceError, match=name):
        check_report(audited, folder)


def test_rendering_again_removes_its_earlier_plots_and_keeps_the_users(written, tmp_path):
    audited, folder = written[0], shutil.copytree(written[1], tmp_path / "copy")
    manifest, plots = folder / MANIFEST, folder / "plots"
    manifest.write_text(manifest.read_text().replace("ratios-1.svg", "earlier.svg"))
    shutil.copy(plots / "ratios-1.svg", plots / "for-slides.svg")
    (plots / "ratios-1.svg").rename(plots / "earlier.svg")
    write_report(audited, folder)
    expected = {"for-slides.svg", *(file.name for file in (written[1] / "plots").iterdir())}
    assert {file.name for file in plots.iterdir()} == expected


def test_a_report_is_checked_at_any_depth_but_only_against_its_own_run(written):
    audited, folder = written
    check_report(replace(audited, audit=replace(audited.audit, depth="rows", checked=())), folder)
    with pytest.raises(EvidenceError, match="another run"):
        check_report(replace(audited, audit=replace(audited.audit, digest="0" * 64)), folder)


@pytest.mark.parametrize("other", ["torch", "copy"])
def test_a_run_in_which_everything_failed_still_renders(tmp_path, other):
    def crash(_, record):
        for outcome in record.outcomes:
            outcome.fault, outcome.times_us, record.twin_of = Fault("crash", "SIGSEGV"), [], ""

    write_report(invent({case(): {"a": 1, other: 2}}, f"a/{other}", edit=crash), tmp_path)
    assert re.search(f"'a' and '{other}' failed.*SIGSEGV", (tmp_path / "tables.md").read_text())


@pytest.mark.long
def test_a_thousand_cases_take_under_five_megabytes_in_all(tmp_path):
    write_report(many_cases(1000), tmp_path)
    assert sum(map(len, contents(tmp_path).values())) < 5e6
    assert len((tmp_path / "summary.csv").read_text().splitlines()) == 1 + 5000


def test_an_imported_run_says_what_was_not_checked(awkward):
    for name in "tables.md", "tables.tex", "index.html":
        text = (awkward / name).read_text()
        assert "not checked" in text and "independent rounds" in text
        assert "kernelstudy reproduce" not in text and "in new processes" not in text


def test_a_users_text_stays_text_in_the_page_and_its_plots(awkward):
    page = Page((awkward / "index.html").read_text())
    assert page.tags.count("script") == 1 and set(AWKWARD) <= set(page.texts)
    assert set(AWKWARD) <= set(
        ElementTree.parse(awkward / "plots/ratios-1.svg").getroot().itertext()
    )


def test_a_users_text_stays_text_in_markdown(awkward):
    render = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    page = Page(render((awkward / "tables.md").read_text()))
    assert set(AWKWARD) <= set(page.texts) and not {"script", "em", "a"} & set(page.tags)
    for question in [*AWKWARD, "1. # x", "---", "> x", "+ x"]:
        text = document_markdown(Document("t", question, []))
        page = Page(render(text))
        assert page.tags == ["h1", "p"] and question in page.texts


def test_a_users_text_is_no_formula_in_a_spreadsheet(awkward):
    for delimiter in ",;":
        with (awkward / "summary.csv").open(newline="") as stream:
            cells = [cell for row in csv.reader(stream, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_and_fits_its_pages(written, awkward, tmp_path):
    for folder in written[1], awkward:
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", folder / "tables.tex"]
        for _ in range(2):  # the first pass only measures the columns
            done = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True, timeout=99)
        assert done.returncode == 0 and b"Overfull \\hbox" not in done.stdout, done.stdout[-2000:]
