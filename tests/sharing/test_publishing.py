import shutil
from dataclasses import replace

import pytest
from reportkit import MACHINE, case, imported, invent
from studykit import git

from kernelstudy.cli.main import main
from kernelstudy.sharing import publishing
from kernelstudy.sharing.published_runs import published_paths, slot_of

README = "Before\n<!-- headline -->\nstale\n<!-- /headline -->\nAfter\n"
RESULTS = """\
<!-- table: theirs -->
<!-- /table -->
<!-- plot: theirs -->
<!-- /plot -->
<!-- table: absent -->
<!-- /table -->
```
<!-- headline -->
```
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    (root / "docs").mkdir()
    (root / "README.md").write_text(README)
    (root / "docs/results.md").write_text(RESULTS)
    run = imported(root, {"small": 0.5, "large": 2.0})
    assert main(["publish", str(run), "--out", str(root)]) == 0
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "project")


def test_markers_are_filled_and_all_else_is_kept(root):
    (run,) = published_paths(root)
    readme, results = (root / "README.md").read_text(), (root / "docs/results.md").read_text()
    assert readme.startswith("Before\n<!-- headline -->\n") and "stale" not in readme
    assert readme.endswith("<!-- /headline -->\nAfter\n")
    assert f"[theirs](reports/theirs/{run.name}/tables.md) (imported, unchecked)" in readme
    assert "| large | 2.01 slower |" in results and "No run is published yet." in results
    assert f"(../reports/theirs/{run.name}/plots/ratios-1.svg)" in results
    assert results.endswith("```\n<!-- headline -->\n```\n")
    assert f'href="theirs/{run.name}/index.html"' in (root / "reports/index.html").read_text()


def test_publishing_again_changes_nothing(root, command):
    status, said = command("publish", "--out", root)
    assert status == 0 and "Updated" not in said
    assert command("publish", "--check", "--out", root)[0] == 0


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_takes_only_the_current_run_and_the_old_one_stays_on_disk(root, tmp_path, command):
    (old,) = published_paths(root)
    imported(root, {"small": 0.7}, "unpublished")
    new = imported(tmp_path / "elsewhere", {"small": 0.6})
    status, said = command("publish", new, "--out", root)
    assert status == 0 and f"git rm -rq --cached provenance/theirs/{old.name}" in said
    (root / "provenance/theirs" / new.name / "outputs").mkdir()
    (root / "provenance/theirs" / new.name / "outputs/big.bin").touch()
    (root / "reports/theirs" / new.name / "gate.md").touch()
    git(root, "init", "--quiet")
    taken = git(root, "ls-files", "--others", "--exclude-standard")
    assert f"reports/theirs/{new.name}/index.html" in taken
    assert f"provenance/theirs/{new.name}/samples.csv" in taken
    assert not [word for word in (old.name, "unpublished", "big.bin", "gate.md") if word in taken]
    assert command("audit", old)[0] == command("publish", "--check", "--out", root)[0] == 0
    assert old.name not in (root / "README.md").read_text()


def test_a_page_of_the_users_own_is_not_replaced_by_the_index(tmp_path, command):
    (page := tmp_path / "reports/index.html").parent.mkdir()
    page.write_text("mine")
    assert command("publish", "--out", tmp_path)[0] == 0
    status, said = command("publish", imported(tmp_path, {"small": 0.5}), "--out", tmp_path)
    assert status == 2 and str(page) in said
    assert page.read_text() == "mine"


def test_a_folder_of_the_users_own_is_no_report_without_a_run(root, command):
    (root / "reports/figures/2026").mkdir(parents=True)
    assert command("publish", "--check", "--out", root)[0] == 0


def test_each_kind_of_machine_keeps_its_own_current_run():
    provenance = invent({case(): {"a": 1, "b": 1}}, "a/b").run.provenance

    def slot(**fields):
        identity = replace(provenance.identity, machine=replace(MACHINE, **fields))
        return slot_of(replace(provenance, identity=identity))

    assert slot() == slot(memory_gib=8) != slot(cpu="Another")
    assert slot(gpu="A") == slot(gpu="A", cpu="Another") != slot(gpu="B")


@pytest.mark.parametrize(
    "pattern",
    [
        "README.md",
        "docs/results.md",
        "reports/index.html",
        "reports/*/*/tables.md",
        "provenance/*/*/summary.json",
    ],
)
def test_check_finds_an_edit_anywhere(root, command, pattern):
    (file,) = root.glob(pattern)
    file.write_text(edited := file.read_text().replace("slower", "faster"))
    status, said = command("publish", "--check", "--out", root)
    assert status == 1 and file.name in said and file.read_text() == edited
    mended = "provenance" not in pattern
    assert (command("publish", "--out", root)[0] == 0) == mended
    assert (command("publish", "--check", "--out", root)[0] == 0) == mended


@pytest.mark.parametrize("lost", ["provenance", "reports"])
def test_check_finds_a_run_or_a_report_without_the_other(root, command, lost):
    shutil.rmtree(root / lost / "theirs")
    status, said = command("publish", "--check", "--out", root)
    assert status == 1 and "reports/theirs" in said


def test_a_run_that_has_lost_its_provenance_is_damaged_evidence(root, command):
    (run,) = published_paths(root)
    (run / "provenance.json").unlink()
    status, said = command("publish", "--check", "--out", root)
    assert status == 1 and said.count(run.name) == 1


def test_check_finds_two_current_runs(root, command):
    second = imported(root, {"small": 0.6})
    (second / ".gitignore").unlink()
    status, said = command("publish", "--check", "--out", root)
    assert status == 1 and second.name in said and said.count(f"{second.parent.name}/") == 2


def test_a_damaged_or_oversized_run_is_not_published(root, command, monkeypatch):
    before = published_paths(root)
    damaged, large = imported(root, {"small": 0.6}), imported(root, {"small": 0.7})
    (damaged / "samples.csv").write_text("")
    assert command("publish", damaged, "--out", root)[0] == 1
    assert command("report", damaged, "--out", root)[0] == 1
    monkeypatch.setattr(publishing, "MAX_RUN_BYTES", 100)
    assert command("publish", large, "--out", root)[0] == 2
    assert published_paths(root) == before and len(list(root.glob("reports/*/*"))) == 1


def test_an_unclosed_marker_swallows_no_text(root, command):
    text = "Intro\n<!-- table: theirs -->\nMine\n<!-- table: theirs -->\n<!-- /table -->\n"
    (root / "README.md").write_text(text)
    status, said = command("publish", "--out", root)
    assert status == 2 and "README.md:2" in said and (root / "README.md").read_text() == text


def test_a_marker_after_a_byte_order_mark_is_filled_and_the_file_stays_private(root, command):
    (readme := root / "README.md").write_bytes(
        b"\xef\xbb\xbf<!-- headline -->\r\nstale\r\n<!-- /headline -->\r\n"
    )
    readme.chmod(0o600)
    assert command("publish", "--check", "--out", root)[0] == 1
    assert command("publish", "--out", root)[0] == 0
    assert readme.read_bytes().startswith(b"\xef\xbb\xbf<!-- headline -->\r\n\r\n| study")
    assert readme.stat().st_mode & 0o777 == 0o600
