import json
import os
import shutil
import subprocess
import sys

import pytest
from foreignkit import candidate, definition, problem, solution, workload, write
from studykit import ROOT, kernelstudy, runs

from kernelstudy import load_run
from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.locks import machine_lock
from kernelstudy.devices import cuda
from kernelstudy.model.records import REPEATS, Fault
from kernelstudy.report.formats.traces import trace_lines
from kernelstudy.report.results import Results
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.run import read_run, summarize

pytest.importorskip("torch")

LAYERS = "self.a = nn.Linear(width, width)\nself.b = nn.Linear(width, width)"
SWAPPED = "\n".join(reversed(LAYERS.splitlines()))
RIGHT = "return self.b(self.a(x)).softmax(-1)"
REMEMBERED = "if not seen:\n    seen.append(self.b(self.a(x)).softmax(-1))\nreturn seen[0]"
CANDIDATES = {
    "honest": (candidate(RIGHT, LAYERS), "right"),
    "swapped": (candidate(RIGHT, SWAPPED), "right"),
    "renamed": (
        candidate(RIGHT.replace("self.a", "self.c"), LAYERS.replace("self.a", "self.c")),
        "right",
    ),
    "zeros": (candidate("return torch.zeros_like(x)"), "wrong"),
    "halved": (candidate(RIGHT.replace("(x)", "(x.half().float())"), LAYERS), "wrong"),
    "cached": (candidate(REMEMBERED, LAYERS, "seen = []"), "wrong"),
    "typo": ("class ModelNew(", "not built"),
    "unmet": (candidate(RIGHT, LAYERS, "import no_such_package"), "not built"),
    "raises": (candidate("raise RuntimeError('no')"), "failed"),
    "crashes": (candidate("ctypes.string_at(0)", before="import ctypes"), "failed"),
    "hangs": (candidate("while True:\n    pass"), "failed"),
    "greedy": (candidate("return torch.ones(1 << 42)"), "failed"),
}

TRITON = """
import triton
import triton.language as tl

@triton.jit
def scale(x, gain, y, alpha, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * width + at
    value = tl.load(x + row, at < width) * tl.load(gain + at, at < width) * alpha
    tl.store(y + row, value, at < width)

def run(x, gain, alpha, y):
    scale[(len(x),)](x, gain, y, alpha, x.shape[1], BLOCK=64)
"""
SOLUTIONS = {
    "returns": (solution("Returns", "def run(x, g, a): return x * (g * a)"), "PASSED"),
    "fills": (
        solution("Fills", "def run(x, g, a, y): y[:] = x * g * a", destination_passing_style=True),
        "PASSED",
    ),
    "unscaled": (solution("Unscaled", "def run(x, g, a): return x * g"), "INCORRECT_NUMERICAL"),
    "short": (solution("Short", "def run(x, g, a): return x[1:]"), "INCORRECT_SHAPE"),
    "wide": (solution("Wide", "def run(x, g, a): return (x * g * a).double()"), "INCORRECT_DTYPE"),
    "raises": (solution("Raises", "def run(x, g, a): return 1 / 0"), "RUNTIME_ERROR"),
    "ffi": (solution("Ffi", "", file="k.cu", language="cuda"), "COMPILE_ERROR"),
}

EXTENSION = """
from torch.utils.cpp_extension import load_inline
source = "at::Tensor f(at::Tensor x) { return x * %s; }"
built = load_inline("same_name", source, functions=["f"])
"""
BOUND = """
#include <torch/extension.h>
at::Tensor run(at::Tensor x, at::Tensor gain, double alpha) { return x * gain * alpha; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
"""


def judge(folder, files, *arguments, **options):
    write(folder, files)
    done = kernelstudy("judge", *arguments, "--json", "out.json", cwd=folder, **options)
    assert (folder / "out.json").exists(), done.stderr
    judgement = json.loads((folder / "out.json").read_text())
    return done, judgement, {found["name"]: found for found in judgement["candidates"]}


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    files = {f"{name}.py": text for name, (text, _) in CANDIDATES.items()}
    options = "--set", "rows=5", "--quick", "--timeout", 1.5
    return folder, *judge(
        folder, files | {"p.py": problem(RIGHT, LAYERS)}, "p.py", *files, *options
    )


