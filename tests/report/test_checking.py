"""A report outlives a later release's style and words, and a forged table in it does not."""

import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from reportkit import imported

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.hashing import file_hash
from kernelstudy.report import render
from kernelstudy.report.checking import check_report
from kernelstudy.report.document import Bullets, Column, Plot, Plots, Section, Table
from kernelstudy.report.formats import latex, page

PAGES = ["tables.md", "tables.tex", "index.html"]


def later_block(block):
    if isinstance(block, Table):
        rows = [[str(rank), *row] for rank, row in enumerate(block.rows)]
        return Table(block.title, [Column("rank"), *block.columns], rows[::-1], "Another note.")
    if isinstance(block, Bullets):
        return Bullets(["In other words, with 3 figures of 1.5 kinds."])
    if isinstance(block, Plots):
        return Plots([Plot("memory", "Peak memory, from 3 calls."), *block.plots])
    return block


@pytest.fixture
def upgrade(monkeypatch):
    """Makes this a later release, which rewords, restyles and adds to every file."""
    document_of, summary_csv, styled = render.document_of, render.summary_csv, page.page

    def later_document(results, manifest):
        document = document_of(results, manifest)
        sections = [Section(s.title, list(map(later_block, s.blocks))) for s in document.sections]
        return replace(document, sections=[Section("Memory", ["It peaks at 12.5 MB."]), *sections])

    def later_csv(results):
        header, *rows = summary_csv(results).splitlines()
        return "".join([f"{header},pass\n", *(f"{row},forward\n" for row in rows)])

    def later_page(title, body):
        body = re.sub(r"<td class=n>([^<\n]*)", r'<td class="figure"><b>\1</b></td>', body)
        return styled(title, f"<div>{body}</div>").replace("<style>", "<style>/* 2.0 */")

    def apply():
        monkeypatch.setattr(render, "document_of", later_document)
        monkeypatch.setattr(render, "summary_csv", later_csv)
        monkeypatch.setattr(page, "page", later_page)
        monkeypatch.setattr(latex, "_PREAMBLE", latex._PREAMBLE.replace("15mm", "20mm"))

    return apply


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "released/format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def runs(released):
    return {
        run.parent.name: (audit_run(run), released / "reports" / run.parent.name / run.name)
        for run in released.glob("provenance/*/*")
    }


@pytest.mark.parametrize("study", ["shipped", "operators", "own", "sweep", "failed", "timings"])
def test_a_released_report_passes_a_later_release_but_is_not_current(runs, upgrade, study):
    upgrade()
    audited, report = runs[study]
    assert check_report(audited, report).startswith(str(report))  # where it first differs


def test_only_publishing_asks_that_a_report_be_current(released, tmp_path, command, upgrade):
    run = imported(tmp_path, {"é 漢 a|b": 0.5, r"$\frac$ 5% & -1": 2.0})
    assert command("publish", run, "--out", tmp_path)[0] == 0
    assert command("bundle", run, "--out", tmp_path / "b.zip")[0] == 0
    report = tmp_path / "reports/theirs" / run.name
    audits = [[run, "--report", report], [tmp_path / "b.zip"]]
    for arguments in audits:
        status, said = command("audit", *arguments)
        assert status == 0 and "`kernelstudy report`" not in said, said
    upgrade()
    for arguments in [*audits, [released / "bundle.zip"]]:
        status, said = command("audit", *arguments)
        assert status == 0 and "`kernelstudy report`" in said, said
    status, said = command("publish", "--check", "--out", tmp_path)
    assert status == 1 and "`kernelstudy publish`" in said


def swapped(a, b):
    return lambda text: re.sub(f"{a}|{b}", lambda m: b if m[0] == a else a, text)


def edited(old, new):
    return lambda text: re.sub(old, new, text, count=1)


CELL = r"(?: \| | & |<td[^>]*>)"
FORGERIES = {
    "a mean": edited(rf"(native{CELL})[\d.]+", r"\g<1>0.0123"),
    "a count of verdicts": edited(rf"({CELL}1) slower", r"\1 faster"),
    "a row left out": edited(r"\n.*9 to 14.*", ""),
    "a verdict in a table": edited(rf"({CELL})slower", r"\1faster"),
    "a verdict denied": edited(rf"({CELL})slower", r"\1not slower"),
    "an interval": edited(rf"({CELL})9 to 14", r"\g<1>9 to 10"),
    "two times swapped": edited(rf"(slower{CELL})([\d.]+)({CELL})([\d.]+)", r"\1\4\3\2"),
    "two rows' cases swapped": swapped("17x65 native", "17x65 e2e"),
    "two titles swapped": edited(r"A( \(\S+s\))(.*?)B\1", r"B\1\2A\1"),
    "a unit": edited(r"A \((µ|\$\\mu\$)s\)", "A (ns)"),
    "a row twice": edited(r"\n.*9 to 14.*", r"\g<0>\g<0>"),
    "cut short": lambda text: text[: text.index("Digest")],
}


def forged(report, name, forge, tmp_path):
    """By someone who also brings every hash in report.json up to date."""
    copy = shutil.copytree(report, tmp_path / "forged", dirs_exist_ok=True)
    text = (copy / name).read_text()
    assert forge(text) != text
    (copy / name).write_text(forge(text))
    manifest = json.loads((copy / "report.json").read_text())
    manifest["plots"] = {file.name: file_hash(file) for file in copy.glob("plots/*")}
    (copy / "report.json").write_text(json.dumps(manifest))
    return copy


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_page_fails(runs, upgrade, tmp_path, forgery, later):
    audited, report = runs["shipped"]
    if later:
        upgrade()
    for name in PAGES:
        with pytest.raises(EvidenceError, match=name):
            check_report(audited, forged(report, name, FORGERIES[forgery], tmp_path))


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    ("name", "forge"),
    [
        ("summary.csv", edited(r"(\.\d{9})\d*", r"\1")),
        ("summary.csv", swapped("numerator_us", "denominator_us")),
        ("summary.csv", edited("ratio", "speedup")),
        ("summary.csv", edited(r"\n.*\n", "\n")),
        ("summary.csv", lambda text: ""),
        ("sweeps.csv", edited("winner(,.*\n)", r"beaten\1")),
        ("sweeps.csv", edited(r",1\.0\n", ",0.5\n")),
    ],
)
def test_a_forged_csv_file_fails(runs, upgrade, tmp_path, name, forge, later):
    audited, report = runs["sweep"]
    if later:
        upgrade()
    with pytest.raises(EvidenceError, match=name):
        check_report(audited, forged(report, name, forge, tmp_path))


@pytest.mark.parametrize("name", PAGES)
def test_an_edited_sentence_makes_a_report_not_current(tmp_path, name):
    audited, report = audit_run(imported(tmp_path, {"a": 0.5})), tmp_path / "report"
    render.write_report(audited, report)
    assert not check_report(audited, report)
    assert name in check_report(
        audited, forged(report, name, edited("1 case", "2 cases"), tmp_path)
    )


@pytest.mark.parametrize("name", ["summary.csv", "index.html", "plots/ratios-1.pdf"])
def test_a_missing_file_fails(runs, tmp_path, name):
    audited, report = runs["timings"]
    (shutil.copytree(report, tmp_path / "copy") / name).unlink()
    with pytest.raises(EvidenceError, match=f"{name}: is missing"):
        check_report(audited, tmp_path / "copy")
