"""A user's Snakefile, bare Snakemake, the command line and Python all reach one run."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import pytest
from studykit import RMSNORM_CPP, ROOT, SMALL_STUDY, kernelstudy, runs, write_study
from trustkit import read_document, write_document

from kernelstudy import MissingError, run_study
from kernelstudy.audit import integrity
from kernelstudy.cli.main import main
from kernelstudy.pipeline.gating import hold_gate
from kernelstudy.pipeline.host import describe_host
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.pipeline.rules.study import show_results
from kernelstudy.pipeline.snakemake import owners, stage
from kernelstudy.pipeline.snakemake.options import only_looks
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.store.folder import RunFolder
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.study.parsing.study_file import read_study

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


def everything(folder):
    paths = (path for path in folder.rglob("*") if ".snakemake" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def measured_on(folder):
    (run,) = runs(folder)
    return RunFolder(run).record("reported", 0, 0).started[:16].replace("T", " ")


def prepared(folder, held):
    return prepare(take_snapshot(folder / "study.yaml"), folder, held).job


@pytest.fixture
def copy(home, tmp_path):
    return shutil.copytree(home, tmp_path / "copy")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("module"), STUDY).parent
    (folder / "Snakefile").write_text(SNAKEFILE)
    done = snakemake(folder, "table.csv")
    assert done.returncode == 0, done.stderr
    return folder


def test_every_job_writes_its_own_log(home):
    (logs,) = home.glob(".kernelstudy/small/*/logs")
    for name in (
        "freeze",
        "build/a/0",
        "pilot/0/0",
        "reported/0/0",
        "summarize",
        "audit",
        "report",
    ):
        first, *_, last = (logs / f"{name}.log").read_text().splitlines()
        assert " Started: " in first and last.endswith(" Finished.")


def test_every_rule_has_a_docstring_and_a_log():
    texts = (file.read_text() for file in (ROOT / "workflow").rglob("*") if file.is_file())
    rules = [rule for text in texts for rule in re.split(r"(?m)^rule ", text)[1:]]
    assert len(rules) >= 12
    for rule in rules:
        assert re.match(r'\w+:\n    """', rule) and "    log:\n" in rule and "{log:q}" in rule


def test_a_dry_run_of_a_finished_run_has_nothing_to_do_and_changes_nothing(home):
    before = everything(home)
    done = snakemake(home, "table.csv", "-n")
    assert "Nothing to be done" in done.stderr + done.stdout
    assert everything(home) == before


@pytest.mark.long
def test_a_dry_run_neither_waits_for_a_command_at_work_nor_touches_its_run(copy):
    (run,) = runs(copy)
    document = read_document(run / "provenance.json")
    write_document(run / "provenance.json", document | {"digest": ""})
    (run / "raw/reported-s000-r000.json.gz").unlink()  # though its receipt is still there
    with ExitStack() as held:
        job = prepared(copy, held)
        (job.work / "receipts/reported/0").mkdir(parents=True)
        (job.work / "receipts/reported/0/0").touch()
        before = everything(copy)
        for done in (
            snakemake(copy, "table.csv", "-np"),
            kernelstudy("run", "study.yaml", "--", "--dry-run", cwd=copy),
        ):
            assert re.findall(r"rule (?:timing_)?(pilot|measure):", done.stdout) == ["measure"]
        assert everything(copy) == before


@pytest.mark.parametrize(
    ("options", "looks"),
    [
        ("-np", True),
        ("--dryrun", True),
        ("--dag", True),
        ("--lint", True),
        ("-k", False),
        ("-?", False),
    ],
)
def test_options_that_run_no_job_are_known(options, looks):
    assert only_looks([options]) == looks


def test_the_stages_audit_a_run_once(copy, monkeypatch):
    shutil.rmtree(copy / "reports")
    with ExitStack() as held:
        job = prepared(copy, held)
    assert job.finished_steps() == ["summarize"]
    monkeypatch.setattr(integrity, "check_files", hashing := Mock(wraps=integrity.check_files))
    monkeypatch.setattr(os, "environ", owners.claimed(os.environ))
    for words in (["audit"], ["report"], ["study", "0"]):
        assert stage.main(str(job.work), os.devnull, *words) == 0
    assert hashing.call_count == 1 and (job.report / "index.html").exists()


