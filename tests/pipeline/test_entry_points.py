"""A user's Snakefile, bare Snakemake, the command line and Python all reach one run."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from studykit import RMSNORM_CPP, ROOT, SMALL_STUDY, kernelstudy, runs, write_study

from kernelstudy import run_study
from kernelstudy.cli.main import main
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.study.freeze import take_snapshot

(SNAKEFILE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
STUDY = SMALL_STUDY.replace("rounds: 2", "rounds: 1")


def snakemake(folder, *words):
    command = [sys.executable, "-m", "snakemake", *map(str, words), "--cores", "all"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def bare(folder, study):
    return snakemake(folder, "--snakefile", ROOT / "Snakefile", "--config", f"study={study}")


def evidence(folder):
    files = (path for path in (folder / "provenance").rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("module"), STUDY).parent
    (folder / "Snakefile").write_text(SNAKEFILE)
    done = snakemake(folder, "table.csv")
    assert done.returncode == 0, done.stderr
    return folder


def test_the_workflow_loads_as_a_module_whose_users_rules_run_once(home):
    assert "rmsnorm-17x65" in (home / "table.csv").read_text()
    again = snakemake(home, "table.csv")
    assert "Nothing to be done" in again.stderr + again.stdout


def test_asking_bare_snakemake_again_shows_the_result_and_measures_nothing(home):
    before = evidence(home)
    done = bare(home, "study.yaml")
    assert done.returncode == 0 and "index.html" in done.stdout
    assert evidence(home) == before


def test_asking_the_command_again_restores_a_lost_report_and_measures_nothing(home):
    before = evidence(home)
    shutil.rmtree(home / "reports")
    assert main(["run", str(home / "study.yaml"), "--out", str(home), "--cores", "1"]) == 0
    assert evidence(home) == before and any(home.glob("reports/*/*/index.html"))


def test_python_finds_the_same_run(home):
    results = run_study(home / "study.yaml", home)
    assert [results.path] == runs(home)
    assert {sample.variant for sample in results.samples()} == {"a", "b", "twin"}


def test_again_adds_a_repeat_and_an_edit_that_keeps_the_mtime_starts_a_new_run(home, tmp_path):
    copy = shutil.copytree(home, tmp_path / "copy")

    def name(again=False):
        with ExitStack() as held:
            return prepare(take_snapshot(copy / "study.yaml"), copy, held, again).job.work.name

    (run,), kernel = runs(copy), copy / "kernel.cpp"
    assert (name(), name(again=True)) == (run.name, f"{run.name}-2")
    was = kernel.stat()
    kernel.write_text(RMSNORM_CPP.replace("sum", "mus"))
    os.utime(kernel, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert not name().startswith(run.name)


def test_bare_snakemake_gives_one_message_for_a_bad_study(tmp_path):
    done = bare(tmp_path, write_study(tmp_path, STUDY.replace("shapes", "shaeps")))
    said = done.stdout + done.stderr
    assert done.returncode and "study.yaml:3:" in said and "Traceback" not in said


def test_a_compile_error_exits_2_with_one_message_and_leaves_no_run(tmp_path):
    write_study(tmp_path, STUDY, kernel_cpp=RMSNORM_CPP.replace("sum = 0;", "sum = 0"))
    done = kernelstudy("run", "study.yaml", cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("does not compile") == 1
    assert "kernel.cpp:" in done.stderr and "Traceback" not in done.stderr
    assert not runs(tmp_path)


def test_snakemake_plans_1000_cases_as_shards(tmp_path, capfd):
    shapes = ", ".join(f"3x{width}" for width in range(1, 1001))
    study = write_study(tmp_path, SMALL_STUDY.replace("17x65", shapes))
    assert main(["run", str(study), "--out", str(tmp_path), "--", "-n"]) == 0
    assert capfd.readouterr().out.count("rule measure:") == 5 * 2
    assert not runs(tmp_path)