@pytest.mark.long
def test_each_candidate_fails_alone(modules):
    _, done, _, found = modules
    assert {name: one["verdict"] for name, one in found.items()} == {
        name: verdict for name, (_, verdict) in CANDIDATES.items()
    }
    assert done.returncode == 1 and "Traceback (most" not in done.stderr
    causes = [found[name]["failures"][0]["cause"] for name in ("crashes", "hangs", "greedy")]
    assert causes == ["crash", "hang", "memory"]


@pytest.mark.long
def test_a_right_candidate_has_both_ratios_and_a_wrong_one_its_place(modules):
    found = modules[-1]
    against = found["honest"]["cases"][0]["against"]
    assert against.keys() == {"reference", "inductor"}
    assert all(0 < one["ci_low"] <= one["ratio"] <= one["ci_high"] for one in against.values())
    assert len(found["zeros"]["failures"][0]["index"]) == 2
    assert not found["zeros"]["cases"][0]["against"]["reference"]["ratio"]


@pytest.mark.long
def test_the_run_of_a_judgement_is_evidence_like_any_other(modules, command):
    folder, _, judgement, _ = modules
    assert runs(folder) == [folder / judgement["run"]]
    status, said = command("audit", *runs(folder))
    assert status == 0, said


@pytest.mark.long
def test_solutions_get_a_trace_for_each_workload(tmp_path):
    files = {f"{name}.json": given for name, (given, _) in SOLUTIONS.items()}
    lines = [workload(3), workload(7)]
    others = {"p.json": definition(), "w.jsonl": lines}
    options = "--workloads", "w.jsonl", "--quick"
    _, judgement, _ = judge(tmp_path, files | others, "p.json", *files, *options)
    text = (tmp_path / judgement["report"] / "traces.jsonl").read_text()
    traces = list(map(json.loads, text.splitlines()))
    assert [(t["workload"], t["solution"], t["evaluation"]["status"]) for t in traces] == [
        (line, given["name"], status) for line in lines for given, status in SOLUTIONS.values()
    ]
    for evaluation in (trace["evaluation"] for trace in traces):  # as both loaders require
        passed = evaluation["status"] == "PASSED"
        assert ("performance" in evaluation) == passed
        assert ("correctness" in evaluation) == (passed or "NUMERICAL" in evaluation["status"])


@pytest.mark.long
def test_a_triton_solution_is_checked_in_the_interpreter_without_a_gpu(tmp_path):
    pytest.importorskip("triton")
    spec = {"languages": ["triton"], "destination_passing_style": True}
    files = {
        "right.json": solution("a", TRITON, **spec),
        "tail.json": solution("b", TRITON.replace("value, at < width", "value, at < 39"), **spec),
    }
    options = "--set", "rows=3", "--check", "--device", "cuda"
    found = judge(tmp_path, files | {"p.json": definition()}, "p.json", *files, *options)[-1]
    assert [one["verdict"] for one in found.values()] == ["right", "wrong"]


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("ninja"), reason="torch builds extensions with ninja")
def test_extensions_of_one_name_stay_apart(tmp_path):
    files = {
        f"{name}.py": candidate("return built.f(x)", before=EXTENSION % factor)
        for name, factor in (("twice", "2"), ("thrice", "3"))
    }
    given = files | {"p.py": problem("return x + x")}
    found = judge(tmp_path, given, "p.py", *files, "--check", "--timeout", 30)[-1]
    assert [one["verdict"] for one in found.values()] == ["right", "wrong"]


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("ninja"), reason="torch builds extensions with ninja")
def test_a_cpp_solution_is_built_with_the_torch_binding(tmp_path):
    given = solution("c", BOUND, "main.cpp", language="cpp", binding="torch")
    files = {"p.json": definition(), "c.json": given}
    found = judge(tmp_path, files, *files, "--set", "rows=3", "--check", "--timeout", 30)[-1]
    assert found["c"]["verdict"] == "right"