@pytest.mark.parametrize("name", ["summary.json", "provenance.json"])
def test_asking_again_notices_damage_and_again_gets_past_it(copy, command, name):
    (run,) = runs(copy)
    (run / name).write_text("{")
    status, said = command("run", copy / "study.yaml", "--out", copy)
    assert status == 1 and name in said and "add --again" in said
    with ExitStack() as held:
        job = prepare(take_snapshot(copy / "study.yaml"), copy, held, again=True).job
    assert job.work.name == f"{run.name}-2"


def test_only_a_result_that_was_not_measured_now_says_so(copy):
    with ExitStack() as held:
        job = prepared(copy, held)
    assert notices(replace(job, stored_rounds=0)) == []
    with pytest.raises(MissingError):  # one round gives the gate nothing to judge
        hold_gate(job, replace(show_results(job)[1], cases=()), set(), None)
    assert f"{measured_on(copy)} UTC" in (job.report / "gate.md").read_text()


def test_the_workflow_loads_as_a_module_whose_users_rules_run_once(home):
    assert "rmsnorm-17x65" in (home / "table.csv").read_text()
    again = snakemake(home, "table.csv")
    assert "Nothing to be done" in again.stderr + again.stdout


def test_asking_bare_snakemake_again_shows_the_result_and_measures_nothing(home):
    before = evidence(home)
    done = bare(home, "study.yaml")
    assert done.returncode == 0 and "index.html" in done.stdout
    assert measured_on(home) in done.stdout and "--again" in done.stdout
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


def test_again_adds_a_repeat_and_an_edit_that_keeps_the_mtime_starts_a_new_run(copy):
    def name(again=False):
        with ExitStack() as held:
            return prepare(take_snapshot(copy / "study.yaml"), copy, held, again).job.work.name

    (run,), kernel = runs(copy), copy / "kernel.cpp"
    assert (name(), name(again=True)) == (run.name, f"{run.name}-2")
    was = kernel.stat()
    kernel.write_text(RMSNORM_CPP.replace("sum", "mus"))
    os.utime(kernel, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert not name().startswith(run.name)


def test_bare_snakemake_draws_its_graph_without_cores_and_writes_nothing(tmp_path):
    write_study(tmp_path, STUDY)
    before = everything(tmp_path)
    options = ["--snakefile", ROOT / "Snakefile", "--dag", "--config", "study=study.yaml"]
    graph = subprocess.check_output([sys.executable, "-m", "snakemake", *options], cwd=tmp_path)
    assert b"digraph" in graph and b"measure" in graph
    assert everything(tmp_path) == before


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
    assert any("does not compile" in log.read_text() for log in tmp_path.rglob("build/*/0.log"))


@pytest.mark.long
@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_study_works_where_home_cannot_be_written(tmp_path, verb):
    write_study(tmp_path, STUDY)
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    done = kernelstudy(verb, "study.yaml", cwd=tmp_path, env=kept | {"HOME": os.devnull})
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert "1 case" in done.stdout and "Not measured now" not in done.stdout


def test_snakemake_plans_1000_cases_as_shards(tmp_path, capfd):
    shapes = ", ".join(f"3x{width}" for width in range(1, 1001))
    study = write_study(tmp_path, SMALL_STUDY.replace("17x65", shapes))
    assert main(["run", str(study), "--out", str(tmp_path), "--", "-n"]) == 0
    assert capfd.readouterr().out.count("rule measure:") == 5
    assert {path.name for path in tmp_path.iterdir()} == {"study.yaml", "kernel.cpp"}


def test_a_slurm_node_has_the_cores_of_the_job_and_not_of_the_question(tmp_path):
    launcher = ["env", "SLURM_JOB_CPUS_PER_NODE=4096(x2),8"]
    assert describe_host(read_study(write_study(tmp_path)), [], launcher).machine.cores == 4096
