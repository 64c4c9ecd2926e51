"""The GPU peers' adapters, on a CPU: with torch's plain attention, and stand-ins for the others."""

import runpy
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
from studykit import ROOT

from kernelstudy.model.records import Build
from kernelstudy.problems import OPERATORS
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.variants.baselines import build_by_calling, liger_loss, quack, sdpa
from kernelstudy.variants.failures import Skip

torch = pytest.importorskip("torch")
F = torch.nn.functional


def inputs_of(problem):
    torch.manual_seed(0)
    return [
        torch.randn(x.shape) if x.dtype == "float32" else torch.tensor([1, -100, 0])
        for x in problem.inputs
    ]


def expected(problem, inputs):
    form = OPERATORS[problem.operator].form("torch")(torch, problem.dims, problem.dtype)
    return form(*inputs)


@pytest.mark.parametrize("backend", [sdpa.CUDNN, sdpa.FLASH, sdpa.EFFICIENT])
@pytest.mark.parametrize("queries", [1, 3, 5])
def test_each_backend_is_asked_alone_for_the_operators_mask_and_heads(backend, queries):
    from torch.nn import attention
    from torch.nn.attention import bias  # noqa: F401  # it looks at the real sdpa_kernel

    problem = OPERATORS["attention"].problem((2, 4, 2, queries, 5, 8, 8), "float32")
    inputs = inputs_of(problem)
    with mock.patch.object(attention, "sdpa_kernel") as only, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a CPU has no fused kernel for a causal bias
        got = sdpa.attention(problem, backend, "cpu")(*inputs)
    only.assert_called_once_with(getattr(attention.SDPBackend, backend))
    torch.testing.assert_close(got, expected(problem, inputs))


def _norm_into(
    x, w, out, bias=None, residual=None, residual_out=None, eps=1e-6, is_layernorm=False
):
    if residual is not None:
        x = residual_out.copy_(x + residual)
    width = x.shape[1:]
    out.copy_(
        F.layer_norm(x, width, w, bias, eps) if is_layernorm else F.rms_norm(x, width, w, eps)
    )


def _layernorm_fwd(x, w, b, eps, return_rstd, return_mean):
    out, mean, rstd = torch.native_layer_norm(x, w.shape, w, b, eps)
    return out, rstd, mean


def _layernorm_bwd(x, w, dy, rstd, mean):
    backward = torch.ops.aten.native_layer_norm_backward
    return backward(dy, x, w.shape, mean, rstd, w, w, [True] * 3)


@pytest.fixture
def quack_form():
    """With the signatures and the defaults of QuACK 0.6.5."""
    norms = mock.Mock(
        rmsnorm=lambda x, w, eps=1e-6: F.rms_norm(x, w.shape, w, eps),
        _rmsnorm_fwd=_norm_into,
        layernorm_fwd=_layernorm_fwd,
        layernorm_bwd=_layernorm_bwd,
    )
    losses = mock.Mock(cross_entropy=F.cross_entropy)
    modules = {"quack.rmsnorm": norms, "quack.softmax": mock.Mock(), "quack.cross_entropy": losses}
    for name, module in modules.items():
        sys.modules[name], module.__spec__ = module, None
    yield lambda problem: quack.load(mock.Mock(problem=problem), Build()).call
    for name in modules:
        del sys.modules[name]


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "add_rmsnorm", "cross_entropy"])
def test_quack_is_given_the_operators_epsilon_and_reduction(quack_form, op):
    problem = OPERATORS[op].problem((3, 8), "float32")
    ours, theirs = (
        [x / 1000 if x.is_floating_point() else x for x in inputs_of(problem)] for _ in "ab"
    )
    got = quack_form(problem)(*theirs)
    torch.testing.assert_close([got, theirs], [expected(problem, ours), ours], rtol=1e-4, atol=1e-9)


def test_quacks_layernorm_has_its_own_backward(quack_form):
    problem = OPERATORS["layernorm"].problem((3, 8), "float32")
    inputs, dy = [x.requires_grad_() for x in inputs_of(problem)], torch.randn(3, 8)
    outputs = quack_form(problem)(*inputs), expected(problem, inputs)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, dy) for out in outputs))


def test_ligers_kernel_is_launched_as_its_wrapper_does_on_each_calls_own_tensors():
    def kernel(X_ptr, Y_ptr, loss_ptr, HAS_GRADIENTS):
        loss, dx = expected(problem, [X_ptr.detach(), Y_ptr])
        loss_ptr[Y_ptr >= 0] = loss[Y_ptr >= 0]
        X_ptr.detach().copy_(dx if HAS_GRADIENTS else X_ptr)

    def wrapper(x, labels, *options):
        loss, launch = torch.zeros(3), ops.liger_cross_entropy_kernel[(3,)]
        launch(X_ptr=x, Y_ptr=labels, loss_ptr=loss, HAS_GRADIENTS=x.requires_grad)
        return (loss,)

    problem = OPERATORS["cross_entropy_grad"].problem((3, 8), "float32")
    public = mock.Mock(**{"apply.side_effect": wrapper})
    ops = SimpleNamespace(
        liger_cross_entropy_kernel={(3,): kernel}, LigerCrossEntropyFunction=public
    )
    function = liger_loss.function(ops, problem, "native")
    for scale in (1, 2):
        x, labels = inputs_of(problem)
        wanted = expected(problem, [x * scale, labels])
        torch.testing.assert_close(function.call(x * scale, labels), wanted)
    assert public.apply.call_count == 1 and function.changes == (0,)


def _build(error, synchronize=None):
    def launch(*_):
        warnings.warn("Flash attention has been runtime disabled.", stacklevel=1)
        warnings.warn("head_dim is odd. (Triggered internally at /a/b.cpp:1.)", stacklevel=1)
        raise error

    with (
        mock.patch.object(build_by_calling, "launched_ptx", launch),
        mock.patch.object(torch.cuda, "synchronize", side_effect=synchronize),
    ):
        build_by_calling.built_or_skipped(mock.Mock(), mock.Mock(), "QuACK")


def test_a_case_that_a_peer_cannot_compile_is_skipped_with_its_words():
    with pytest.raises(Skip) as skip:
        _build(ValueError("\x1b[91mbad\n copy in /srv/quack/x.py"))
    peer, _, its_words = str(skip.value).partition(": ")
    assert "QuACK" in peer and its_words == "ValueError: bad copy in x.py head_dim is odd."


def test_a_crash_or_exhausted_memory_is_no_skip():
    with pytest.raises(RuntimeError, match="illegal"):
        _build(ValueError(), synchronize=RuntimeError("an illegal memory access"))
    with pytest.raises(RuntimeError, match="out of memory"):
        _build(RuntimeError("CUDA out of memory"))


@pytest.mark.parametrize("name", ["triton-all-shapes", "triton-all-shapes-float32"])
def test_the_study_has_every_drawn_shape(name):
    drawn = runpy.run_path(ROOT / "studies/draw_shapes.py")["drawn"]()
    wanted = {(op, shape) for op, shapes in drawn.items() for shape in shapes}
    cases = read_study(ROOT / f"studies/{name}.yaml").cases
    assert len(wanted) == 40
    assert wanted < {(case.op, "x".join(map(str, case.shape))) for case in cases}
