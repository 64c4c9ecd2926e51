import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from studykit import ROOT, git_environment, runs

from kernelstudy import load_run

BIN = Path(sys.executable).parent
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def shell(script, folder, **variables):
    environment = git_environment() | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [file for file, _ in targets if not file.exists()] == []
    assert [(file, at) for file, at in targets if at and at not in anchors(file)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_test_script_and_example_that_is_named_exists(page):
    named = re.findall(
        r"(?<![\w/.-])(?:tests|studies|scripts|examples)/[\w./-]*\w", page.read_text()
    )
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.long
def test_the_readmes_python_example_prints_a_verdict(tmp_path):
    (tmp_path / "example.py").write_text(code_in(README, "python"))
    done = shell("python example.py", tmp_path)
    assert done.returncode == 0, done.stderr
    row = r"^\S+/\S+ .* [\d.]+ to [\d.]+ +(faster|slower|same|inconclusive)\b"
    assert re.search(row, done.stdout, re.M), done.stdout


@pytest.mark.long
def test_the_readmes_commands_work_in_a_checkout(tmp_path):
    for name in "Makefile", "Snakefile", "workflow", "profiles", "pyproject.toml":
        (tmp_path / name).symlink_to(ROOT / name)
    published = Path("provenance", "ragged-rmsnorm")
    shutil.copytree(ROOT / published, tmp_path / published)
    done = shell(code_in(README, "sh"), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    own = [load_run(run) for run in tmp_path.glob("provenance/my-rmsnorm/*/")]
    assert sorted(results.quick for results in own) == [False, True]

    # make uses this environment, the small study, and a suite of one test.
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
    script = textwrap.dedent("".join(re.findall(r"^    make .*\n", README.read_text(), re.M)))
    done = shell(script, tmp_path, MAKEFLAGS=f"INSTALLED= BIN={BIN} STUDY=mine/study.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "mine/before" in done.stdout and "1 passed" in done.stdout


@pytest.mark.long
def test_the_tutorials_commands_lead_from_init_to_a_gate(tmp_path):
    done = shell(code_in(ROOT / "docs" / "tutorial.md", "sh"), tmp_path)
    assert done.returncode == 0 and (tmp_path / "gate.md").exists(), done.stdout + done.stderr

    gated, quick = sorted(map(load_run, runs(tmp_path)), key=lambda results: results.quick)
    assert (quick.quick, quick.summary[0].rounds, quick.failures) == (True, 6, ())
    assert (gated.quick, gated.failures) == (False, ()) and gated.summary[0].rounds in (8, 12)
    tidied = {
        name: "#pragma" not in next(gated.path.glob(f"sources/**/{name}/**/*.cpp")).read_text()
        for name in ("mine", "main")
    }
    assert tidied == {"mine": True, "main": False}
    slower = gated.summary[0].verdict == "slower"
    assert ("exit status 1" in done.stdout) == slower
    assert ("fails: slower" in (tmp_path / "gate.md").read_text()) == slower
