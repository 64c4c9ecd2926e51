"""A snapshot, which names the run, holds whatever a variant is made from, and that is what runs."""

import os

import pytest
from studykit import RMSNORM_CPP, git
from trustkit import RMSNORM_PY, needs_compiler, try_study

from kernelstudy.base.errors import InputError
from kernelstudy.study.freezing.snapshot import take_snapshot

FILES = {
    "study.yaml": """\
name: frozen
ops: rmsnorm
shapes: 4x7
variants:
  a: {cpp: src/k.cpp:f, flags: -I include -Llib -lextra, files: [by_macro.h]}
  b: {python: py/k.py:f}
compare: a/b
""",
    "src/k.cpp": '\ufeff#include "near.h"\n#if 0\n  # include <flagged.h>\n#endif\n',
    "src/near.h": '#include "../shared/deep.h"\n',
    "shared/deep.h": '#include "../src/near.h"\n',
    "include/flagged.h": "",
    "lib/libextra.a": "",
    "by_macro.h": "",
    "py/k.py": "import helper\nfrom ..common import above\ndef f():\n  from package import inner\n",
    "py/helper.py": "SHADER = 'shader.metal'\n",
    "py/shader.metal": '#include "shader.h"\n',
    "py/shader.h": "",
    "py/package/__init__.py": "",
    "py/package/inner.py": "",
    "common/above.py": "",
}


@pytest.fixture
def study(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}#1\n")
    return tmp_path / "study.yaml"


@pytest.mark.parametrize("name", FILES)
def test_an_edit_that_keeps_the_size_and_mtime_changes_the_snapshot(study, name):
    before, file = take_snapshot(study), study.parent / name
    stat = file.stat()
    file.write_text(f"{FILES[name]}#2\n")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = take_snapshot(study)
    assert (after.files, after.spares) != (before.files, before.spares)


def test_an_unrelated_file_does_not(study):
    before = take_snapshot(study)
    (study.parent / "py/notes.py").write_text("")
    assert take_snapshot(study) == before


def test_an_absolute_include_is_refused_by_line(study):
    (study.parent / "src/near.h").write_text(f'\n#include "{study.parent}/by_macro.h"\n')
    with pytest.raises(InputError, match=r"near\.h:2: .*absolute"):
        take_snapshot(study)


def test_sources_on_both_sides_of_home_do_not_name_the_user(study, monkeypatch):
    monkeypatch.setenv("HOME", str(study.parent / "src"))
    snapshot = take_snapshot(study)
    assert not any("src" in name for name in snapshot.files)
    assert snapshot.study.variant("a").source["rmsnorm"].removesuffix(":f") in snapshot.files


def test_sources_that_share_no_folder_are_not_frozen_under_their_whole_paths(study):
    text = FILES["study.yaml"].replace("by_macro.h", __file__)
    names = take_snapshot(study, text).files
    assert not any(str(place)[1:] in name for place in (study.parent, __file__) for name in names)


ZEROS = "def rmsnorm(x, w):\n    return 0 * x\n"
STUDY = """\
name: s
ops: rmsnorm
shapes: 4x8
boundaries: e2e
compare: a/b
protocol: {blocks: 3, sample_ms: 0.01}
variants:
"""


def tried(project, **entries):
    variants = "".join(f"  {name}: {{{entry}}}\n" for name, entry in entries.items())
    project.write({"bench/s.yaml": STUDY + variants})
    return try_study(project.root / "bench/s.yaml", project.root / "work")


def test_each_variant_runs_its_own_copy_of_one_package(project, monkeypatch):
    adding = f"import sys; sys.path.insert(0, {str(project.root / 'good')!r})\n"
    project.write({f"{top}/lib/__init__.py": RMSNORM_PY for top in ("src", "good")})
    project.write({"bench/k.py": f"{adding}from lib import rmsnorm"})
    for words in (["init", "-b", "main"], ["add", "src"], ["commit", "-m", "first"]):
        git(project.root, *words)
    project.write({"src/lib/__init__.py": ZEROS})
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src"), prepend=os.pathsep)
    entry = "python: lib:rmsnorm, arrays: numpy"
    found = tried(
        project,
        a=entry,
        b=f"{entry}, rev: main",
        env=f"{entry}, env: {{PYTHONPATH: ../good}}",
        path="python: k.py:rmsnorm, arrays: numpy",
    )
    assert "wrong output" in str(found.fault("a"))
    assert all(map(found.passed, ("b", "env", "path")))


@needs_compiler
def test_further_sources_are_compiled_in(project):
    project.write(
        {
            "bench/k.cpp": "float epsilon();" + RMSNORM_CPP.replace("1e-5f", "epsilon()"),
            "bench/right.cpp": "float epsilon() { return 1e-5f; }",
            "bench/wrong.cpp": "float epsilon() { return 1; }",
        }
    )
    entry = "cpp: k.cpp:rmsnorm, sources: {}.cpp"
    found = tried(project, a=entry.format("right"), b=entry.format("wrong"))
    assert found.passed("a") and "wrong output" in str(found.fault("b"))


def test_an_operators_file_cannot_move_the_working_folder(project, monkeypatch):
    operator = "import os\nos.chdir('/')\ninputs = lambda M, N: {'x': (M, N)}\nreference = abs"
    project.write({"bench/op.py": operator, "bench/k.py": ""})
    monkeypatch.chdir(project.root)
    project.snapshot("python: k.py:f, arrays: numpy", ops="op.py")
    assert project.root.samefile(".")
