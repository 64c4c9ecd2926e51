"""Variants on a GPU, in this process: their passes, their peak memory and their kernels."""

import importlib.util

import pytest
from copykit import noticed, wrong_copies
from passkit import bound, fault_of, of_baseline, of_function, problem_of

from kernelstudy.devices import cuda
from kernelstudy.devices.definition import Placement
from kernelstudy.method.copying import judge_whole_copy
from kernelstudy.model.dtypes import on_the_host
from kernelstudy.model.study import Variant
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.definition import Task, Workspace
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.registry import BASELINES

MISSING = cuda.missing()
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(bool(MISSING), reason=MISSING)]
either_boundary = pytest.mark.parametrize("boundary", ["native", "e2e"])
either_pass = pytest.mark.parametrize("pass_", ["backward", "both"])
SHAPE, MIB = (64, 1024), 1 << 20
SLEEP_CYCLES, FASTEST_GHZ = 20_000_000, 3


def finding_of(baseline, op, shape, folder, dtype="bfloat16"):
    """Of the results that a timed sample leaves. Inputs and guards must be as they were."""
    kind, problem = BASELINES[baseline], OPERATORS[op].problem(shape, dtype)
    if absent := [name for name in kind.needs if not importlib.util.find_spec(name)]:
        pytest.skip(f"{absent[0]} is not installed")
    variant = Variant(baseline, "baseline", {op: baseline})
    task = Task(variant, problem, "native", 1, "cuda", False, Workspace(folder, folder, folder))
    made = kind.build(task)
    inputs, buffers = Inputs(problem, folder, OPERATORS[op]), cuda.buffers(problem, Placement())
    for index in range(len(problem.inputs)):
        buffers.fill(index, inputs.period(1, index))
    sampler = kind.load(task, made)(buffers)
    assert sampler.sample(2) > 0
    results = [sampler.result(at, result.whole) for at, result in enumerate(problem.results)]
    results = list(map(on_the_host, results))
    buffers.restore([*problem.mutated, *kind.overwrites(problem)])
    assert not buffers.repair()
    if baseline == "copy":
        return judge_whole_copy(problem, inputs.reader(1), results)
    return Oracle(OPERATORS[op], problem, inputs.reader(1)).verify([results])[0]


def test_the_copy_writes_what_the_rule_says_and_reads_the_rest():
    assert wrong_copies("cuda") == []
    assert noticed([None, 0, 2199], "cuda") == [False, True, True]


@pytest.mark.parametrize(
    ("baseline", "op", "shape"),
    [
        ("copy", "add_rmsnorm", (65, 1025)),
        ("cudnn", "attention", (1, 4, 2, 1, 257, 64, 64)),
        ("cudnn", "attention", (1, 4, 2, 64, 192, 64, 64)),
        ("flash", "attention", (1, 4, 2, 65, 257, 64, 64)),
        ("flash", "attention", (1, 4, 2, 65, 65, 64, 64)),
        ("liger", "cross_entropy", (8, 1025)),
        ("liger", "cross_entropy_grad", (8, 1025)),
        ("quack", "layernorm", (8, 1024)),
        ("quack", "add_rmsnorm", (8, 1024)),
        ("quack", "softmax", (8, 1024)),
        ("quack", "cross_entropy_grad", (8, 1024)),
    ],
)
def test_a_baseline_is_right(baseline, op, shape, tmp_path):
    finding = finding_of(baseline, op, shape, tmp_path)
    assert finding.ok, finding.first


def test_in_float32_only_the_efficient_backend_serves(tmp_path):
    case = "attention", (1, 4, 2, 65, 257, 64, 64), tmp_path, "float32"
    assert finding_of("efficient", *case).ok
    with pytest.raises(Skip, match=r"FlashAttention cannot .*No available kernel"):
        finding_of("flash", *case)


@either_boundary
@either_pass
@pytest.mark.parametrize("op", ["rmsnorm", "add_rmsnorm", "cross_entropy"])
def test_our_kernels_are_right(op, pass_, boundary):
    from kernelstudy.nn.launchers import launcher

    problem = problem_of(op, SHAPE, pass_, "bfloat16")
    ours = of_function(launcher(f"{op}:{op}"), problem, boundary=boundary)
    assert fault_of(ours, problem, "cuda") is None


