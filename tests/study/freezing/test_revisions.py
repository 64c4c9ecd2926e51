import shutil

import pytest
from studykit import SMALL_STUDY, git, write_study

from kernelstudy.base.errors import InputError
from kernelstudy.base.git import git_state
from kernelstudy.study.freezing.snapshot import take_snapshot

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


def test_a_git_hooks_variables_do_not_move_the_repositorys_top(tmp_path, monkeypatch):
    (tmp_path / "kernel.cpp").write_text("another")
    study = committed(tmp_path, kernel_cpp="wanted")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert take_snapshot(study).files["variants/b/kernel.cpp"] == b"wanted"
    assert not git_state(study.parent, [study]).dirty


@pytest.mark.parametrize("flag", ["-I", "-idirafter", "--include-directory=", "--include-path="])
def test_a_folder_of_headers_comes_from_the_revision_under_any_flag(tmp_path, flag):
    (tmp_path / "helper.h").write_text("old")
    text = STUDY.replace("rev: main", f"rev: main, flags: '{flag}{tmp_path}'")
    study = committed(tmp_path, text, kernel_cpp="#include <helper.h>\n")
    (tmp_path / "helper.h").write_text("new")
    snapshot = take_snapshot(study)
    assert snapshot.files["variants/b/helper.h"] == b"old"
    assert snapshot.study.variant("b").flags == (f"{flag}variants/b",)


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
        ("kernel.cpp:rmsnorm, rev", "new.cpp:rmsnorm, rev", "revision: new.cpp"),
    ],
)
def test_a_bad_revision_is_refused_by_line(tmp_path, old, new, message):
    study = committed(tmp_path, STUDY.replace(old, new))
    (study.parent / "new.cpp").touch()
    with pytest.raises(InputError, match=f"study.yaml:6: .*{message}"):
        take_snapshot(study)


def test_a_revision_needs_a_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(InputError, match="git repository"):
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


def test_a_tree_that_git_cannot_compare_with_its_commit_is_not_called_clean(tmp_path):
    study = committed(tmp_path)
    assert not git_state(tmp_path, [study]).dirty
    (tmp_path / ".git" / "index").write_text("damaged")
    assert git_state(tmp_path, [study]).dirty


def commit(folder, *paths):
    git(folder, "init", "-b", "main")
    git(folder, "add", *paths)
    git(folder, "commit", "-m", "change")


def both(entry):
    return f"{entry}, VENV", f"{entry}, VENV, rev: main"


@pytest.mark.parametrize("entry", ["python: k.py:f", "python: mine:f"])
@pytest.mark.parametrize("installed", ["editable", "copy", "wheel"])
def test_the_repositorys_package_comes_from_the_revision(project, entry, installed):
    project.write(
        {
            "bench/k.py": "from mine import f",
            "src/mine/__init__.py": "old = 1",
            "pyproject.toml": '[project]\nname = "my_project"\n',
        }
    )
    commit(project.root, "bench", "src", "pyproject.toml")
    project.write({"src/mine/__init__.py": "new = 1"})
    if installed == "editable":
        project.install_editable("my-project", "src")
    else:
        source = "." if installed == "copy" else None
        project.install("my-project", "1.0", {"mine/__init__.py": "new = 1"}, source=source)
    found = project.packages(*both(entry))
    assert found == {
        "a": {} if installed == "wheel" else {"mine": "new = 1"},
        "b": {"mine": "old = 1"},
    }


def test_a_package_that_has_moved_and_a_library_in_the_trees_environment_are_told_apart(project):
    project.write({"bench/k.py": "import mine, lib", "mine/__init__.py": "old = 1"})
    commit(project.root, "bench", "mine")
    project.write({"src/mine/__init__.py": "new = 1", f"{project.site}/lib.py": "loose = 1"})
    project.install_editable("mine", "src")
    assert project.packages(*both("python: k.py:f"))["b"] == {"mine": "old = 1", "lib": "loose = 1"}


