import gzip
import io
import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest
from reportkit import imported
from studykit import git

import kernelstudy
from kernelstudy.audit import auditing
from kernelstudy.base.hashing import file_hash
from kernelstudy.cli.main import main
from kernelstudy.model.provenance import digest_of
from kernelstudy.sharing import archives, unpacking
from kernelstudy.sharing.bundles import open_run, unpacked
from kernelstudy.sharing.published_runs import published_paths
from kernelstudy.store.folder import RunFolder

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
pytestmark = pytest.mark.skipif(not archives._zlib_is_classic(), reason="needs the classic zlib")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / "released/format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return {run.parent.name: run for run in folder.glob("provenance/*/*")}


@pytest.fixture(scope="module")
def project(released, tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    (root / "README.md").write_text("<!-- plot: sweep -->\n<!-- /plot -->\n")
    assert main(["publish", "--archive", str(released["sweep"]), "--out", str(root)]) == 0
    return root


def evidence(run):
    files = (path for path in run.rglob("[!.]*") if path.is_file())
    return {p.relative_to(run): p.read_bytes() for p in files if p.parent.name != "outputs"}


def packed(run, file):
    with open_run(run) as opened:
        file.write_bytes(archives.packed(opened.audited.run))
    return file


def members(archive):
    with tarfile.open(archive) as source:
        return {member.name: source.extractfile(member).read() for member in source}


def repacked(files, archive):
    with tarfile.open(archive, "w:xz") as target:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data or b"")
            member.type = tarfile.SYMTYPE if data is None else tarfile.REGTYPE
            target.addfile(member, io.BytesIO(data))
    return archive


@pytest.mark.parametrize("study", ["shipped", "sweep", "failed", "timings"])
def test_every_file_comes_back_byte_for_byte(released, tmp_path, study):
    archive = packed(released[study], tmp_path / "a.tar.xz")
    with unpacked(archive) as (folder, _):
        assert evidence(folder) == evidence(released[study])
    names = [name.rpartition("/")[2] for name in members(archive)]
    assert ("samples.csv" in names) == (study == "timings")
    assert not [name for name in names if name.endswith(".gz")]


def test_files_that_another_python_or_level_gzipped_come_back_too(released, tmp_path):
    run = shutil.copytree(released["own"], tmp_path / "run")
    first, second, *_ = sorted(run.glob("raw/*"))
    first.write_bytes(first.read_bytes()[:9] + b"\xff" + first.read_bytes()[10:])
    second.write_bytes(gzip.compress(gzip.decompress(second.read_bytes()), 1))
    (run / "samples.csv.gz").write_bytes(gzip.compress((run / "samples.csv").read_bytes(), mtime=0))
    (run / "samples.csv").unlink()
    document = json.loads((run / "provenance.json").read_text())
    names = RunFolder(run).evidence_files()
    document["files"] = {name: file_hash(run / name) for name in names}
    (run / "provenance.json").write_text(json.dumps(document | {"digest": digest_of(document)}))
    with unpacked(archive := packed(run, tmp_path / "a.tar.xz")) as (folder, _):
        assert evidence(folder) == evidence(run)
    assert [Path(n).name for n in members(archive) if n.endswith(".gz")] == [second.name]


def test_another_zlib_is_no_damage_and_writes_archives_that_open_anywhere(
    released, tmp_path, command, monkeypatch
):
    small = packed(released["own"], tmp_path / "small.tar.xz")
    monkeypatch.setattr(archives, "_zlib_is_classic", lambda: False)
    status, said = command("audit", small)
    assert status == 3 and "zlib" in said
    assert command("audit", packed(released["own"], tmp_path / "large.tar.xz"))[0] == 0


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda data: re.sub(rb'"times_us":\[', rb'"times_us":[1', data), "has changed"),
        (lambda data: re.sub(rb'"times_us":\[[^]]*', rb'"times_us":[', data), "samples.csv"),
        (lambda data: None, "not a plain file"),
    ],
)
def test_an_edit_inside_an_archive_fails_its_audit(project, tmp_path, command, edit, words):
    files = members(*published_paths(project))
    name = next(name for name in files if "/raw/reported" in name)
    status, said = command("audit", repacked(files | {name: edit(files[name])}, tmp_path / "a"))
    assert status == 1 and words in said


def test_an_archive_that_is_cut_or_swells_is_refused(project, tmp_path, command, monkeypatch):
    (archive,) = published_paths(project)
    (tmp_path / "cut").write_bytes(archive.read_bytes()[:-20])
    status, said = command("audit", tmp_path / "cut")
    assert status == 1 and "truncated" in said
    monkeypatch.setattr(unpacking, "_ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(unpacking, "_EXPANSION", 1)
    status, said = command("audit", archive)
    assert status == 1 and "unpacks" in said


@needs_git
def test_a_clone_has_five_files_no_dead_link_and_commands_that_work(
    project, tmp_path, command, monkeypatch
):
    origin = shutil.copytree(project, tmp_path / "origin")
    git(origin, "init", "--quiet")
    git(origin, "add", "--all")
    git(origin, "commit", "--quiet", "--message", "Publish")
    git(tmp_path, "clone", "--quiet", origin, clone := tmp_path / "clone")
    monkeypatch.chdir(clone)
    assert len(git(clone, "ls-files", "*/sweep/*").split()) == 5
    (tables,) = clone.glob("reports/*/*/tables.md")
    for file in (tables, clone / "README.md", clone / "reports/index.html"):
        links = re.findall(r'(?:\]\(|href=")([^)"]+)', file.read_text())
        assert links and all((file.parent / link).exists() for link in links)
    audit, _, report = map(shlex.split, re.findall("    kernelstudy (.*)", tables.read_text()))
    assert command(*audit)[0] == command("publish", "--check")[0] == 0
    assert command(*report)[0] == command(*audit)[0] == 0
    assert tables.with_name("sweeps.csv").exists() and not git(clone, "status", "--short")


