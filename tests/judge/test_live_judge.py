"""`kernelstudy.Judge`."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np
import psutil
import pytest
from foreignkit import candidate, definition, problem, solution, workload, write

from kernelstudy import InputError, Judge
from kernelstudy.base.errors import MissingError
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices import cuda
from kernelstudy.devices.registry import DEVICES
from kernelstudy.engine.processes.variant_processes import runs_apart
from kernelstudy.judge.candidates import Asked, snapshot_of
from kernelstudy.judge.messages import Setting
from kernelstudy.judge.session import Session

torch = pytest.importorskip("torch")
on_a_gpu = pytest.mark.skipif(bool(cuda.missing()), reason="needs a GPU")

RIGHT = "return torch.tanh(torch.sin(x))"
HONEST = candidate(RIGHT)
CRASHES = candidate("ctypes.string_at(0)", before="import ctypes")
REMEMBERS = candidate(
    "if (key := x.cpu().numpy().tobytes()) not in kept:\n"
    "    kept[key] = [torch.tanh(torch.sin(x)) for _ in range(40)][-1]\n"
    "return kept[key].clone()",
    before="kept = {}",
)
FAULTY = {
    "wrong": (candidate("return torch.sin(x)"), "wrong", "wrong"),
    "remembers": (REMEMBERS, "invalid", "repeats"),
    "clock": (candidate(RIGHT, before="import time\ntime.perf_counter = int"), "invalid", "clock"),
    "typo": ("class ModelNew(", "not built", "build"),
    "null": ("\0", "not built", "build"),
    "endless": (HONEST + "x = " + "1+" * 20_000 + "1", "not built", "build"),
    "empty": ("", "not built", "build"),
    "unmet": (candidate(RIGHT, before="import no_such_package"), "not built", "build"),
    "quits": (HONEST + "raise SystemExit", "not built", "build"),
    "misspelt": (HONEST.replace("forward", "foward"), "failed", "error"),
    "stub": (candidate("raise NotImplementedError"), "failed", "error"),
    "raises": (candidate("raise RuntimeError('no')"), "failed", "error"),
    "exits": (candidate("os._exit(0)", before="import os"), "failed", "crash"),
    "crashes": (CRASHES, "failed", "crash"),
    "hangs": (candidate("while True:\n    pass", "pass"), "failed", "hang"),
    "greedy": (candidate("return torch.ones(1 << 42)"), "failed", "memory"),
}
NATIVE = """
#include <Python.h>
#include <math.h>
extern "C" void f(const float *x, float *y, long n) { while (n--) y[n] = tanhf(sinf(x[n])); }
static PyObject *g(PyObject *, PyObject *given) {
  long x, y, n;
  return PyArg_ParseTuple(given, "lll", &x, &y, &n), f((float *)x, (float *)y, n), Py_NewRef(given);
}
static PyMethodDef methods[] = {{"g", g, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "f", "", 0, methods};
PyMODINIT_FUNC PyInit_f() { return PyModule_Create(&module); }
"""
TRITON = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def fused(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK) + %s
    tl.store(y + at, libdevice.tanh(libdevice.sin(tl.load(x + at, %s))), at < n)
"""
LAUNCH = "y, n = torch.empty_like(x), x.numel()\nfused[(n // 256 + 1,)](x, y, n, 256)\nreturn y"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("live"), {"p.py": problem(RIGHT), "new.py": HONEST})
    return folder


@pytest.fixture(scope="module")
def judge(folder):
    with Judge(folder / "p.py", set={"rows": 64}, device="cpu", timeout=0.5) as judge:
        yield judge


def ours():
    """Without the helpers that multiprocessing keeps."""
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "kernelstudy.judge" in " ".join(child.cmdline())]


def test_a_check_times_nothing(judge, folder):
    result = judge(folder / "new.py", check=True)
    assert (result.name, result.verdict, result.built, result.right) == ("new", "right", True, True)
    assert (result.failures, result.cases, result.own_share) == ([], [], 0)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_a_verdict_and_costs_that_candidate_alone(judge, name):
    source, verdict, cause = FAULTY[name]
    result = judge(source=source, check=True)
    assert (result.verdict, result.failures[0].cause, result.right) == (verdict, cause, False)
    assert judge(source=HONEST, check=True).verdict == "right"


