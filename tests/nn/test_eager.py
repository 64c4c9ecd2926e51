"""An eager call skips the dispatcher, keeps its plan, and compiles for few widths."""

from unittest import mock

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
import triton
from nn import eager_checks
from nn.eager_checks import after_many_widths, arguments_of
from nn.nn_checks import Normal, assert_alike, compare, make, results
from shipped_kernels.triton.triton_devices import slow
from torch.nn import functional

from kernelstudy import nn
from kernelstudy.base.frameworks import triton_private
from kernelstudy.nn import serving
from kernelstudy.nn.launchers import launcher

NAMES = ["rms_norm", "layer_norm", "softmax", "cross_entropy"]
every_function = pytest.mark.parametrize("name", NAMES)


def test_only_a_watched_call_goes_through_the_dispatcher(on_device):
    assert on_device(eager_checks.dispatched, False) == set()
    both = {"kernelstudy::rmsnorm", "kernelstudy::rmsnorm_backward"}
    assert on_device(eager_checks.dispatched, True) == both


@every_function
def test_a_kept_plan_serves_only_its_own_layout(on_device, name):
    on_device(eager_checks.check_layouts, name)


def test_a_kept_plan_serves_only_its_own_scalars(on_device):
    on_device(eager_checks.check_scalars)


@every_function
def test_a_kept_plan_serves_only_its_own_settings(on_device, name):
    on_device(eager_checks.check_settings, name)


def test_a_batch_of_gradients_is_torchs(on_device):
    on_device(eager_checks.check_batched_gradients)


def test_a_gradient_without_memory_is_zeros(on_device):
    on_device(eager_checks.check_zero_gradient)


def test_a_recorded_graph_keeps_the_call(on_device):
    on_device(eager_checks.check_recorded)


def test_an_operator_checks_its_own_arguments(on_device):
    with pytest.raises(ValueError, match="w must have the shape"):
        on_device(eager_checks.call_operator, "rmsnorm", (Normal((3, 24)), Normal((8,)), 1e-5))


@pytest.mark.parametrize("dtype", ["bfloat16", slow("float32")])
@every_function
def test_a_shared_kernel_is_right_at_each_width(on_device, name, dtype):
    shapes = [(2, 3), (3, 71), (2, 79), (2, 1024), (2, 8191), (2, 8193)]
    on_device(eager_checks.check_shared_kernels, name, shapes, dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@every_function
def test_a_shared_kernel_is_right_on_many_rows_and_on_long_ones(card, name, dtype):
    shapes = [(140001, 17), (70001, 33), (70001, 64), (9001, 513), (700, 4097), (70, 50257)]
    eager_checks.check_shared_kernels(name, shapes, dtype, "cuda")


@pytest.mark.parametrize(("count", "widths"), [(256, range(1, 8193)), (2**20, range(1025, 2049))])
def test_changing_widths_share_one_plan(count, widths):
    describe, x = launcher("plans:describe_rows"), torch.empty(8, dtype=torch.bfloat16)
    assert len({describe(count, n, n, True, x, exact=False) for n in widths}) == 1


@pytest.mark.cuda
@every_function
def test_changing_widths_compile_nothing(card, name, monkeypatch):
    compiled = []

    def step(width):
        x, *others = make(arguments_of(name, 64, width, "bfloat16"), "cuda")
        torch.autograd.grad(getattr(nn, name)(x, *others).sum(), x)

    def note(*, fn, **_):
        compiled.append(fn.name)

    with after_many_widths():
        step(1001)
        step(1008)  # Triton itself tells multiples of 16 from other numbers
        monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", note)
        for width in range(1002, 1040):
            step(width)
    assert compiled == []


@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        (100, "float32"),
        (100, "bfloat16"),
        (77, "float16"),
        slow(40001, "float32"),
        slow(70001, "bfloat16"),
    ],
)
def test_layer_norm_of_a_constant_row_is_its_bias(on_device, width, dtype):
    on_device(eager_checks.check_constant_rows, width, dtype)


@pytest.mark.parametrize(("capability", "is_served"), [((7, 5), False), ((8, 0), True)])
def test_the_kernels_serve_only_gpus_that_triton_supports(monkeypatch, capability, is_served):
    monkeypatch.setattr(serving, "_supported", {})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
    with mock.patch.object(torch.Tensor, "is_cuda", True):
        assert serving.is_served(torch.ones(2, 8)) == is_served


@pytest.mark.cuda
@every_function
def test_torch_serves_an_old_gpu(card, monkeypatch, name):
    monkeypatch.setattr(serving, "_supported", {0: False})
    assert compare(name, arguments_of(name, 3, 24, "float32"), {}, "eager", "cuda") == []


@pytest.mark.cuda
@every_function
def test_a_cuda_graph_replays_both_passes_on_new_values(card, name):
    arguments, graph = make(arguments_of(name, 64, 301, "float32"), "cuda"), torch.cuda.CUDAGraph()
    results(getattr(nn, name), arguments, {})
    with torch.cuda.graph(graph):
        ours = results(getattr(nn, name), arguments, {})
    arguments[0].detach().normal_()
    graph.replay()
    assert_alike(ours, results(getattr(functional, name), arguments, {}))


@pytest.mark.cuda
def test_a_repeated_launch_is_still_seen_by_a_watcher(card):
    x, seen = torch.ones(3, 24, device="cuda"), []
    nn.softmax(x, -1)
    with triton_private.watching_launches(seen.append):
        nn.softmax(x, -1)
    assert len(seen) == 1