def test_a_study_keeps_its_form_and_a_replaced_archive_stays_on_disk(tmp_path, command):
    def publish(ratio, name, *options):
        run = imported(tmp_path / "elsewhere", {"small": ratio}, name)
        assert command("publish", run, "--out", tmp_path, *options)[0] == 0
        return run

    publish(0.5, "plain")
    old = publish(0.5, "packed", "--archive")
    runs = publish(0.6, "new"), publish(0.6, "packed"), publish(0.6, "plain")
    names = [f"{runs[0].name}.tar.xz", f"{runs[1].name}.tar.xz", runs[2].name]
    assert [path.name for path in published_paths(tmp_path)] == names
    assert evidence(tmp_path / "provenance/packed" / old.name) == evidence(old)
    assert command("publish", "--check", "--out", tmp_path)[0] == 0


def test_a_published_run_changes_its_form_both_ways(tmp_path, command):
    run = imported(tmp_path, {"small": 0.5})
    before = evidence(run)
    for option, path in (("--archive", archives.archive_of(run)), ("--no-archive", run)) * 2:
        assert command("publish", run, option, "--out", tmp_path)[0] == 0
        assert published_paths(tmp_path) == [path] and evidence(run) == before
        assert command("publish", "--check", "--out", tmp_path)[0] == 0


def test_an_archive_loads_in_python_with_the_true_names(tmp_path):
    run = imported(tmp_path, {"=1+1": 0.5})
    results = kernelstudy.load_run(packed(run, tmp_path / "a.tar.xz"))
    assert results.summary == kernelstudy.load_run(run).summary
    assert {sample.case for sample in results.samples()} == {"=1+1"}


@needs_git
def test_git_takes_just_the_plots_that_a_marker_shows(project, tmp_path, command):
    root = shutil.copytree(project, tmp_path / "project")
    git(root, "init")

    def taken():
        files = git(root, "ls-files", "--others", "--exclude-standard").split()
        return [file.rpartition("/")[2] for file in files if file.endswith(".svg")]

    assert taken() == ["ratios-1.svg"]
    (root / "README.md").write_text("<!-- plot: sweep errors -->\n<!-- /plot -->\n")
    status, said = command("publish", "--check", "--out", root)
    assert status == 1 and "plots" in said
    assert command("publish", "--out", root)[0] == 0 and taken() == ["errors.svg"]
    assert "/plots/errors.svg)" in (root / "README.md").read_text()
    (root / "README.md").write_text("<!-- plot: sweep eror -->\n<!-- /plot -->\n")
    status, said = command("publish", "--out", root)
    assert status == 2 and "README.md:1:" in said and "eror" in said and not taken()


@needs_git
def test_a_report_without_plots_is_two_files_that_a_clone_can_check(released, tmp_path, command):
    root, clone = tmp_path / "root", tmp_path / "clone"
    root.mkdir()
    assert command("publish", "--archive", released["shipped"], "--out", root)[0] == 0
    for step in (["init"], ["add", "."], ["commit", "-m", "Publish"], ["clone", ".", clone]):
        git(root, *step)
    (report,), (archive,) = clone.glob("reports/*/*/"), clone.glob("provenance/*/*.xz")
    assert {file.name for file in report.iterdir()} == {"summary.csv", "tables.md"}
    assert command("publish", "--check", "--out", clone)[0] == 0
    tables = (report / "tables.md").read_text()
    (report / "tables.md").write_text(re.sub(r"takes \d", "takes 99", tables))
    assert command("publish", "--check", "--out", clone)[0] == 1
    assert command("report", archive, "--out", clone)[0] == 0
    assert (report / "index.html").exists() and not git(clone, "status", "--porcelain")


def test_publishing_a_run_judges_no_other_runs_outputs_but_a_check_does(
    project, tmp_path, monkeypatch
):
    root, judged = shutil.copytree(project, tmp_path / "project"), []

    def check_outputs(run, real=auditing.check_outputs):
        judged.append(run.plan.name)
        return real(run)

    monkeypatch.setattr(auditing, "check_outputs", check_outputs)
    assert main(["publish", str(imported(tmp_path, {"a": 0.5})), "--out", str(root)]) == 0
    assert not judged
    assert main(["publish", "--check", "--out", str(root)]) == 0
    assert judged == ["sweep"]