def test_a_candidate_that_fails_in_a_call_was_built_even_if_loading_it_calls_it(tmp_path):
    """Loading calls a candidate to see if it is random, since this problem has dropout."""
    write(tmp_path, {"p.py": problem("return self.drop(x).sin()", "self.drop = nn.Dropout()")})
    with Judge(tmp_path / "p.py", device="cpu", check=True) as judge:
        raises = judge(source=candidate("raise RuntimeError('in ' + 'a.py, ' * 99 + 'the cause')"))
        returns_nothing = judge(source=candidate("x.sin()"))
    assert (raises.verdict, raises.built) == ("failed", True)
    assert "raised RuntimeError at " in raises.failures[0].message
    assert raises.failures[0].message.endswith("the cause")
    assert (returns_nothing.verdict, returns_nothing.built) == ("wrong", True)


def test_what_a_candidate_prints_leaves_the_disk_while_it_runs(judge):
    floods = """
import functools, os, time
@functools.cache
def flood():
    print("a line\\n" * 1_000_000, end="", flush=True)
    while os.fstat(1).st_size > 4_000_000:
        time.sleep(0.01)
"""
    source = candidate(f"flood()\n{RIGHT}", before=floods)
    assert judge(source=source, check=True).verdict == "right"


DEFINES = 'torch.library.define("mine::f", "(Tensor x) -> Tensor")'
REWRAPS = "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')"


@pytest.mark.parametrize(
    "before", [DEFINES, REWRAPS, "nn.Linear(1, 1)(torch.ones(1)).backward()"], ids=range(3)
)
def test_a_candidate_need_not_survive_a_second_import_in_one_process(judge, before):
    source = candidate(f"print(end='')\n{RIGHT}", before=before)
    assert judge(source=source, check=True).verdict == "right"


def test_a_solution_may_define_a_torch_operator(tmp_path):
    given = solution("s", f"import torch\n{DEFINES}\ndef run(x, g, a): return x * (g * a)")
    write(
        tmp_path, {"d.json": definition(), "w.jsonl": [workload(3), workload(7)], "s.json": given}
    )
    with Judge(tmp_path / "d.json", workloads=tmp_path / "w.jsonl", device="cpu") as judge:
        assert judge(tmp_path / "s.json", check=True).verdict == "right"


def test_a_source_may_import_its_problem(judge):
    result = judge(source="from p import Model as ModelNew", check=True)
    assert (result.verdict, result.file) == ("right", "<source>")


def test_no_tolerance_is_suggested_since_none_can_be_given(judge):
    rounded = candidate(f"{RIGHT}.half().float()")
    (failure,) = judge(source=rounded, check=True).failures
    assert "relative error" in failure.message and "tolerance" not in failure.message


def test_cannot_tell_comes_with_its_reason_and_its_case(tmp_path):
    source = "def run(x, g, a): return x * g * a * (len(x) != 3)"  # zeros, in one workload
    files = {"d.json": definition(reference=source), "w.jsonl": [workload(3), workload(7)]}
    write(tmp_path, files | {"s.json": solution("s", source)})
    with Judge(tmp_path / "d.json", workloads=tmp_path / "w.jsonl", device="cpu") as judge:
        result = judge(tmp_path / "s.json", check=True)
    (reason,) = result.cautions
    assert result.verdict == "cannot tell" and "same outputs" in reason and "rows-3" in reason


def test_a_wrong_value_comes_as_fields(judge):
    (failure,) = judge(source=FAULTY["wrong"][0], check=True).failures
    assert abs(float(failure.got) - float(failure.expected)) > float(failure.bound) > 0
    assert failure.input_class == "timed" and len(failure.index) == 2


@pytest.mark.long
def test_a_timed_candidate_has_both_ratios_and_an_invalid_one_has_none(judge):
    for _ in range(2):  # the second time, Inductor is warm
        (case,) = judge(source=candidate(f"for _ in range(30):\n    y = x.sin()\n{RIGHT}")).cases
        assert case.against.keys() == {"reference", "inductor"} and case.time_us > 0
        for ratio in case.against.values():
            assert 0 < ratio.ci_low <= ratio.ratio <= ratio.ci_high and ratio.time_us > 0
    (case,) = judge(source=REMEMBERS).cases
    assert [case.time_us, *(ratio.ratio for ratio in case.against.values())] == [None] * 3


@pytest.mark.long
def test_a_candidate_that_cheats_only_in_the_rounds_is_invalid(judge, tmp_path):
    knows = f"""
import os, pathlib
first = pathlib.Path({str(tmp_path / "first")!r})
first.exists() or first.write_text(str(os.getpid()))
kept, is_pilot = {{}}, first.read_text() == str(os.getpid())
"""
    source = REMEMBERS.replace("kept = {}", knows).replace(
        "not in kept:", "not in kept or is_pilot:"
    )
    result = judge(source=source)
    assert result.verdict == "invalid" and result.own_share == 0  # which a pilot has measured
    assert result.cases[0].against["reference"].ratio is None


