"""What a snapshot names is what then runs."""

import os

from studykit import RMSNORM_CPP, git
from trustkit import RMSNORM_PY, needs_compiler, try_study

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