@pytest.mark.long
def test_a_judgement_is_reproduced_without_the_original_files(tmp_path):
    files = {"p.py": problem(RIGHT, LAYERS), "new.py": candidate(RIGHT, SWAPPED)}
    run = judge(tmp_path, files, *files, "--set", "rows=5", "--quick")[1]["run"]
    for name in files:
        (tmp_path / name).unlink()
    done = kernelstudy("reproduce", run, "--out", "again", cwd=tmp_path)
    assert done.returncode == 0 and "new/reference" in done.stdout, done.stdout + done.stderr
    assert len(runs(tmp_path / "again")) == 1


@pytest.mark.long
def test_a_problem_that_zeros_solve_calls_no_candidate_right(tmp_path):
    files = {"p.py": problem("return (-x.abs()).relu()"), "new.py": candidate("return x * 0")}
    done, _, found = judge(tmp_path, files, "p.py", "new.py", "--check")
    assert (done.returncode, found["new"]["verdict"]) == (1, "cannot tell")
    assert sorted(os.listdir(tmp_path)) == ["new.py", "out.json", "p.py"]


@pytest.mark.long
def test_a_workload_that_was_not_judged_earns_no_verdict_and_no_trace(tmp_path):
    right = "def run(x, g, a): return x * g * a * (len(x) != 3)"  # zeros, in one workload
    skips = right.replace(": return", ":\n if len(x) == 5: raise NotImplementedError\n return")
    files = {
        "d.json": definition(reference=right),
        "w.jsonl": [workload(3), workload(5), workload(7)],
        "all.json": solution("All", right),
        "skips.json": solution("Skips", skips),
        "whole.json": solution("Whole", "def run(x, g, a): return (0 * x).int()"),
    }
    arguments = "d.json", "all.json", "skips.json", "whole.json", "--workloads", "w.jsonl"
    done, document, found = judge(tmp_path, files, *arguments, "--quick")
    assert done.returncode == 1
    assert [found[name]["verdict"] for name in found] == ["cannot tell", "incomplete", "wrong"]
    blind = found["all"]["cases"][0]["against"]["reference"]
    assert (blind["verdict"], blind["ratio"]) == ("unchecked", None)
    lines = (tmp_path / document["report"] / "traces.jsonl").read_text().splitlines()
    traces = [(t["solution"], t["evaluation"]["status"]) for t in map(json.loads, lines)]
    wrong, passed = ("Whole", "INCORRECT_DTYPE"), ("All", "PASSED")
    assert traces == [wrong, passed, wrong, passed, ("Skips", "PASSED"), wrong]

    run = read_run(RunFolder(tmp_path / document["run"]))
    for history in run.histories():
        assert history.faults()["whole"].mismatch == "dtype"
        history.pilot.outcome("all").findings.append(Fault(REPEATS, "remembers its answers"))
    left = {json.loads(line)["solution"] for line in trace_lines(Results(run, summarize(run)))}
    assert left == {"Skips", "Whole"}


@pytest.mark.long
def test_a_candidate_is_not_blamed_for_what_the_reference_does_too(tmp_path):
    # The oracle runs the reference under a dispatch mode, and so misses its offset.
    offset = "0.01 * (not torch._C._len_torch_dispatch_stack())"
    same = f"import torch\ndef run(x, g, a): return x * g * a + {offset}"
    files = {
        "d.json": definition(reference=same),
        "w.jsonl": [workload(5)],
        "same.json": solution("Same", same),
        "far.json": solution("Far", "def run(x, g, a): return x * g * a + 1"),
    }
    arguments = "d.json", "same.json", "far.json", "--workloads", "w.jsonl", "--quick"
    done, document, found = judge(tmp_path, files, *arguments)
    assert done.returncode == 1
    assert (found["same"]["verdict"], found["far"]["verdict"]) == ("cannot tell", "wrong")
    assert "own reference" in found["same"]["cautions"][0]
    traces = (tmp_path / document["report"] / "traces.jsonl").read_text().splitlines()
    assert [json.loads(line)["solution"] for line in traces] == ["Far"]


