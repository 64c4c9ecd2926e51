"""A lock ends with its holder, whatever processes that has started."""

import fcntl
import multiprocessing
import sys
import time

import pytest
from studykit import write_study
from trustkit import RMSNORM_PY

from kernelstudy.base.locks import holding
from kernelstudy.engine.processes.supervisor import Supervisor
from kernelstudy.engine.steps import Engine
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.study.freezing.working_copy import write_tree
from kernelstudy.variants.definition import Workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

STUDY = """\
name: locks
ops: rmsnorm
shapes: 5x33
variants:
  a: {python: a.py:rmsnorm, arrays: numpy}
  b: {python: a.py:rmsnorm, arrays: numpy}
boundaries: e2e
compare: [a/b]
"""
NOTES_ITS_FILES = """
import psutil
open({!r}, "w").write(repr([file.path for file in psutil.Process().open_files()]))
"""


def _lingers(started):
    started.set()
    time.sleep(120)


def test_a_fork_does_not_keep_the_lock(tmp_path):
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_lingers, args=(started := context.Event(),))
    with holding(tmp_path / "lock"):
        child.start()
        assert started.wait(60)
        with (tmp_path / "lock").open() as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        with (tmp_path / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        child.kill()
        child.join()


def test_a_variants_process_does_not_get_the_workers_lock(tmp_path):
    source = RMSNORM_PY + NOTES_ITS_FILES.format(str(tmp_path / "files"))
    snapshot = take_snapshot(write_study(tmp_path, STUDY, a_py=source))
    workspace = Workspace(tmp_path / "run/sources", tmp_path / "builds", tmp_path / "run")
    write_tree(workspace.sources, snapshot.files, snapshot.spares)
    with holding(tmp_path / "device.lock") as lock:
        engine = Engine(snapshot.study, workspace, Supervisor(tmp_path / "log", lock=lock))
        engine.step("build", [CaseRecord(snapshot.study.cases[0].id, [Outcome("a")])])
    assert "device.lock" not in (tmp_path / "files").read_text()
