"""Every case must have stopped where the rule says."""

import shutil

import pytest
from studykit import kernelstudy, runs, summary_rows, write_study
from trustkit import RMSNORM_PY, read_document, rehash, write_document

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError
from kernelstudy.store.folder import record_name

# At three rows `a` is slower in the first round alone, which keeps it open. At two it is wrong.
UNDECIDED = """
import glob, time

plain, rounds = rmsnorm, len(glob.glob("../../../../provenance/*/*/raw/reported*"))

def a(x, w):
    time.sleep(0.02 * (rounds == 0))
    return plain(x, w) * np.float32(len(x) == 3)

def b(x, w):
    time.sleep(0.005)
    return plain(x, w)
"""
STUDY = """
name: stops
ops: rmsnorm
shapes: [2x5, 3x5]
variants: {a: {python: "k.py:a", arrays: numpy}, b: {python: "k.py:b", arrays: numpy}}
compare: a/b
protocol: {rounds: auto, blocks: 1, sample_ms: 0.001}
"""
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stops")
    done = kernelstudy(
        "run", write_study(folder, STUDY, k_py=RMSNORM_PY + UNDECIDED), "--out", folder
    )
    assert "failed: a" in done.stderr, done.stderr
    return folder


@pytest.fixture
def run(out, tmp_path):
    return shutil.copytree(runs(out)[0], tmp_path / "run")


def refusal(run):
    rehash(run)
    with pytest.raises(EvidenceError) as raised:
        audit_run(run)
    return str(raised.value)


def test_only_the_open_case_goes_on(out, run):
    failed, open_at_first = summary_rows(out)
    assert failed["verdict"] == "failed" and int(open_at_first["rounds"]) >= 12
    counts = [len(read_document(file)["cases"]) for file in sorted(run.glob("raw/reported*"))]
    assert counts == [2] * 6 + [1] * (int(open_at_first["rounds"]) - 6)


def test_stopping_too_soon_is_found(run):
    for file in sorted(run.glob("raw/reported*"))[6:]:
        file.unlink()
    assert refusal(run).startswith(f"{record_name('reported', 0, 6)}:")


def test_a_round_for_a_case_that_had_stopped_is_found(run):
    sixth, seventh = (run / record_name("reported", 0, round) for round in (5, 6))
    write_document(seventh, read_document(sixth) | {"round": 6})
    assert refusal(run).startswith(f"{record_name('reported', 0, 6)}: rmsnorm-2x5-float32-e2e-t1:")
