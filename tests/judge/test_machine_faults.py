"""A fault of the machine is an error for the caller, and never a candidate's verdict."""

import ctypes
import errno
import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from foreignkit import candidate, problem, write
from studykit import kernelstudy

from kernelstudy import Judge
from kernelstudy.base.errors import InputError, MissingError, ShortageError
from kernelstudy.devices import cuda
from kernelstudy.devices.definition import Memory
from kernelstudy.devices.registry import DEVICES, release_free_memory
from kernelstudy.engine.processes import resident
from kernelstudy.engine.processes.shortage import require_blameworthy
from kernelstudy.judge.server import _tried
from kernelstudy.model.records import Fault
from kernelstudy.variants.failures import raised_of
from kernelstudy.variants.own_process.client import VariantProcess

torch = pytest.importorskip("torch")

RIGHT = "return torch.tanh(torch.sin(x))"
HONEST = candidate(RIGHT)
REFUSED = "raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate %.2f GiB. GPU 0')"
# Added to a problem, this makes the CPU report as an 80 GiB GPU. Files in FOLDER set its state.
AS_A_GPU = f"""
import dataclasses, pathlib
from kernelstudy.devices.definition import Memory
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.trial import Trial

def has(name):
    return pathlib.Path(FOLDER, name).exists()

def memory():
    return Memory(80 << 30, (10 if has("crowded") else 79) << 30, 0)

def read(*given, read=Trial.read):
    if has("unreadable"):
        {REFUSED % 6}
    return read(*given)

DEVICES["cpu"], Trial.read = dataclasses.replace(DEVICES["cpu"], memory=memory), read
"""


def on_a_mock_gpu(folder, forward=RIGHT):
    return f"FOLDER = {str(folder)!r}\n{problem(forward)}{AS_A_GPU}"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    write(folder, {"p.py": on_a_mock_gpu(folder)})
    with Judge(folder / "p.py", device="cpu", check=True) as judge:
        yield judge, folder


@pytest.fixture
def judge(prepared):
    return prepared[0]


@pytest.fixture
def state(prepared):
    yield prepared[1]
    for name in ("crowded", "unreadable"):
        (prepared[1] / name).unlink(missing_ok=True)


def test_a_candidate_is_tried_again_if_the_memory_was_taken_for_a_moment(judge, tmp_path):
    mark = str(tmp_path / "tried")
    once = f"import os\nif not os.path.exists({mark!r}):\n    os.mkdir({mark!r})\n    {REFUSED % 6}"
    assert judge(source=candidate(RIGHT, before=once)).verdict == "right"


def test_a_check_that_lacked_memory_is_tried_again_and_finds_the_fault(judge, tmp_path):
    mark = str(tmp_path / "tried")
    before = f"""
import inspect, os
IS_CROWDED, ONE_BUFFER = not os.path.exists({mark!r}), torch.empty(9, 33)
def kept(y):
    if IS_CROWDED and any(frame.function == "two_results" for frame in inspect.stack(0)):
        os.makedirs({mark!r}, exist_ok=True)
        {REFUSED % 6}
    return ONE_BUFFER.copy_(y)
"""
    result = judge(source=candidate("return kept(torch.tanh(torch.sin(x)))", before=before))
    assert os.path.exists(mark)
    assert (result.verdict, result.failures[0].input_class) == ("wrong", "two-results")


@pytest.mark.parametrize(
    "source", [candidate(REFUSED % 70), candidate(RIGHT, before=REFUSED % 70)], ids=["call", "load"]
)
def test_a_candidate_fails_if_it_runs_out_on_a_free_gpu(judge, source):
    result = judge(source=source)
    assert (result.verdict, result.failures[0].cause) == ("failed", "memory")


def test_on_a_crowded_gpu_only_what_could_never_fit_is_a_verdict(judge, state):
    (state / "crowded").touch()
    assert judge(source=candidate(REFUSED % 81)).verdict == "failed"
    with pytest.raises(MissingError, match=r"70\.0"):
        judge(source=candidate(RIGHT, before=REFUSED % 12))
    assert judge(source=HONEST).verdict == "right"


def test_the_judges_own_lack_of_memory_is_an_error(judge, state):
    assert judge(source=HONEST).verdict == "right"
    (state / "unreadable").touch()
    with pytest.raises(ShortageError):
        judge(source=HONEST)
    with pytest.raises(ShortageError):  # now it is the reference's pilot that runs out
        judge(source=HONEST)
    (state / "unreadable").unlink()
    assert judge(source=HONEST).verdict == "right"


