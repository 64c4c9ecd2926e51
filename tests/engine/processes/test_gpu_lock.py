"""A variant's time limit is paused while others hold the GPU's lock, and at no other time."""

import fcntl
import io
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kernelstudy.base import locks
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes import activity_board, supervisor
from kernelstudy.engine.processes.variant_processes import has_open
from kernelstudy.engine.trial import Stopped, Trial, Worker
from kernelstudy.live.timing.callers_process import CallersThreads
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.model.study import Study, Variant, case_of
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.gpu_lock import holding_the_gpu
from kernelstudy.variants.own_process.client import VariantProcess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only CUDA takes this lock")
DAY_S = 86_400


def is_held(file):
    with open(file) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def tunes(file):
    with holding_the_gpu(alone=True):
        return is_held(file)


def makes_inputs(file):
    with holding_the_gpu(alone=False):
        return is_held(file)


def hangs_with_the_lock(file):
    with holding_the_gpu(alone=True):
        time.sleep(DAY_S)


def asks_for_ever(file):
    while True:
        tunes(file)


def asks_twice(file):
    with holding_the_gpu(alone=True):
        tunes(file)


def waits_for_itself(file):
    with locks.holding(file):
        tunes(file)


class Build:
    """One variant's turn, in a process of its own, on a clock that only the test moves."""

    def __init__(self, folder, monkeypatch):
        self.file, self.now_s = folder / "gpu", 1.0
        self.file.touch()
        for module in (activity_board, supervisor):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now_s))
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        self.process = VariantProcess.fresh(1, "", {"PYTHONPATH": path})
        self.process.stop_for = self.overrun
        self.board = activity_board.ActivityBoard(-1)
        case = case_of(OPERATORS["rmsnorm"].problem((5, 33), "float32"), "e2e", 1)
        variant = Variant("a", "python", {"rmsnorm": "a.py:a"}, arrays="numpy")
        record = CaseRecord(case.id, [Outcome("a")])
        study = Study("lock", "", "cpu", (case,), (variant,), ())
        request = Request(study, Workspace(folder, folder, folder, self.file), "build", 0, [record])
        worker = Worker(request, self.board, CallersThreads(), {("a", False): self.process}, 0)
        self.trial = Trial(worker, case, record)

    def overrun(self):
        return supervisor.overrun(self.board.read(), [self.process.pid], float("inf"))

    def turn(self):
        return self.trial.attend(self.trial.record.outcomes[0], slow=True)


@pytest.fixture
def build(tmp_path, monkeypatch):
    made = Build(tmp_path, monkeypatch)
    yield made
    made.process.kill()


@pytest.mark.parametrize("apart", [True, False], ids=["in its own process", "in the worker"])
def test_a_wait_for_another_holder_does_not_count(build, monkeypatch, apart):
    waits = []

    def flock(descriptor, mode):
        if not mode & fcntl.LOCK_NB:  # the other holder takes a day
            build.now_s += DAY_S
            while apart and psutil.Process(build.process.pid).status() != psutil.STATUS_STOPPED:
                time.sleep(0.01)
            waits.append(build.overrun())
            other.close()
        fcntl.flock(descriptor, mode)

    monkeypatch.setattr(locks, "fcntl", SimpleNamespace(**vars(fcntl) | {"flock": flock}))
    with build.file.open() as other, build.turn():
        fcntl.flock(other, fcntl.LOCK_EX)
        deadline = build.board.read().deadline
        assert build.process.run(tunes, build.file) if apart else tunes(build.file)
        assert waits == [None] and not is_held(build.file)
        assert build.board.read().deadline == pytest.approx(deadline + DAY_S)


@pytest.mark.parametrize("apart", [True, False], ids=["in its own process", "in the worker"])
def test_inputs_are_made_beside_others_checks_but_keep_a_timing_out(build, monkeypatch, apart):
    def flock(descriptor, mode):
        assert mode & fcntl.LOCK_NB, "it waited"
        fcntl.flock(descriptor, mode)

    def make():
        return build.process.run(makes_inputs, build.file) if apart else makes_inputs(build.file)

    monkeypatch.setattr(locks, "fcntl", SimpleNamespace(**vars(fcntl) | {"flock": flock}))
    with build.turn():
        with build.file.open() as other:
            fcntl.flock(other, fcntl.LOCK_SH)
            make()
        assert make()


@pytest.mark.parametrize(
    "function", [hangs_with_the_lock, asks_for_ever, asks_twice, waits_for_itself]
)
def test_a_variant_that_hangs_is_still_stopped_and_frees_the_lock(build, function):
    def an_hour_passes():
        build.now_s += 3600 if asked and function is not waits_for_itself else 0
        return build.overrun()

    def paused(paused=build.board.paused):
        asked.append(True)
        return paused()

    asked, build.process.stop_for, build.board.paused = [], an_hour_passes, paused
    with pytest.raises(Stopped) as stopped, build.turn():
        build.process.run(function, build.file)
    build.process.kill()
    assert asked and stopped.value.fault.cause == "hang" and not is_held(build.file)


def test_a_holder_is_found_under_gvisor_whose_fdinfo_has_only_flags(tmp_path, monkeypatch):
    def open_binary(name):
        return io.BytesIO(b"flags:\t02100000\n") if "fdinfo" in name else open(name, "rb")

    monkeypatch.setattr(psutil._pslinux, "open_binary", open_binary)
    with locks.holding(file := tmp_path / "gpu"):
        assert has_open(os.getpid(), file)
    assert not has_open(os.getpid(), file)
