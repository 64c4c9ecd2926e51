"""Against the private Slurm that .ci/slurm starts, and never any other."""

import os
import subprocess

import pytest
from studykit import SMALL_STUDY, kernelstudy, runs, write_study

from kernelstudy.audit.auditing import audit_run

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif("KERNELSTUDY_TEST_SLURM" not in os.environ, reason="needs .ci/slurm"),
]


def test_a_study_runs_in_shards_whose_timed_jobs_hold_their_node(tmp_path):
    text = SMALL_STUDY.replace("17x65", "17x65, 3x17").replace("rounds: 2", "rounds: 1")
    write_study(tmp_path, text.replace("{rounds", "{shard_cases: 1, rounds"))
    done = kernelstudy(
        *("run", "study.yaml", "--profile", "slurm", "--slurm-no-account"),
        *("--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=1"),
        *("--seconds-between-status-checks", "1"),
        cwd=tmp_path,
    )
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
