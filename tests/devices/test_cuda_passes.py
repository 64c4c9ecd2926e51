"""Backward passes and peak memory on a GPU, in this process."""

import importlib.util

import pytest
from passkit import bound, fault_of, of_baseline, of_function, problem_of

from kernelstudy.devices import cuda
from kernelstudy.variants.registry import BASELINES

MISSING = cuda.missing()
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(bool(MISSING), reason=MISSING)]
either_boundary = pytest.mark.parametrize("boundary", ["native", "e2e"])
either_pass = pytest.mark.parametrize("pass_", ["backward", "both"])
SHAPE, MIB = (64, 1024), 1 << 20
SLEEP_CYCLES, FASTEST_GHZ = 20_000_000, 3


@either_boundary
@either_pass
@pytest.mark.parametrize("op", ["rmsnorm", "add_rmsnorm", "cross_entropy"])
def test_our_kernels_are_right(op, pass_, boundary):
    from kernelstudy.nn.launchers import launcher

    problem = problem_of(op, SHAPE, pass_, "bfloat16")
    assert fault_of(of_function(launcher(op), problem, boundary=boundary), problem, "cuda") is None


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
def test_a_baseline_is_right(name, op, pass_, boundary, tmp_path, monkeypatch):
    if absent := [need for need in BASELINES[name].needs if not importlib.util.find_spec(need)]:
        pytest.skip(f"{absent[0]} is not installed")
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    shape = (1, 4, 2, 128, 128, 64, 64) if op == "attention" else SHAPE
    problem = problem_of(op, shape, pass_, "bfloat16", eps=1e-6)
    assert fault_of(of_baseline(name, problem, tmp_path, "cuda", boundary), problem, "cuda") is None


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
        launched[pass_] = {kernel.name for kernel in sampler.kernels() if kernel.time_us > 0}
    (forward,) = launched["forward"]
    assert "softmax" in forward.lower() and forward not in launched["backward"]
    assert launched["both"] == {forward} | launched["backward"] != {forward}
