"""A command's stages fork their servers from one process, which ends with the command."""

import os
import subprocess
import sys

import psutil
import pytest
from studykit import write_study

from kernelstudy.engine.processes import preloader_client
from kernelstudy.study.freezing.snapshot import take_snapshot

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

# It prints its server and that server's parent, and keeps the server until its input ends.
STAGE = """
import sys, psutil
from kernelstudy.engine.processes.preloader_client import forked_server
server = forked_server(sys.stderr.fileno(), lambda: False)
print(*([server.pid, psutil.Process(server.pid).ppid()] if server else []), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path):
    study = take_snapshot(write_study(tmp_path)).study
    return lambda: preloader_client.started(study, os.environ, tmp_path, tmp_path / "preloader.log")


@pytest.fixture
def stage():
    stages = []

    def ask(variables):
        command = [sys.executable, "-c", STAGE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        stages.append(subprocess.Popen(command, env=os.environ | variables, **pipes))
        return [psutil.Process(int(pid)) for pid in stages[-1].stdout.readline().split()]

    yield ask
    for process in stages:
        process.communicate()
        assert process.returncode == 0


def are_gone(processes):
    alive = psutil.wait_procs(processes, timeout=10)[1]
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_each_stage_gets_its_own_fork_and_none_outlives_the_command(start, stage):
    with start() as variables:
        (first, parent), (second, same_parent) = stage(variables), stage(variables)
        assert first != second and parent == same_parent and parent.ppid() == os.getpid()
    assert are_gone([first, second, parent])


def test_a_stage_does_without_one_that_was_killed(start, stage):
    with start() as variables:
        server, parent = stage(variables)
        parent.kill()
        assert are_gone([server]) and stage(variables) == []


def test_a_job_that_the_command_did_not_start_gets_no_fork(start, stage):
    with start() as variables:
        ((name, value),) = variables.items()
        _, parent = stage(variables)
        assert stage({name: f"{parent.pid} {value.split()[1]}"}) == []