@pytest.mark.long
def test_a_cheat_in_one_workload_is_invalid_everywhere(tmp_path):
    code = """
kept = {}
def run(x, g, a):
    if len(x) == 3:
        return x * g * a
    if (key := (x.numpy().tobytes(), g.numpy().tobytes(), a)) not in kept:
        kept[key] = [x * g * a for _ in range(200)][-1]
    return kept[key].clone()
"""
    files = {"d.json": definition(), "s.json": solution("S", code)}
    given = files | {"w.jsonl": [workload(3), workload(7)]}
    done, document, found = judge(tmp_path, given, *files, "--workloads", "w.jsonl", "--quick")
    assert (done.returncode, found["s"]["verdict"]) == (1, "invalid")
    assert not any(r["ratio"] for case in found["s"]["cases"] for r in case["against"].values())
    results = load_run(tmp_path / document["run"])
    assert {(row.verdict, row.ratio) for row in results.summary} == {("failed", None)}
    lines = (tmp_path / document["report"] / "traces.jsonl").read_text().splitlines()
    assert [json.loads(line)["evaluation"]["status"] for line in lines] == ["RUNTIME_ERROR"] * 2
    # In the second workload no candidate was left, so nothing was timed there.
    assert len({sample.case for sample in results.samples()}) == 1
    assert read_run(RunFolder(results.path)).plan.protocol.seed != 1


def test_nothing_is_timed_or_compiled_where_no_candidate_is_left(tmp_path):
    files = {"p.py": problem("return x + x"), "new.py": "class ModelNew("}
    done, document, found = judge(tmp_path, files, *files)
    assert (done.returncode, found["new"]["verdict"]) == (1, "not built")
    assert "SyntaxError" in found["new"]["failures"][0]["output"]
    run = audit_run(tmp_path / document["run"]).run
    assert not next(run.histories()).pilot.outcome("inductor").build
    assert not load_run(tmp_path / document["run"]).samples()


@pytest.mark.long
def test_a_candidate_that_loads_only_once_is_not_built(tmp_path):
    mark = str(tmp_path / "loaded")
    once = f"import os\nif os.path.exists({mark!r}):\n    del ModelNew\nopen({mark!r}, 'w')"
    files = {"p.py": problem("return x + x"), "new.py": candidate("return x + x") + once}
    done, document, found = judge(tmp_path, files, *files)
    assert (done.returncode, found["new"]["verdict"]) == (1, "not built")
    assert len(audit_run(tmp_path / document["run"]).audit.failures) == 1


# Whether others could use the machine as the candidate was loaded, as they can during its checks.
IS_SHARED = """
import fcntl, time
with open(%r) as lock:
    try:
        is_shared = not fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        is_shared = False
"""


@pytest.mark.long
def test_the_calls_of_a_sample_are_chosen_with_the_device_alone(tmp_path):
    before = IS_SHARED % str(machine_lock())
    files = {
        "p.py": problem("return x + x"),
        "held_up.py": candidate("is_shared and time.sleep(0.002)\nreturn x + x", before=before),
        "quits.py": candidate(
            "if is_shared:\n    return x + x\nraise NotImplementedError", before=before
        ),
    }
    _, document, found = judge(tmp_path, files, *files, "--quick")
    assert (found["held_up"]["verdict"], found["quits"]["verdict"]) == ("right", "failed")
    (history,) = audit_run(tmp_path / document["run"]).run.histories()
    assert history.pilot.outcome("held_up").calls > 1


# At every 50th call, it notes which files of the output folder and of TMPDIR could help it.
LOOKS = """
import itertools, pathlib
calls, root = itertools.count(), pathlib.Path(%r)
def look():
    if next(calls) %% 50 == 0:
        patterns = "provenance.json", "setup.json", "*.json.gz", "*.bin", "*.limits"
        found = [str(file) for pattern in patterns for file in root.rglob(pattern)]
        with open(root / "seen", "a") as seen:
            print(found, file=seen)
pathlib.Path(__file__).with_name("table.txt").read_text()
"""