@pytest.mark.parametrize(
    ("pass_", "boundary"), [("backward", "native"), ("both", "native"), ("both", "e2e")]
)
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("torch", "layernorm"),
        ("torch", "cross_entropy"),
        ("inductor", "rmsnorm"),
        ("liger", "rmsnorm"),
        ("liger", "cross_entropy"),
        ("liger", "swiglu"),
        ("quack", "rmsnorm"),
        ("quack", "layernorm"),
        ("quack", "add_rmsnorm"),
        ("quack", "softmax"),
        ("quack", "cross_entropy"),
        ("cudnn", "attention"),
        ("flash", "attention"),
        ("efficient", "attention"),
    ],
)
def test_a_baselines_gradients_are_right(name, op, pass_, boundary, tmp_path, monkeypatch):
    if absent := [need for need in BASELINES[name].needs if not importlib.util.find_spec(need)]:
        pytest.skip(f"{absent[0]} is not installed")
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    shape = (1, 4, 2, 128, 128, 64, 64) if op == "attention" else SHAPE
    problem = problem_of(op, shape, pass_, "bfloat16", eps=1e-6)
    assert fault_of(of_baseline(name, problem, tmp_path, "cuda", boundary), problem, "cuda") is None


def test_ligers_linear_loss_is_right(tmp_path):
    pytest.importorskip("liger_kernel")
    problem = problem_of("linear_cross_entropy", (64, 256, 1001), "both", "bfloat16")
    assert fault_of(of_baseline("liger", problem, tmp_path, "cuda", "e2e"), problem, "cuda") is None


@pytest.mark.parametrize("pass_", ["forward", "backward", "both"])
def test_a_jax_function_is_right_or_wrong_on_the_gpu(pass_):
    jax = pytest.importorskip("jax")
    problem = problem_of("softmax", SHAPE, pass_)
    right, wrong = jax.jit(jax.nn.softmax), jax.jit(lambda x: jax.nn.softmax(2 * x))
    assert fault_of(of_function(right, problem, "jax"), problem, "cuda") is None
    assert fault_of(of_function(wrong, problem, "jax"), problem, "cuda")


@either_boundary
def test_backward_leaves_its_forward_pass_out_of_the_timer(boundary):
    import torch

    def sleepy(x):
        torch.cuda._sleep(SLEEP_CYCLES)
        return x.softmax(-1)

    times_us, least_us = {}, SLEEP_CYCLES / FASTEST_GHZ / 1000
    for pass_ in ("backward", "both"):
        problem = problem_of("softmax", SHAPE, pass_)
        sampler, _ = bound(of_function(sleepy, problem, boundary=boundary), problem, "cuda")
        times_us[pass_] = min(sampler.sample(1) for _ in range(3))
    assert times_us["backward"] < least_us < times_us["both"]


@either_boundary
def test_peak_memory_counts_outputs_and_what_is_held_beside_them(boundary):
    problem = problem_of("swiglu", (256, 1024), "forward")  # a MiB each
    for call, wanted in ((lambda x, u: x * u, 1), (lambda x, u: x.sigmoid() * (x * u), 3)):
        sampler, _ = bound(of_function(call, problem, boundary=boundary), problem, "cuda")
        sampler.sample(2)
        assert sampler.peak_bytes() == wanted * MIB


@either_boundary
def test_the_kernels_of_a_backward_pass_leave_out_those_of_its_forward_pass(boundary):
    launched = {}
    for pass_ in ("forward", "backward", "both"):
        problem = problem_of("softmax", SHAPE, pass_)
        function = of_function(lambda x: x.softmax(-1), problem, boundary=boundary)
        sampler, _ = bound(function, problem, "cuda")
        sampler.sample(2)
        launched[pass_] = {k.name for k in sampler.breakdown().operators if k.time_us > 0}
    (forward,) = launched["forward"]
    assert "softmax" in forward.lower() and forward not in launched["backward"]
    assert launched["both"] == {forward} | launched["backward"] != {forward}
