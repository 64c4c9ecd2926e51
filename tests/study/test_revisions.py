import pytest
from studykit import SMALL_STUDY, git, write_study

from kernelstudy.base.errors import InputError
from kernelstudy.base.git import git_state
from kernelstudy.study.freeze import take_snapshot

STUDY = SMALL_STUDY.replace(
    "b: {cpp: kernel.cpp:rmsnorm}", "b: {cpp: kernel.cpp:rmsnorm, rev: main}"
)


def committed(folder, text=STUDY, **files):
    study = write_study(folder / "sub dir", text, **files)
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return study


def test_each_side_is_frozen_with_its_own_headers(tmp_path):
    (tmp_path / "helper.h").write_text("old")
    study = committed(tmp_path, kernel_cpp='#include "../helper.h"\n')
    (tmp_path / "helper.h").write_text("new")
    snapshot = take_snapshot(study)
    assert snapshot.files["variants/a/helper.h"] == b"new"
    assert snapshot.files["variants/b/helper.h"] == b"old"
    assert snapshot.study.variant("b").commit == git(tmp_path, "rev-parse", "main")


def test_a_revision_keeps_files_that_the_working_tree_has_lost(tmp_path):
    text = STUDY.replace("cpp: kernel.cpp:rmsnorm, rev", "python: old.py:f, rev")
    study = committed(tmp_path, text, old_py="import helper", helper_py="x = 1")
    for name in ("old.py", "helper.py"):
        (study.parent / name).unlink()
    assert take_snapshot(study).files["variants/b/helper.py"] == b"x = 1"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rev: main", "rev: mian", "knows no revision 'mian'"),
        ("rev: main", "rev: --all", "knows no revision '--all'"),
        ("kernel.cpp:rmsnorm, rev", "new.cpp:rmsnorm, rev", "no such file at that revision"),
    ],
)
def test_a_bad_revision_is_refused_by_line(tmp_path, old, new, message):
    study = committed(tmp_path, STUDY.replace(old, new))
    (study.parent / "new.cpp").touch()
    with pytest.raises(InputError, match=f"study.yaml:6: .*{message}"):
        take_snapshot(study)


def test_a_revision_needs_a_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(InputError, match="in no git repository"):
        take_snapshot(write_study(tmp_path, STUDY))


@pytest.mark.parametrize(("new", "dirty"), [("notes.txt", False), ("other.cpp", True)])
def test_a_source_that_was_never_added_is_an_uncommitted_change(tmp_path, new, dirty):
    file = committed(
        tmp_path, SMALL_STUDY.replace("b: {cpp: kernel", "b: {cpp: other"), other_cpp=""
    )
    (file.parent / new).touch()
    git(file.parent, "rm", "--cached", "--ignore-unmatch", new)
    git(tmp_path, "commit", "--allow-empty", "-m", "Leave it out")
    assert git_state(tmp_path, take_snapshot(file).paths).dirty == dirty
