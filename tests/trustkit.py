"""Take a study through real workers without the pipeline, and edit runs as damage would."""

import gzip
import json
import shutil
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
from studykit import kernelstudy, runs, write_study

from kernelstudy.engine.processes.supervisor import Supervisor
from kernelstudy.engine.steps import Engine
from kernelstudy.method.stopping import FixedRounds
from kernelstudy.model.records import CaseRecord
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.seal import write_provenance
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.study.freezing.working_copy import write_tree
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.toolchains.cxx import compiler_command

needs_compiler = pytest.mark.skipif(not shutil.which(compiler_command()), reason="no C++ compiler")

RMSNORM_PY = """
import numpy as np

def rmsnorm(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5)) * w
"""


@dataclass
class Tried:
    pilot: list[CaseRecord]
    round: list[CaseRecord]

    def outcomes(self, variant):
        return [o for case in self.pilot + self.round if (o := case.outcome(variant))]

    def fault(self, variant):
        return next((o.fault for o in self.outcomes(variant) if o.fault), None)

    def passed(self, variant):
        """In every case, with times to show for it."""
        timed = [case.outcome(variant) for case in self.round]
        assert not self.fault(variant), str(self.fault(variant))
        return bool(timed) and all(o and o.live and o.times_us for o in timed)


def try_study(file, work, only=None):
    """The build, the pilot and one round, of all its variants or `only` some."""
    snapshot = take_snapshot(file)
    study = snapshot.study
    if only:
        study = replace(study, variants=tuple(map(study.variant, only)))
    shutil.rmtree(work / "run/sources", ignore_errors=True)
    write_tree(work / "run/sources", snapshot.files, snapshot.spares)
    workspace = Workspace(work / "run/sources", work / "builds", work / "run")
    pilot, round = Engine(study, workspace, Supervisor(work / "log")).measure(FixedRounds(1))
    return Tried(pilot.cases, round.cases)


_STUDY = """\
name: evidence
question: Is {folder}/kernel.cpp right?
ops: [rmsnorm]
shapes: [17x65, 5x33]
variants:
  a: {{cpp: "{folder}/kernel.cpp:rmsnorm", params: {{switch: true, table: "{folder}/t.bin"}}}}
  b: {{cpp: kernel.cpp:rmsnorm, flags: ["-I'{folder}'"]}}
  wrong: {{python: wrong.py:rmsnorm, arrays: numpy}}
  late: {{python: late.py:rmsnorm, arrays: numpy}}
boundaries: [e2e]
identical: [a, b]
compare: [late/a, a/b, wrong/a]
protocol: {{rounds: 2, blocks: 6, sample_ms: 0.05}}
"""
# The build and the pilot load it once for each case. It then brings down the first round.
_LATE = """
import os

with open("loads", "a") as loads:
    if loads.write(".") and loads.tell() > 4:
        os.abort()
"""


@cache
def real_run(base: Path) -> Path:
    """One run by the command line, made once for all tests. They must not change it."""
    folder = base / "mes études"
    wrong = RMSNORM_PY.replace("* w", "* w * np.float32(1.01)")
    file = write_study(
        folder, _STUDY.format(folder=folder), wrong_py=wrong, late_py=RMSNORM_PY + _LATE
    )
    done = kernelstudy("run", file, "--out", folder)
    assert done.returncode == 1 and "failed: late, wrong" in done.stderr, done.stdout + done.stderr
    (run,) = runs(folder)
    return run


def read_document(file):
    data = file.read_bytes()
    return json.loads(gzip.decompress(data) if file.suffix == ".gz" else data)


def write_document(file, document):
    data = json.dumps(document).encode()
    file.write_bytes(gzip.compress(data) if file.suffix == ".gz" else data)


def rehash(run):
    """What someone does who wants an edit to pass: every file's hash, and the digest."""
    folder = RunFolder(run)
    write_provenance(folder, folder.provenance())
