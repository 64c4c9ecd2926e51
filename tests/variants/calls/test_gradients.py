"""Each library differentiates a function by its own autograd, and says what memory that took."""

from types import SimpleNamespace

import numpy as np
import pytest
from passkit import bound, fault_of, of_baseline, of_function, problem_of

from kernelstudy.devices.cpu import HostBuffers
from kernelstudy.devices.definition import Placement
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.own_process import client

torch = pytest.importorskip("torch")
either_pass = pytest.mark.parametrize("pass_", ["backward", "both"])
MIB = 1 << 20


def rmsnorm(x, w, eps=1e-5):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w


def softmax_with(backward, forward=lambda x: x.softmax(-1)):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = x.softmax(-1)
            return forward(x)

        @staticmethod
        def backward(ctx, dy):
            return backward(ctx.y, dy)

    return Softmax.apply


def right(y, dy):
    return y * (dy - (y * dy).sum(-1, keepdim=True))


@either_pass
def test_a_custom_backward_is_checked(pass_):
    problem = problem_of("softmax", (5, 33), pass_)
    assert fault_of(of_function(softmax_with(right), problem), problem) is None
    assert fault_of(of_function(softmax_with(torch.mul), problem), problem).tensor == "dx"


def test_both_checks_the_forward_output_too():
    problem = problem_of("softmax", (5, 33), "both")
    lazy = of_function(softmax_with(right, torch.zeros_like), problem)
    assert fault_of(lazy, problem).tensor == "output"


def test_a_weight_that_autograd_cannot_reach_fails_and_a_kernel_without_any_is_skipped():
    problem = problem_of("rmsnorm", (5, 33), "backward", eps=0.5)
    assert fault_of(of_function(rmsnorm, problem), problem) is None
    frozen = of_function(lambda x, w, eps: rmsnorm(x, w.detach(), eps), problem)
    assert fault_of(frozen, problem).tensor == "dw"
    with pytest.raises(Skip, match=r"autograd\.Function"):
        fault_of(of_function(lambda *given: rmsnorm(*given).detach(), problem), problem)
    with pytest.raises(Skip, match=r"numpy.*autograd"):
        of_function(rmsnorm, problem, "numpy")


@pytest.mark.parametrize("library", ["torch", "mlx"])
def test_backward_times_its_own_rule_and_leaves_out_the_forward_pass(library, monkeypatch):
    """On a clock that only the two passes move."""
    from kernelstudy.variants.calls import functions, gradients

    now_ns = [0]
    for module in (functions, gradients):
        monkeypatch.setattr(module, "perf_counter_ns", lambda: now_ns[0])

    def taking(time_us, value):
        now_ns[0] += time_us * 1000
        return value

    if library == "torch":
        call = softmax_with(lambda y, dy: taking(7, dy), lambda x: taking(100, x * 1))
    else:
        call = pytest.importorskip("mlx.core").custom_function(lambda x: x * 1)
        call.vjp(lambda x, dy, y: taking(7, dy))
        call = (lambda inner: lambda x: taking(100, inner(x)))(call)
    for pass_, call_us in (("backward", 7), ("both", 107)):
        problem = problem_of("softmax", (2, 3), pass_)
        assert bound(of_function(call, problem, library), problem)[0].sample(3) == 3 * call_us


@pytest.mark.parametrize(
    ("name", "pass_"),
    [
        *((name, pass_) for name in ("torch", "mlx") for pass_ in ("backward", "both")),
        *(("mlx-compile", pass_) for pass_ in ("forward", "both")),
        pytest.param("inductor", "backward", marks=pytest.mark.long),
        pytest.param("inductor", "both", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("op", ["add_rmsnorm", "cross_entropy"])
def test_a_baseline_is_right(name, pass_, op, tmp_path):
    pytest.importorskip("mlx.core" if "mlx" in name else "torch")
    problem = problem_of(op, (9, 65), pass_, eps=0.25)
    assert fault_of(of_baseline(name, problem, tmp_path), problem) is None


@pytest.mark.parametrize("pass_", ["forward", "backward", "both"])
def test_jax_gets_its_own_arrays_with_64_bit_labels(pass_):
    jax = pytest.importorskip("jax")

    @jax.jit
    def loss(x, labels):
        assert labels.dtype == np.int64
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1)[:, 0]

    problem = problem_of("cross_entropy", (9, 65), pass_)
    assert fault_of(of_function(loss, problem, "jax"), problem) is None
    assert fault_of(of_function(lambda x, y: loss(2 * x, y), problem, "jax"), problem)


@pytest.mark.parametrize("library", ["numpy", "torch", "mlx"])
def test_peak_memory_is_the_most_that_a_call_holds_at_once(library):
    if library == "mlx":
        pytest.importorskip("mlx.core")
    problem = problem_of("swiglu", (256, 1024), "forward")  # a MiB each

    def wasteful(x, u):
        held = [x * factor for factor in (2, 3, 4)]
        if library == "mlx":
            __import__("mlx.core").core.eval(held)
        del held
        return x * u

    for call, wanted in ((lambda x, u: x * u, 1), (wasteful, 3)):
        sampler, _ = bound(of_function(call, problem, library), problem)
        assert sampler.peak_bytes() / MIB == pytest.approx(wanted, abs=0.02)


def test_a_large_result_leaves_its_process_in_parts(monkeypatch):
    monkeypatch.setattr("kernelstudy.devices.cpu._TRANSFER_BYTES", 32)
    values, sampler = np.arange(40, dtype=np.float32), object.__new__(client.RemoteSampler)
    buffers = HostBuffers(problem_of("softmax", (4, 10), "forward"), Placement(shared=True))
    sampler._buffers, sampler._number = buffers, 0
    sampler._process = SimpleNamespace(ask=lambda *words: buffers.hand_over(values[words[-1]]))
    np.testing.assert_array_equal(sampler.result(0, range(3, 39)), values[3:39])