def test_spares_that_were_killed_are_replaced(judge):
    assert judge(source=HONEST).verdict == "right"
    (fork_server,) = psutil.Process(judge._server._process._process.pid).children()
    spares = fork_server.children()
    assert spares
    for spare in spares:
        spare.kill()
    assert judge(source=HONEST).verdict == "right"


@pytest.mark.long
def test_a_suite_leaves_such_a_candidate_unjudged_and_resumes(tmp_path):
    lacks = f"import os\nif os.path.exists({str(tmp_path / 'crowded')!r}):\n    {REFUSED % 12}"
    files = {"c/sine/a.py": candidate(RIGHT, before=lacks), "c/sine/b.py": HONEST, "crowded": ""}
    write(tmp_path, files | {"p/sine.py": on_a_mock_gpu(tmp_path)})

    def suite():
        options = "--check", "--device", "cpu", "--json", "out.json"
        status = kernelstudy("judge", "p", "c", *options, cwd=tmp_path).returncode
        (found,) = json.loads((tmp_path / "out.json").read_text())["problems"]
        return status, found["unjudged"], [one["verdict"] for one in found["candidates"]]

    assert suite() == (3, ["sine/a.py"], ["right"])
    (tmp_path / "crowded").unlink()
    assert suite() == (0, [], ["right", "right"])


def gpu(others_gib):
    return Memory(80 << 30, (70 - others_gib) << 30, own_bytes=10 << 30)


def test_a_candidate_that_keeps_the_memory_is_blamed_when_the_worker_runs_out():
    fault = Fault("memory", "ran out of memory", in_worker=True)
    require_blameworthy(fault, gpu(68), gpu(2))
    for before, after in ((gpu(3), gpu(2)), (gpu(68), gpu(30)), (None, None)):
        with pytest.raises(ShortageError):
            require_blameworthy(fault, before, after)


def test_cublas_runs_out_of_memory_in_other_words():
    error = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
    assert raised_of(error).fault.cause == "memory"


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "full"),
        torch.OutOfMemoryError("CUDA out of memory"),
        InputError("p.py:3: CUDA error: out of memory"),
    ],
)
def test_the_judges_process_answers_with_the_machines_error(error):
    assert isinstance(_tried(Mock(side_effect=error)), MissingError)


@pytest.mark.parametrize("statuses", [(2, 0), (0, 2)])
def test_a_process_that_cannot_start_cuda_says_so(monkeypatch, statuses):
    driver = SimpleNamespace(
        cuInit=lambda *_: statuses[0], cuDevicePrimaryCtxRetain=lambda *_: statuses[1]
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    with pytest.raises(ShortageError):
        cuda.connect()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_spare_that_could_not_start_the_device_is_replaced(monkeypatch, tmp_path):
    forks = SimpleNamespace(fork=lambda threads: VariantProcess.forked(threads, []))
    host = resident.Resident(None, None, forks, [])
    request, cpu = Mock(stand_in=False, study=Mock(device="cpu")), DEVICES["cpu"]
    monkeypatch.setattr(resident, "most_threads", lambda study: 1)
    monkeypatch.setattr(resident.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setitem(DEVICES, "cpu", replace(cpu, connect=Mock(side_effect=ShortageError())))
    with pytest.raises(ShortageError):
        host._sound_spare(request, "new")
    host.start_spares(request, 2)
    unsound = list(host._spares)
    monkeypatch.setitem(DEVICES, "cpu", cpu)
    spare = host._sound_spare(request, "new")
    assert not spare.has_ended() and all(one.has_ended() for one in unsound)
    spare.kill()


def test_shared_buffers_are_collected_before_the_cache_is_emptied(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", mock := Mock())
    release_free_memory()
    assert [call[0] for call in mock.cuda.method_calls][-2:] == ["ipc_collect", "empty_cache"]


def test_an_idle_judge_keeps_no_results_of_its_oracle(tmp_path):
    notes = f"""
import gc
from kernelstudy.judge.session import Session
from kernelstudy.oracle.measured.spread import Measured

def rest(session, rest=Session.rest):
    rest(session)
    kept = [x for x in gc.get_objects() if type(x) is Measured and len(x.exact)]
    print(len(kept), file=open({str(tmp_path / "kept")!r}, "a"), flush=True)

Session.rest = rest
"""
    write(tmp_path, {"p.py": problem(RIGHT) + notes})
    with Judge(tmp_path / "p.py", device="cpu", check=True) as judge:
        assert judge(source=HONEST).verdict == "right"
    assert set((tmp_path / "kept").read_text().split()) == {"0"}


def test_a_gpus_memory_is_split_between_this_process_its_cache_and_others(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (10, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 25)
    assert (cuda.memory().usable_bytes, cuda.memory().others_bytes) == (15, 40)
