"""One run meets every mishap in turn, and is then finished by the same command."""

import errno
import fcntl
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from studykit import COMMAND, runs, write_study

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.pipeline import disk_space
from kernelstudy.pipeline.prepare import prepare
from kernelstudy.pipeline.snakemake import owners, stage
from kernelstudy.study.freezing.snapshot import take_snapshot

STUDY = """\
name: mishaps
ops: [rmsnorm]
shapes: [3x17]
variants:
  a: {python: pausing.py:rmsnorm, arrays: numpy}
  b: {cpp: kernel.cpp:rmsnorm}
compare: [a/b]
protocol: {rounds: 3, blocks: 3, sample_ms: 0.01}
"""
# A process that loads this waits, once so many records exist, for as long as the test asks.
PAUSING = """
import os, pathlib, time
import numpy as np

home = pathlib.Path(os.environ["PAUSE_HOME"])
asked = home / f"pause-at-{len(list(home.glob('provenance/*/*/raw/*.gz')))}"
if asked.exists():
    print("logged in with", os.environ["PAUSE_TOKEN"], flush=True)
    asked.write_text(str(os.getpid()))
    asked.rename(home / "paused")
    while (home / "paused").exists():
        time.sleep(0.02)

def rmsnorm(x, w):
    return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5) * w
"""
PATIENCE_S, SECRET = 300, "correct-horse-7"


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words_of(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


class Scene:
    def __init__(self, home):
        self.home, self.started = home, []
        self.study = write_study(home, STUDY, pausing_py=PAUSING)

    def records(self):
        return {p.name: p.read_bytes() for p in self.home.glob("provenance/*/*/raw/*.gz")}

    def start(self):
        log = self.home / f"said-{len(self.started)}"
        with log.open("w") as stream:
            self.command = subprocess.Popen(
                [*COMMAND, "run", "study.yaml"],
                cwd=self.home,
                env=os.environ | {"PAUSE_HOME": str(self.home), "PAUSE_TOKEN": SECRET},
                stdout=stream,
                stderr=stream,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.started.append(psutil.Process(self.command.pid))
        self.said = log.read_text

    def pause(self, records):
        """Returns the worker that has paused, its stage, and Snakemake."""
        (self.home / f"pause-at-{records}").touch()
        (self.home / "paused").unlink(missing_ok=True)
        self.start()
        until(lambda: (self.home / "paused").exists() or self.command.poll() is not None)
        assert self.command.poll() is None, self.said()
        command = psutil.Process(self.command.pid)
        self.started += command.children(recursive=True)
        (snakemake,) = (p for p in command.children() if "snakemake" in words_of(p))
        (stage,) = (
            process
            for process in snakemake.children(recursive=True)
            if "kernelstudy.pipeline.snakemake.stage" in words_of(process)
            and "b" not in words_of(process)
        )
        return SimpleNamespace(worker=self.worker(), stage=stage, snakemake=snakemake)

    def worker(self):
        """The parent of the variant's own process, which is the one that has paused."""
        return psutil.Process(int((self.home / "paused").read_text())).parent()

    def ended(self):
        """The command's status, once nothing that it started is left."""
        status = self.command.wait(PATIENCE_S)
        until(lambda: not any(map(alive, self.started)))
        assert "Traceback" not in self.said()
        return status


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path / "mes études {1}")
    yield scene
    for process in filter(alive, scene.started):
        process.kill()


def full_disk(_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.long
def test_no_mishap_loses_a_round_leaves_an_orphan_or_needs_an_unlock(scene, monkeypatch, capfd):
    paused = scene.pause(0)  # in a build
    paused.snakemake.suspend()  # so that it is not the command's end that stops the worker
    paused.stage.kill()
    until(lambda: not alive(paused.worker))
    paused.snakemake.resume()
    assert scene.ended() == 1 and "resumes" in scene.said()

    scene.pause(1)
    with machine_lock().open("rb") as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    os.killpg(scene.command.pid, signal.SIGINT)
    assert scene.ended() == 130
    kept = scene.records()
    assert len(kept) == 1

    scene.pause(1).snakemake.kill()
    assert scene.ended() == 1

    scene.pause(1)
    scene.command.send_signal(signal.SIGINT)  # as a notebook does it
    assert scene.ended() == 130

    scene.pause(2)
    scene.command.kill()
    assert scene.ended() == -signal.SIGKILL
    assert kept.items() < scene.records().items()
    kept = scene.records()

    (scene.home / "paused").unlink()
    with ExitStack() as held, monkeypatch.context() as patch:
        job = prepare(take_snapshot(scene.study), scene.home, held).job
        patch.setattr(os, "environ", owners.claimed(os.environ) | {"PAUSE_HOME": str(scene.home)})
        patch.setattr(os, "fsync", full_disk)
        assert stage.main(str(job.work), os.devnull, "measure", "0", "1") == 2
    assert "No space left" in capfd.readouterr().err
    assert scene.records() == kept

    with holding(machine_lock()):  # as another study's round does
        (scene.home / "pause-at-2").touch()
        scene.start()
        until(lambda: "Waiting for another study" in scene.said())
        assert not (scene.home / "paused").exists()
    until((scene.home / "paused").exists)
    scene.worker().kill()
    (scene.home / "pausing.py").write_text("raise SystemExit('an edit reached the run')")
    assert scene.ended() == 0, scene.said()

    (run,) = runs(scene.home)
    assert kept.items() < scene.records().items()
    assert audit_run(run).audit.failures == ()
    logs = "".join(log.read_text() for log in scene.home.rglob("*.log"))
    assert "logged in with" in logs and SECRET not in logs


def test_a_stage_of_a_replaced_command_does_not_start(tmp_path, monkeypatch):
    with ExitStack() as held:
        job = prepare(take_snapshot(write_study(tmp_path)), tmp_path, held).job
    monkeypatch.setenv("KERNELSTUDY_OWNERS", "a-login-node:1")
    assert stage.main(str(job.work), os.devnull, "freeze") == stage.INTERRUPTED
    assert not runs(tmp_path)


def test_a_full_disk_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(
        disk_space.shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 30, free=4096)
    )
    with pytest.raises(OSError, match="No space left"):
        disk_space.require_space(tmp_path)
