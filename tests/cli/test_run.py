import subprocess
import sys

import pytest
from studykit import ROOT, SMALL_STUDY, runs, write_study

from kernelstudy.cli.main import main
from kernelstudy.pipeline.terminal.estimate import expected_s
from kernelstudy.study.parsing.study_file import read_study

UNPLANNED = SMALL_STUDY.replace("rounds: 2, ", "")
HUNDRED = UNPLANNED.replace("17x65", ", ".join(f"3x{n}" for n in range(1, 101)))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(text, *options):
        monkeypatch.chdir(write_study(tmp_path, text).parent)
        status = main(["run", "study.yaml", *options])
        assert not runs(tmp_path)
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shapes", "shaeps", "study.yaml:3: "),
        ("[rmsnorm]", "[rmsnrom]", "study.yaml:2: "),
        ("a/b", "a/c", "study.yaml:7: "),
        ("17x65", "17xx65", "study.yaml:3: "),
        ("a: {cpp: kernel", "a: {cpp: absent", "study.yaml:5: "),
    ],
)
def test_bad_input_exits_2_with_one_line(run, old, new, message):
    status, said = run(SMALL_STUDY.replace(old, new))
    assert status == 2 and message in said and said.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--rounds", "0"], 2, "--rounds must be"),
        (["--summary", "x.md"], 2, "--fail-on"),
        (["--config", "a=b"], 2, "--config"),
        (["--out", "kernel.cpp"], 2, "kernel.cpp"),
        (["--quik"], 2, "unrecognized arguments: --quik"),
        (["--describe-with", "false"], 3, "Check --describe-with"),
    ],
)
def test_a_bad_option_is_named(run, options, status, message):
    found, said = run(SMALL_STUDY, *options)
    assert found == status and message in said


def test_no_compiler_exits_3(run, monkeypatch):
    monkeypatch.setenv("CXX", "absent-compiler")
    status, said = run(SMALL_STUDY)
    assert status == 3 and "no C++ compiler" in said


def test_a_dry_run_shows_cases_and_time_and_writes_nothing(run, tmp_path):
    status, said = run(SMALL_STUDY, "--dry-run")
    assert status == 0 and "rmsnorm-17x65-float32-native-t1" in said and "Expected time" in said
    assert {path.name for path in tmp_path.iterdir()} == {"study.yaml", "kernel.cpp"}


def test_the_expected_time_of_a_gpu_study_is_near_its_measured_one():
    measured_s = 300  # docs/commands.md
    assert 1 / 2 < expected_s(read_study(ROOT / "studies/triton-training.yaml")) / measured_s < 2


def test_a_gate_plans_its_rounds_from_the_number_of_comparisons(run):
    assert "12 rounds" in run(UNPLANNED, "--fail-on", "slower", "--dry-run")[1]
    assert "20 rounds" in run(HUNDRED, "--fail-on", "slower", "--dry-run")[1]


def test_a_gate_refuses_rounds_that_could_never_fail(run):
    status, said = run(HUNDRED.replace("{blocks", "{rounds: 10, blocks"), "--fail-on", "slower")
    assert status == 2 and "study.yaml:8: 10 rounds" in said
    assert run(HUNDRED, "--fail-on", "slower", "--rounds", "11")[0] == 2


def test_help_imports_no_heavy_library():
    program = "import sys, kernelstudy.cli.main as m; m.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "snakemake", "rich", "msgspec", "psutil"}.intersection(loaded)


def test_a_dry_run_takes_a_users_own_operator(capsys):
    assert main(["run", str(ROOT / "examples" / "matmul" / "study.yaml"), "--dry-run"]) == 0
    assert "matmul-" in capsys.readouterr().out
