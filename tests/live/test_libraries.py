import numpy as np
import pytest

import kernelstudy
from kernelstudy import bench

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("short_protocol")
F = torch.nn.functional
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]


def failed(result):
    return [failure.partition(":")[0] for failure in result.failures]


def randn(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(**options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("with_reference", [True, False])
def test_a_loss_with_labels(device, dtype, with_reference):
    def written_out(x, labels):
        return x.float().logsumexp(-1) - x.float().gather(1, labels[:, None])[:, 0]

    def library(x, labels):
        return F.cross_entropy(x.float(), labels, reduction="none")

    variants = {"new": written_out, "off": lambda x, y: library(x, y // 2), "old": library}
    x, labels = (
        randn(40, 301, dtype=dtype, device=device),
        torch.arange(40, device=device) * 77 % 301,
    )
    assert failed(bench(variants, x, labels, reference=library if with_reference else None)) == [
        "off"
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_with_its_own_weights(device):
    layer = torch.nn.Linear(32, 16).to(device)
    variants = {"a": lambda x: x @ layer.weight.T + layer.bias, "b": lambda x: x @ layer.weight.T}
    result = bench({**variants, "old": layer}, randn(2, 9, 32, device=device), reference=layer)
    assert failed(result) == ["b"]


def test_a_reference_may_leave_its_result_wider_than_the_variants_do():
    variants = {"a": F.silu, "b": lambda x: (x.float() * x.float().sigmoid()).to(x.dtype)}
    x = randn(16, 50, dtype=torch.bfloat16)
    assert not failed(bench(variants, x, reference=lambda x: F.silu(x.double())))


def test_a_transposed_parameter_keeps_its_strides_and_its_gradient():
    def gradient(x):
        assert x.stride() == (1, 20)
        return torch.autograd.grad(x.square().sum(), x)[0]

    x = torch.nn.Parameter(randn(30, 20).T)
    result = bench({"a": gradient, "b": lambda x: 2 * x}, x, reference=gradient)
    assert not failed(result) and "no float64" not in str(result)
    assert x.grad is None


def test_a_reference_that_writes_behind_torchs_back_is_taken_as_it_is():
    def raw(x):
        y = torch.zeros_like(x)
        np.exp(x.numpy(), out=y.numpy())
        return y

    variants = {"a": torch.exp, "zeros": torch.zeros_like, "b": raw}
    result = bench(variants, randn(16, 50), reference=raw)
    assert failed(result) == ["zeros"] and "no float64" in str(result)


def test_tensors_of_two_libraries_are_refused():
    with pytest.raises(kernelstudy.InputError, match="argument2 is numpy"):
        bench({"a": torch.add, "b": torch.add}, randn(4), np.ones(4))


@pytest.mark.cuda
@needs_gpu
def test_kernels_alone_are_timed_at_native(tmp_path):
    variants = {"a": F.silu, "zeros": torch.zeros_like, "b": lambda x: x * x.sigmoid()}
    result = bench(variants, randn(64, 513, device="cuda"), reference=F.silu, boundary="native")
    assert failed(result) == ["zeros"]
    assert kernelstudy.load_run(result.save(tmp_path)).summary[1].boundary == "native"


@pytest.mark.parametrize("with_reference", [True, False])
def test_mlx(with_reference):
    mx = pytest.importorskip("mlx.core")

    def written_out(x):
        mx.random.uniform()
        return mx.exp(x) / mx.exp(x).sum(-1, keepdims=True)

    def library(x):
        return mx.softmax(x, -1)

    x = mx.array(randn(16, 50).numpy())
    mx.random.seed(1)
    variants = {"new": written_out, "axis": lambda x: mx.softmax(x, 0), "old": library}
    result = bench(variants, x, reference=library if with_reference else None)
    assert failed(result) == ["axis"] and "no float64" not in str(result)
    drawn = mx.random.uniform().item()
    mx.random.seed(1)
    assert drawn == mx.random.uniform().item()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_without_a_reference_other_orders_of_summation_pass_and_zeros_fail(dtype, monkeypatch):
    import catalogue as kit

    from kernelstudy.live.checks import bounds
    from kernelstudy.oracle.measured import of_torch

    class Measured(Exception):
        pass

    def stop_at_the_bounds(*arguments):
        raise Measured(bounds.bounds_of(*arguments).results)

    monkeypatch.setattr("kernelstudy.live.checks.case_checks.bounds_of", stop_at_the_bounds)
    wrong = []
    for name, entry in kit.CATALOGUE.items():
        call = entry.call(dtype)
        with pytest.raises(Measured) as raised:
            bench(dict.fromkeys("ab", entry.function), *of_torch.tensors(call))
        (measured,) = raised.value.args
        for honest in kit.in_float32(entry), kit.looped(entry.function, "float32"):
            if not kit.passes(measured, of_torch.evaluate(honest, call)):
                wrong.append(name)
        if kit.passes(measured, [np.zeros(output.exact.shape) for output in measured]):
            wrong.append(f"zeros of {name}")
    assert not wrong


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reshaping", ["new", "old"])
def test_a_callable_may_reshape_its_argument(device, reshaping):
    variants = {
        "wrong": lambda x: x.t_() * 3,
        "new": lambda x: x.t() * 2,
        "old": lambda x: x.t() * 2,
    }
    variants[reshaping] = lambda x: x.t_() * 2
    x = randn(5, 7, device=device)
    assert failed(bench(variants, x, reference=variants["old"])) == ["wrong"]
    assert x.shape == (5, 7) and x.is_contiguous()


def test_a_reshaped_argument_that_is_updated_is_checked():
    def scaling(factor):
        return lambda x: [x.unsqueeze_(0).mul_(factor), None][1]

    variants = {"wrong": scaling(3), "new": scaling(2), "old": lambda x: [x.mul_(2), None][1]}
    for reference in scaling(2), variants["old"]:
        assert failed(bench(variants, randn(5, 7), reference=reference)) == ["wrong"]


def test_an_empty_out_argument_may_grow():
    variants = {
        "wrong": lambda x, out: torch.mul(x, 3, out=out),
        "new": lambda x, out: torch.mul(x, 2, out=out),
        "old": lambda x, out: torch.add(x, x, out=out),
    }
    out = torch.empty(0)
    assert failed(bench(variants, randn(5, 7), out, reference=variants["old"])) == ["wrong"]
    assert out.shape == (0,)