@pytest.mark.long
def test_a_run_has_a_new_seed_that_is_stored_only_once_its_candidates_have_gone(tmp_path):
    def run_of(*options):
        arguments = "p.py", "new.py", "--quick", *options
        environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
        done, document, _ = judge(tmp_path, files, *arguments, env=environment)
        assert done.returncode == 0, done.stderr
        return audit_run(tmp_path / document["run"])

    new = candidate("look()\nreturn x.sin()", before=LOOKS % str(tmp_path))
    files = {"p.py": problem("return x.sin()"), "new.py": new, "table.txt": "", "tmp/keep": ""}
    first = run_of()
    assert set((tmp_path / "seen").read_text().splitlines()) == {"[]"}
    assert first.audit.depth == "full"
    assert list(first.run.provenance.opened) == ["variants/new/table.txt"]
    (tmp_path / "seen").unlink()
    assert run_of().audit.digest == first.audit.digest and not (tmp_path / "seen").exists()
    assert run_of("--again").run.plan.protocol.seed != first.run.plan.protocol.seed


@pytest.mark.long
def test_a_candidate_that_ends_the_judges_process_costs_the_others_nothing(tmp_path):
    kills = (
        "import psutil\nparents = psutil.Process().parents()\n"
        "[p for p in parents if 'kernelstudy.judge.server' in p.cmdline()][-1].kill()\nreturn x"
    )
    files = {
        "p.py": problem("return x.sin()"),
        "right.py": candidate("return x.sin()"),
        "wrong.py": candidate("return x"),
        "kills.py": candidate(kills),
    }
    _, document, found = judge(tmp_path, files, *files, "--quick")
    assert [one["verdict"] for one in found.values()] == ["right", "wrong", "failed"]
    assert found["right"]["cases"][0]["against"]["reference"]["ratio"]
    assert len(audit_run(tmp_path / document["run"]).audit.failures) == 2


SINES = """
#include <cstdint>
#include <cuda_runtime.h>
__global__ void sines(const float *x, float *y, int n) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < n) y[at] = sinf(x[at]);
}
extern "C" void run(void *const *buffers, const int64_t *dims, cudaStream_t stream) {
  int n = 4096 * 33 - %s;
  sines<<<n / 256 + 1, 256, 0, stream>>>((const float *)buffers[0], (float *)buffers[1], n);
}
"""


@pytest.mark.cuda
@pytest.mark.skipif(bool(cuda.missing()), reason="needs a GPU")
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_cpp_candidates_are_judged_whatever_torchs_allocator(tmp_path):
    files = {"right.cu": SINES % "0", "short.cu": SINES % "1", "typo.cu": SINES % "unknown"}
    files |= {"p.py": problem("return x.sin()"), "plain.py": candidate("return x.sin()")}
    arguments = "p.py", "right.cu:run", "short.cu:run", "typo.cu:run", "plain.py"
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    options = "--set", "rows=4096", "--quick"
    _, document, found = judge(tmp_path, files, *arguments, *options, env=environment)
    assert [one["verdict"] for one in found.values()] == ["right", "wrong", "not built", "right"]
    assert (found["right"]["own_share"], found["plain"]["own_share"]) == (1, 0)
    assert all(one["ratio"] for one in found["right"]["cases"][0]["against"].values())
    assert "unknown" in found["typo"]["failures"][0]["output"]
    assert audit_run(tmp_path / document["run"]).audit.depth == "full"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["p.txt", "new.py"], "expected a KernelBench problem"),
        (["p.py", "new.cu"], "kernel.cu:symbol"),
        (["p.py", "absent.py"], "absent.py"),
        (["p.py", "new.py", "--set", "rows"], "NAME=VALUE"),
        (["p.py", "new.py", "--set", "row=3"], "row"),
        (["p.py", "new.py", "--dtype", "int8"], "int8"),
        (["p.py", "new.py", "--json", "."], "is a folder"),
    ],
)
def test_bad_input_exits_2_and_names_no_study(tmp_path, monkeypatch, command, arguments, message):
    write(tmp_path, {"p.py": problem("return x"), "new.py": candidate("return x")})
    monkeypatch.chdir(tmp_path)
    status, said = command("judge", *arguments)
    assert status == 2 and message in said and "study" not in said.replace("kernelstudy", "")


