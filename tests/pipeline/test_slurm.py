"""Against the private Slurm that .ci/slurm starts, and never any other."""

import json
import os
import subprocess

import pytest
from foreignkit import candidate, problem, write
from studykit import SMALL_STUDY, kernelstudy, runs, write_study

from kernelstudy.audit.auditing import audit_run

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif("KERNELSTUDY_TEST_SLURM" not in os.environ, reason="needs .ci/slurm"),
]
SLURM = (
    *("--profile", "slurm", "--slurm-no-account", "--slurm-status-command=squeue"),
    *("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks", "1"),
)


def test_a_study_runs_in_shards_whose_timed_jobs_hold_their_node(tmp_path):
    text = SMALL_STUDY.replace("17x65", "17x65, 3x17").replace("rounds: 2", "rounds: 1")
    write_study(tmp_path, text.replace("{rounds", "{shard_cases: 1, rounds"))
    done = kernelstudy("run", "study.yaml", *SLURM, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    (run,) = runs(tmp_path)
    audited = audit_run(run)
    machines = [record.machine for shard in audited.run.records for record in shard]
    assert machines == [audited.run.provenance.identity.machine] * 4
    assert machines[0].cores == os.cpu_count(), "this Slurm binds each task to its CPUs"

    jobs = subprocess.check_output(["squeue", "-h", "-t", "CD", "-o", "%k %h"], text=True)
    sharing = [line.split() for line in jobs.splitlines()]
    timed = [shares for job, shares in sharing if job.startswith(("rule_pilot", "rule_measure"))]
    assert timed == ["NO"] * 4
    assert {shares for job, shares in sharing if job.startswith("rule_build")} == {"OK"}


def test_a_suite_has_one_job_for_each_problem(tmp_path):
    pytest.importorskip("torch")
    files = {f"p/{name}.py": problem("return x.sin()") for name in ("a", "b")}
    write(tmp_path, files | {"c/a.py": candidate("return x"), "c/b.py": "class ModelNew("})
    command = "judge", "p", "c", "--quick", "--json", "out.json", *SLURM
    assert kernelstudy(*command, cwd=tmp_path).returncode == 2, (
        "a login node cannot tell the device"
    )
    done = kernelstudy(*command, "--device", "cpu", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    problems = json.loads((tmp_path / "out.json").read_text())["problems"]
    assert [one["candidates"][0]["verdict"] for one in problems] == ["wrong", "not built"]
    jobs = subprocess.check_output(["squeue", "-h", "-t", "CD", "-o", "%k %h"], text=True)
    assert [job.split()[1] for job in jobs.splitlines() if "rule_judge" in job] == ["NO"] * 2
