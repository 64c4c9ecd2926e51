import shutil
from dataclasses import replace

import pytest
from reportkit import imported
from studykit import git

from kernelstudy.base.git import GitState
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.seal import write_provenance

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def root(tmp_path):
    git(tmp_path, "init", "--quiet", "--initial-branch=main", "project")
    commit(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def run(tmp_path):
    return imported(tmp_path / "elsewhere", {"small": 0.5})


def test_the_clone_that_made_a_run_passes_once_it_pulls_it_as_published(root, run, command):
    git(root.parent, "clone", "--quiet", root, clone := root.parent / "clone")
    shutil.copytree(run, made := clone / "provenance/theirs" / run.name)
    assert command("report", made, "--out", clone)[0] == 0
    assert command("publish", made, "--out", root)[0] == 0
    commit(root)
    git(clone, "pull", "--quiet")
    assert command("publish", "--check", "--out", clone)[0] == 0
    (clone / "reports/theirs" / run.name / ".gitignore").write_text("*\n")
    status, said = command("publish", "--check", "--out", clone)
    assert status == 1 and "git ignores it" in said


def test_outputs_that_outlast_their_run_are_no_run_and_stay_out_of_git(root, run, command):
    shutil.copytree(run, made := root / "provenance/theirs" / run.name)
    (made / "outputs").mkdir()
    (made / "outputs/big.bin").touch()
    assert command("publish", made, "--out", root)[0] == 0
    commit(root)
    git(root, "rm", "--quiet", "-r", "provenance/theirs", "reports/theirs")
    assert command("publish", "--out", root)[0] == 0
    assert command("publish", "--check", "--out", root)[0] == 0
    assert (made / "outputs/big.bin").exists()
    assert not git(root, "ls-files", "--others", "--exclude-standard")


@pytest.mark.parametrize("form", ["--archive", "--no-archive"])
def test_a_clone_has_all_that_is_published_whatever_the_project_ignores(root, run, command, form):
    (root / ".gitignore").write_text("*.csv\n*.json\n*.pdf\n*.xz\n")
    assert command("publish", run, form, "--out", root)[0] == 0
    commit(root)
    git(root.parent, "clone", "--quiet", root, clone := root.parent / "clone")
    status, said = command("publish", "--check", "--out", clone)
    assert status == 0 and run.name in said, said


def publish_from(state, run, root, command):
    write_provenance(RunFolder(run), replace(RunFolder(run).provenance(), git=state))
    status, said = command("publish", run, "--out", root)
    assert status == 0
    commit(root)
    return said


def test_a_run_from_an_earlier_commit_passes_wherever_the_history_is_whole(root, run, command):
    assert "but" not in publish_from(GitState(commit(root), dirty=False), run, root, command)
    check = ("publish", "--check", "--require", "commit", "--out")
    assert command(*check, root)[0] == 0
    git(root.parent, "clone", "--quiet", "--depth=1", root.as_uri(), "cut")
    status, said = command(*check, root.parent / "cut")
    assert status == 1 and "shallow" in said


@pytest.mark.parametrize("problem", ["names no commit", "uncommitted", "not in the history"])
def test_a_run_that_no_commit_gives_is_named_and_fails_only_on_request(root, run, command, problem):
    git(root, "switch", "--quiet", "--create", "aside")
    aside = commit(root)
    git(root, "switch", "--quiet", "main")
    state = {
        "names no commit": None,
        "uncommitted": GitState(git(root, "rev-parse", "HEAD"), dirty=True),
        "not in the history": GitState(aside, dirty=False),
    }[problem]
    assert problem in publish_from(state, run, root, command)
    for options, wanted in (([], 0), (["--require", "commit"], 1)):
        status, said = command("publish", "--check", *options, "--out", root)
        assert status == wanted and problem in said


def test_a_commit_is_required_only_by_the_check(root, run, command):
    assert command("publish", run, "--require", "commit", "--out", root)[0] == 2
    assert not (root / "provenance").exists()