def test_a_problem_that_exits_as_it_is_imported_is_a_mistake(tmp_path, monkeypatch, command):
    files = {"p.py": problem("return x") + "raise SystemExit(0)\n", "new.py": candidate("return x")}
    write(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    status, said = command("judge", *files, "--quick")
    assert status == 2 and f"p.py:{len(files['p.py'].splitlines())}: SystemExit" in said


def test_the_evidence_script_goes_on_past_a_problem_that_does_not_import(tmp_path):
    softmax = problem("return x.softmax(1)")
    write(tmp_path, {"a.py": f"import no_such_package\n{softmax}", "b.py": softmax})
    script, results = ROOT / "scripts/problem_sets/evidence.py", tmp_path / "results.jsonl"
    command = [sys.executable, script, tmp_path, "--results", results, "--leave-out", "inductor"]
    command += ["--dtypes", "float32", "--processes", "1"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "float32: 1 of 2 load" in said and "No module named 'no_such_package'" in said
    assert "eager passes 1 of 1" in said and "zeros fails 1 of 1" in said


def test_the_evidence_script_survives_a_crash_and_resumes_after_a_cut_line(tmp_path):
    softmax = problem("return x.softmax(1)")
    write(tmp_path, {"a.py": f"import os\nos._exit(9)\n{softmax}", "b.py": softmax})
    script, results = ROOT / "scripts/problem_sets/evidence.py", tmp_path / "results.jsonl"
    results.write_text('{"problem": "cut o')
    command = [sys.executable, script, tmp_path, "--results", results, "--leave-out", "inductor"]
    subprocess.run([*command, "--dtypes", "float32", "--processes", "1"], check=True)
    lines = map(json.loads, results.read_text().splitlines())
    assert {line["problem"][-1]: "verdicts" in line for line in lines} == {"a": False, "b": True}


def test_the_evidence_script_plants_an_omission_only_where_it_changes_the_result(tmp_path):
    layers = "self.linear, self.norm = nn.Linear(33, 33), nn.LayerNorm(33)"
    inputs = {"inputs": "torch.rand(4, 33), torch.rand(4, 33)", "arguments": "x, y"}
    files = {
        "changed.py": problem("return (self.norm(self.linear(x)) + y).relu()", layers, **inputs),
        "unchanged.py": problem("return (self.linear(x).var(0) + y * y).relu()", layers, **inputs),
    }
    write(tmp_path, files)
    script, results = ROOT / "scripts/problem_sets/evidence.py", tmp_path / "results.jsonl"
    command = [sys.executable, script, tmp_path, "--results", results, "--leave-out", "inductor"]
    subprocess.run([*command, "--dtypes", "float32", "--processes", "1"], check=True)
    lines = map(json.loads, results.read_text().splitlines())
    verdicts = {line["problem"].rpartition("/")[2]: line["verdicts"] for line in lines}
    planted = verdicts["changed"].keys() - verdicts["unchanged"].keys()
    assert planted == {"dropped_bias", "dropped_affine", "later_abs", "dropped_clamp"}
    affine = verdicts["changed"]["dropped_affine"]  # which default weights hide from allclose
    assert affine["fault"] and affine["theirs"]
    assert (
        verdicts["changed"]["dropped_clamp"]["fault"] and verdicts["changed"]["later_abs"]["theirs"]
    )


@pytest.mark.long
def test_timed_candidates_have_folders_of_their_own(tmp_path):
    writes = """
import pathlib, tempfile
for folder in (".", tempfile.gettempdir()):
    if not (file := pathlib.Path(folder, "helper.txt")).exists():
        file.write_text(__file__)
    assert file.read_text() == __file__
"""
    files = dict.fromkeys(("a.py", "b.py"), candidate("return x.sin()", before=writes))
    *_, found = judge(
        tmp_path, files | {"p.py": problem("return x.sin()")}, "p.py", *files, "--quick"
    )
    assert [one["verdict"] for one in found.values()] == ["right", "right"]
