import importlib.util

import pytest
from reportkit import imported

from kernelstudy.base import shipped
from kernelstudy.cli.main import main
from kernelstudy.pipeline.terminal import doctor
from kernelstudy.problems import OPERATORS


# The tutorial's test runs the C++ one.
@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "needs"), [("python", "numpy"), ("triton", "triton"), ("metal", "mlx")]
)
def test_init_writes_a_study_that_passes_its_check(tmp_path, kind, needs, capfd):
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    assert main(["init", str(tmp_path / "new"), "--kind", kind]) == 0
    assert main(["check", str(tmp_path / "new" / "study.yaml")]) == 0
    assert "skipped" not in capfd.readouterr().out


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "kernel.cpp").write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_init_asks_for_a_folder_in_place_of_a_file(tmp_path, capsys):
    (tmp_path / "study.yaml").touch()
    assert main(["init", str(tmp_path / "study.yaml")]) == 2
    assert "Name a folder" in capsys.readouterr().err


def test_audit_takes_every_run_that_a_wildcard_gives(tmp_path, capsys):
    runs = [imported(tmp_path, {"small": ratio}) for ratio in (0.5, 0.6)]
    audit = ["audit", *map(str, runs)]
    assert main(audit) == 0
    assert capsys.readouterr().out.count("Audit passed") == 2
    assert main([*audit, "--digest", "0" * 12]) == 2
    (runs[1] / "samples.csv").write_text("")
    assert main(audit) == 1
    assert capsys.readouterr().out.endswith(f"{runs[1]}:\n")


def test_audit_names_the_run_that_was_meant(tmp_path, capsys):
    run = imported(tmp_path, {"small": 0.5})
    report = run.parents[2] / "reports" / run.parent.name / run.name
    for near in (run.parent, run.parents[1], report):
        assert main(["audit", str(near)]) == 2
        assert str(run) in capsys.readouterr().err


def test_a_folder_stands_for_its_study_file(tmp_path):
    (tmp_path / "study.yaml").touch()
    assert shipped.find_study(str(tmp_path)) == tmp_path / "study.yaml"


@pytest.mark.parametrize(
    ("command", "stopped", "resumes"),
    [
        ("run study.yaml", "cli.run.execute", True),
        ("judge problem.py new.py", "judge.judging.by_run", False),
        ("judge . .", "judge.suite.command.judge_suite", True),
        ("judge . . --again", "judge.suite.command.judge_suite", False),
    ],
)
def test_ctrl_c_promises_to_resume_only_where_that_is_true(
    command, stopped, resumes, monkeypatch, capsys
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"kernelstudy.{stopped}", interrupt)
    assert main(command.split()) == 130
    assert ("resumes" in capsys.readouterr().err) == resumes


def test_list_shows_every_operator_and_study(capsys):
    assert main(["list"]) == 0
    said = capsys.readouterr().out
    assert all(f"  {name}" in said for name in [*OPERATORS, *shipped.study_names()])


def test_doctor_names_a_missing_compiler_and_still_exits_0(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "my-compiler")
    assert main(["doctor"]) == 0
    assert "my-compiler  absent" in capsys.readouterr().out


def test_doctor_names_settings_that_disturb_timing(tmp_path):
    assert not list(doctor.settings(tmp_path))
    file = tmp_path / "devices/system/cpu/cpu0/cpufreq/scaling_governor"
    file.parent.mkdir(parents=True)
    file.write_text("powersave")
    (governor,) = doctor.settings(tmp_path)
    assert "powersave" in governor


def test_doctor_names_a_containers_cpu_quota(monkeypatch):
    monkeypatch.setattr(doctor.cgroups, "cpu_quota_cores", lambda: 1.5)
    assert any("1.5 cores" in line for line in doctor.disturbances())


def test_a_folder_comes_before_a_shipped_study_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "calibration"]) == 0
    assert shipped.find_study("calibration").resolve() == tmp_path / "calibration/study.yaml"