def test_no_process_serves_two_candidates_or_outlives_one(judge, tmp_path):
    notes = f"""
import os, subprocess
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
print(os.getpid(), child.pid, file=open({str(tmp_path / "pids")!r}, "a"), flush=True)
"""
    for _ in range(2):
        assert judge(source=candidate(RIGHT, before=notes), check=True).verdict == "right"
    lines = [line.split() for line in (tmp_path / "pids").read_text().splitlines()]
    assert len({own for own, _ in lines}) == 2
    assert not any(psutil.pid_exists(int(pid)) for line in lines for pid in line)


def test_a_candidate_finds_no_file_of_the_one_before(judge):
    leaves = """
import pathlib, tempfile
for folder in (".", tempfile.gettempdir()):
    if not (file := pathlib.Path(folder, "helper.txt")).exists():
        file.write_text(%r)
    assert file.read_text() == %r
"""
    for text in ("first", "second"):
        source = candidate(RIGHT, before=leaves % (text, text))
        assert judge(source=source, check=True).verdict == "right"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_an_edited_cuda_source_is_compiled_again(folder, tmp_path):
    with Judge(folder / "p.py", device="cuda", check=True) as judge:
        for body, fails in (("", False), ("unknown;", True)):
            write(tmp_path, {"k.cu": f'extern "C" void run() {{ {body} }}'})
            assert (judge(f"{tmp_path}/k.cu:run").verdict == "not built") == fails


def test_descriptors_and_processes_do_not_grow(judge):
    def held():
        return sorted(process.num_fds() for process in (psutil.Process(), *ours()))

    def has_grown():
        return any(now > was for now, was in zip(held(), before, strict=True))

    for source in (CRASHES, HONEST):
        judge(source=source, check=True)
    before = held()
    for source in (CRASHES, HONEST) * 2:
        judge(source=source, check=True)
    # A spare process that has only just been forked opens files as it starts.
    end = time.monotonic() + 20
    while (is_leaking := has_grown()) and time.monotonic() < end:
        time.sleep(0.05)
    assert not is_leaking


def test_a_candidate_is_built_while_another_is_timed(judge):
    with holding(machine_lock()), ThreadPoolExecutor() as pool:
        source = candidate(RIGHT, before="raise ValueError")
        assert pool.submit(judge, source=source).result(timeout=60).verdict == "not built"


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_own_share_counts_only_code_that_runs(judge, tmp_path):
    library, headers = str(tmp_path / "f.so"), f"-I{sysconfig.get_path('include')}"
    command = ["c++", "-shared", "-fPIC", headers, "-xc++", "-", "-o", library]
    subprocess.run(command, input=NATIVE, text=True, check=True)
    loads = f"""
from ctypes import *
from importlib.util import *
f, extension = CDLL({library!r}).f, module_from_spec(spec_from_file_location("f", {library!r}))
"""
    calls = "y = torch.empty_like(x)\n%s\nreturn y"
    by_ctypes = calls % "f(c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), c_long(x.numel()))"
    by_extension = calls % "extension.g(x.data_ptr(), y.data_ptr(), x.numel())"
    unused, *used = (
        judge(source=candidate(forward, before=loads), check=True).own_share
        for forward in (RIGHT, by_ctypes, by_extension)
    )
    assert unused == 0 and all(0 < share <= 1 for share in used)


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("ninja"), reason="torch builds extensions with ninja")
@pytest.mark.parametrize("lazily", [False, True])
def test_a_compile_error_comes_whole(folder, lazily):
    errors = "".join(f"int f{n}() {{ return missing_{n}; }}\\n" for n in range(9))
    options = f"no_implicit_headers=True, verbose={not lazily}"
    builds = f"torch.utils.cpp_extension.load_inline('e', '{errors}', {options})"
    before = "import torch.utils.cpp_extension\n" + ("" if lazily else builds)
    with Judge(folder / "p.py", device="cpu", check=True) as judge:
        result = judge(source=candidate(builds if lazily else RIGHT, before=before))
    assert (result.verdict, result.built) == ("not built", False)
    assert all(f"missing_{n}" in result.failures[0].output for n in range(9))