def test_a_revisions_own_changes_to_its_path_are_followed(project):
    code = "import sys; sys.path.insert(0, {!r} + '/{}'); import lib"
    project.write({"bench/k.py": code.format(str(project.root), "then"), "then/lib.py": "old = 1"})
    commit(project.root, "bench", "then")
    project.write({"bench/k.py": code.format(str(project.root), "now"), "now/lib.py": "new = 1"})
    (project.root / "then/lib.py").unlink()
    found = project.packages(*both("python: k.py:f"))
    assert found == {"a": {"lib": "new = 1"}, "b": {"lib": "old = 1"}}


def test_a_submodule_comes_from_the_commit_that_the_revision_records(project):
    library, sub = project.root.with_name("library"), project.root / "third/lib"
    project.write({"bench/k.cpp": '#include "../third/lib/lib.h"', "../library/lib.h": "old"})
    commit(library, ".")
    commit(project.root, "bench")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", library, "third/lib")
    commit(project.root, "third")
    (sub / "lib.h").write_text("new")
    git(sub, "commit", "-am", "newer")
    files = project.snapshot("cpp: k.cpp:f", "cpp: k.cpp:f, rev: main").files
    assert [files[f"variants/{name}/third/lib/lib.h"] for name in "ab"] == [b"new", b"old"]
    shutil.rmtree(sub)
    assert project.snapshot("cpp: k.cpp:f, rev: main").files["variants/a/third/lib/lib.h"] == b"old"
    shutil.rmtree(project.root / ".git/modules")
    with pytest.raises(InputError, match="git submodule update"):
        project.snapshot("cpp: k.cpp:f, rev: main")


POINTER = f"version lfs/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("python: built:f, VENV", "imports built .*_c.so"),
        ("python: uses_new.py:f, VENV", "imports new "),
        ("python: lazy.py:f, VENV", "imports made "),
        ("python: large:f, VENV", "weights.bin: .* LFS"),
        ("python: json:loads", "nothing .* repository"),
        ("command: 'true'", "nothing .* repository"),
        ("command: python -m pure, env: {PYTHONPATH: ROOT/src}", "import pure "),
        ("cpp: k.cpp:f, flags: [\"'-IROOT/generated'\"]", "/generated"),
    ],
)
def test_what_a_revision_cannot_give_is_refused_with_the_remedy(project, entry, words):
    project.install_editable("mine", "src")
    project.write({f"src/{name}/__init__.py": "" for name in ("built", "large", "pure")})
    project.write({"bench/uses_new.py": "import new", "bench/k.cpp": ""})
    project.write({"src/large/weights.bin": POINTER})
    adding = f"import sys; sys.path.append({str(project.root / 'generated')!r})"
    project.write({"bench/lazy.py": f"{adding}\ndef f():\n  import made"})
    commit(project.root, "bench", "src")
    project.write({"src/built/_c.so": "", "src/new.py": "", "generated/made.py": ""})
    with pytest.raises(InputError, match=f"{words}.*git worktree add"):
        project.snapshot(f"{entry}, rev: main".replace("ROOT", str(project.root)))


@pytest.mark.parametrize("entry", ["python: k.py:f", "python: pkg/inner.py:f"])
def test_a_link_to_a_folder_leads_where_it_did_in_the_revision(project, entry):
    code = "from pkg import inner"
    project.write({"bench/k.py": code, "a/b/one/inner.py": "old = 1", "a/b/two/inner.py": "x = 1"})
    (link := project.root / "bench/pkg").symlink_to("../a/b/one")
    (project.root / "a/b/one/itself").symlink_to(".")
    commit(project.root, "bench", "a")
    link.unlink(), link.symlink_to("../a/b/two")
    files = project.snapshot(*both(entry)).files
    found = {name.split("/")[1]: text for name, text in files.items() if "inner.py" in name}
    assert found == {"a": b"x = 1", "b": b"old = 1"}