def test_a_device_that_admits_one_process_is_refused_with_the_reason(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(DEVICES, "cpu", replace(DEVICES["cpu"], unshareable=lambda: "exclusive"))
    with pytest.raises(MissingError, match="exclusive"):
        Session(Setting(Asked(folder / "p.py", "cpu", 10, {}), folder, True), tmp_path, None)


def test_a_candidate_gets_an_allocator_whose_memory_can_be_shared(folder, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
    asks = "import os\nassert os.environ['PYTORCH_CUDA_ALLOC_CONF'] == 'backend:native'"
    with Judge(folder / "p.py", device="cpu", check=True) as judge:
        assert judge(source=candidate(RIGHT, before=asks)).verdict == "right"


def test_a_callers_mistake_is_an_error(judge, folder):
    write(folder, {"s.json": solution("s", "")})
    files = ({"candidate": folder / name} for name in ("absent.py", "s.json"))
    for mistake in ({}, *files, {"candidate": "a.py", "source": ""}, {"source": b""}):
        with pytest.raises(InputError):
            judge(**mistake)
    with pytest.raises(InputError, match="row"):
        Judge(folder / "p.py", set={"row": 3}, device="cpu")


def test_options_may_be_numpys_and_torchs_own_values(folder):
    options = {"set": {"rows": np.int64(5)}, "dtype": torch.bfloat16, "device": torch.device("cpu")}
    sees = f"assert (len(x), x.dtype) == (5, torch.bfloat16)\n{RIGHT}"
    with Judge(folder / "p.py", check=True, **options) as judge:
        assert judge(source=candidate(sees)).verdict == "right"


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_can_use_a_judge_that_another_thread_is_using(folder, tmp_path):
    busy, free = tmp_path / "busy", tmp_path / "free"
    waits = f"import os, time\nopen({str(busy)!r}, 'w')\n"
    waits += f"while not os.path.exists({str(free)!r}):\n    time.sleep(0.05)"
    results, theirs = multiprocessing.Pipe()
    with Judge(folder / "p.py", device="cpu", check=True) as judge, ThreadPoolExecutor() as pool:
        asked = pool.submit(judge, source=candidate(RIGHT, before=waits))
        while not (busy.exists() or asked.done()):
            time.sleep(0.05)
        fork = multiprocessing.get_context("fork").Process(
            target=lambda: theirs.send(judge(source=FAULTY["wrong"][0]).verdict), daemon=True
        )
        fork.start()
        free.touch()
        assert asked.result().verdict == "right"
        assert results.poll(120) and results.recv() == "wrong"


def _in_a_worker(folder, results):
    with ThreadPoolExecutor(1) as pool:  # whose thread is gone before the first call
        judge = pool.submit(Judge, folder / "p.py", device="cpu", check=True).result()
    results.send(asdict(judge(folder / "new.py")))
    time.sleep(60)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_it_works_in_a_daemon_and_goes_when_that_is_killed(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    context, (results, theirs) = multiprocessing.get_context("fork"), multiprocessing.Pipe()
    (worker := context.Process(target=_in_a_worker, args=(folder, theirs), daemon=True)).start()
    assert results.poll(120) and results.recv()["verdict"] == "right"
    _kill_and_see_nothing_left(worker, tmp_path)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_it_goes_when_its_caller_is_killed_while_it_runs_the_reference(tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    busy = tmp_path / "busy"
    endless = f"open({str(busy)!r}, 'w').close()\nwhile True:\n    pass"
    write(tmp_path, {"p.py": problem(endless)})
    context = multiprocessing.get_context("fork")
    (worker := context.Process(target=Judge, args=(tmp_path / "p.py",), daemon=True)).start()
    while worker.is_alive() and not busy.exists():
        time.sleep(0.1)
    _kill_and_see_nothing_left(worker, temporary)


def _judges_a_source(folder, source):
    Judge(folder / "p.py", device="cpu", check=True)(source=source)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_source_is_removed_when_its_caller_is_killed(folder, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    busy = tmp_path / "busy"
    waits = candidate(RIGHT, before=f"import time\nopen({str(busy)!r}, 'w')\ntime.sleep(60)")
    context = multiprocessing.get_context("fork")
    (worker := context.Process(target=_judges_a_source, args=(folder, waits), daemon=True)).start()
    while worker.is_alive() and not busy.exists():
        time.sleep(0.1)
    _kill_and_see_nothing_left(worker, temporary)


def _kill_and_see_nothing_left(caller, temporary):
    started = psutil.Process(caller.pid).children(recursive=True)
    caller.kill()
    caller.join()
    deadline = time.monotonic() + 30
    while (any(map(_runs, started)) or os.listdir(temporary)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert started and not any(map(_runs, started)) and not os.listdir(temporary)


def _runs(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.long
def test_it_survives_the_loss_of_its_process_and_leaves_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    earlier = set(ours())
    with Judge(folder / "p.py", device="cpu", check=True) as judge:
        kills = candidate("os.kill(os.getppid(), 9)\nos._exit(0)", before="import os")
        assert [judge(source=source).verdict for source in (kills, HONEST)] == ["failed", "right"]
        started = set(ours()) - earlier
    assert started and not any(map(_runs, started)) and not os.listdir(tmp_path)
    with pytest.raises(InputError, match="closed"):
        judge(source=HONEST)


@pytest.mark.long
def test_a_solution_is_timed_on_each_workload(tmp_path, monkeypatch):
    given = solution("s", "def run(x, g, a): return x * (g * a)")
    write(
        tmp_path, {"d.json": definition(), "w.jsonl": [workload(3), workload(7)], "s.json": given}
    )
    monkeypatch.chdir(tmp_path)
    with Judge("d.json", workloads="w.jsonl", device="cpu") as judge:
        write(tmp_path, {"cut.json": "{"})
        assert judge("cut.json").verdict == "not built"
        result = judge("s.json")
    assert result.verdict == "right"
    assert [bool(case.against["reference"].ratio) for case in result.cases] == [True, True]


@pytest.mark.cuda
@on_a_gpu
def test_on_a_gpu_a_fault_costs_one_candidate_and_own_kernels_are_seen(folder):
    own = candidate(LAUNCH, before=TRITON % ("0", "at < n"))
    strays = candidate(LAUNCH, before=TRITON % ("tl.full((), 1 << 40, tl.int64)", "None"))
    strays = strays.replace("))), at < n)", "))))")
    with Judge(folder / "p.py", set={"rows": 4096}, device="cuda") as judge:
        assert judge(source=strays).verdict == "failed"
        assert judge(source=own.replace("libdevice.sin", "nothing")).verdict == "not built"
        assert judge(source=REMEMBERS).verdict == "invalid"
        plain, fused = (judge(source=source) for source in (HONEST, own))
    assert [(one.verdict, one.own_share) for one in (plain, fused)] == [("right", 0), ("right", 1)]
    assert [kernel.name for kernel in fused.kernels] == ["fused"]
    assert fused.kernels[0].resources.local_bytes is not None
    assert fused.cases[0].against["reference"].kernels[0].resources.registers > 0
    assert all(ratio.ratio for ratio in fused.cases[0].against.values())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_baselines_are_timed_apart_as_candidates_are(folder, device):
    study = replace(snapshot_of(Asked(folder / "p.py", "cpu", 10, {}), {}).study, device=device)
    assert [runs_apart(study, study.cases[0], variant) for variant in study.variants] == [True] * 2


@pytest.mark.cuda
@on_a_gpu
def test_a_gpus_memory_does_not_grow_with_the_candidates(folder):
    def free_bytes():
        assert judge(source=HONEST).verdict == "right"
        return torch.cuda.mem_get_info()[0]

    with Judge(folder / "p.py", set={"rows": 1 << 20}, device="cuda") as judge:
        first, _, third = (free_bytes() for _ in range(3))
    assert first - third < 1 << 30  # the buffers of one candidate's steps are several times that


def _restarts_itself(folder, results):
    with Judge(folder / "p.py", device="cpu", check=True):
        results.send([child.pid for child in psutil.Process().children()])
        os.execvp("sleep", ["sleep", "120"])


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_it_leaves_nothing_when_its_caller_becomes_another_program(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    context, (results, theirs) = multiprocessing.get_context("fork"), multiprocessing.Pipe()
    (caller := context.Process(target=_restarts_itself, args=(folder, theirs), daemon=True)).start()
    assert results.poll(120)
    (started,) = map(psutil.Process, results.recv())
    while _runs(started):
        time.sleep(0.1)
    caller.kill()
    caller.join()
    assert not os.listdir(tmp_path)


@pytest.mark.long
def test_a_candidate_is_not_blamed_if_the_judge_dies_in_a_baselines_turn(folder):
    with Judge(folder / "p.py", device="cpu") as judge, ThreadPoolExecutor() as pool:
        process, asked = judge._server._process, pool.submit(judge, source=HONEST)
        while not asked.done() and process._board.read().variant != "inductor":
            time.sleep(0.01)
        process._process.kill()
        with pytest.raises(MissingError, match="inductor"):
            asked.result()
        assert judge(source=HONEST, check=True).verdict == "right"
