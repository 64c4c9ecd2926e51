"""Arguments of several pieces, which are checked where they are."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelstudy import bench
from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import MissingError
from kernelstudy.oracle.confirming import is_confirmed

pytestmark = pytest.mark.usefixtures("short_protocol")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
ON_CUDA = [pytest.mark.cuda, needs_gpu]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_CUDA)]
SHAPES = {"cpu": (67, 1031), "cuda": (8191, 4099)}


def on_cuda(test):
    return pytest.mark.cuda(needs_gpu(test))


def failed(result):
    return [failure.partition(":")[0] for failure in result.failures]


def rows(device, dtype=torch.bfloat16):
    generator = torch.Generator(device).manual_seed(1)
    return torch.randn(SHAPES[device], generator=generator, device=device).to(dtype)


def norm(x):
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("reference", [norm, None])
def test_one_wrong_element_a_stale_answer_and_a_changed_input_fail(device, dtype, reference):
    x = rows(device, dtype)
    own, remembered, row = x.clone(), norm(x), len(x) * 3 // 4

    def honest(x):
        return (x.float() * x.float().pow(2).mean(-1, True).add(1e-6).rsqrt()).to(x.dtype)

    def one_off(x):
        y = norm(x)
        y[row, 5] += 1
        return y

    def writes(x):
        y = norm(x)
        x[row, 7] = 100
        return y

    wrong = {"one_off": one_off, "stale": lambda x: remembered, "writes": writes}
    result = bench({"honest": honest, **wrong, "old": norm}, x, reference=reference)
    assert sorted(failed(result)) == sorted(wrong)
    assert f"output[{row}, 5]" in " ".join(result.failures)
    assert torch.equal(x, own)


@pytest.mark.parametrize("device", DEVICES)
def test_a_constant_result_is_unchecked_unless_its_last_element_differs(device):
    def padded(x):
        y = torch.zeros_like(x)
        y[-1, -1] = x[-1, -1]
        return y

    for function, is_blind in ((torch.zeros_like, True), (padded, False)):
        result = bench({"a": function, "b": function}, rows(device), reference=function)
        assert (result.summary[0].verdict == "unchecked") == is_blind


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "int64", "float8_e4m3fn", "float64"])
def test_every_kind_of_dtype_is_judged(device, dtype, tmp_path):
    x = (rows(device, torch.float32)[:40].relu() * 4).floor().to(getattr(torch, dtype))

    def flipped(x, axis=0):
        return x.view(torch.uint8).view(*x.shape, -1).flip(axis).view(x.dtype).view(x.shape)

    variants = {"a": flipped, "axis": lambda x: flipped(x, 1), "b": flipped}
    result = bench(variants, x)
    assert failed(result) == ["axis"]
    assert audit_run(result.save(tmp_path, values=True)).audit.depth == "rows"


@pytest.mark.parametrize("device", DEVICES)
def test_a_case_that_cannot_fit_is_refused_before_any_call(device):
    calls, huge = [], torch.zeros(1, device=device).expand(1 << 20, 1 << 20)
    with pytest.raises(MissingError, match="GiB"):
        bench({"a": calls.append, "b": calls.append}, huge)
    assert not calls


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.matmul, [(1024, 1024)] * 2),
        (lambda x, w: F.rms_norm(x, (1024,), w), [(1024, 1024), (1024,)]),
        (F.scaled_dot_product_attention, [(2, 8, 512, 128)] * 3),
        (torch.add, [(1 << 20,)] * 2),
    ],
)
def test_the_cpu_confirms_a_part_and_notices_another_result(function, shapes):
    arguments, sizes = [torch.randn(shape, dtype=torch.float64) for shape in shapes], []

    def exact(given, drift=0.0):
        result = function(*map(torch.as_tensor, given))
        sizes.append(math.prod(given[0].shape))
        return [np.asarray(result) * (1 + drift * len(sizes))]

    assert is_confirmed(exact, arguments, may_cut=True) is True
    assert is_confirmed(partial(exact, drift=1e-4), arguments, may_cut=True) is False
    assert max(sizes) <= arguments[0].numel() // 4


def test_a_function_of_fixed_shapes_is_confirmed_whole_at_any_size():
    arguments = [torch.ones(1 << 23)]
    assert is_confirmed(lambda given: [given[0].reshape(1 << 23)], arguments, may_cut=True) is True
    assert is_confirmed(lambda given: [given[0].reshape(3)], arguments, may_cut=True) is None


def test_a_reference_may_return_the_same_buffer_each_time():
    found = torch.empty(64, dtype=torch.int64)

    def into_its_buffer(x):
        return torch.argmax(x, 1, out=found)

    variants = {"a": lambda x: x.argmax(1), "min": lambda x: torch.argmin(x, 1, out=found)}
    x = rows("cpu", torch.float32)[:64]
    assert failed(bench(variants, x, reference=into_its_buffer)) == ["min"]


@on_cuda
@pytest.mark.parametrize("reference", [norm, None])
def test_only_a_small_share_of_the_values_comes_to_the_host(reference):
    from torch.utils._python_dispatch import TorchDispatchMode

    x, crossed = rows("cuda"), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            found = func(*args, **(kwargs or {}))
            from_the_gpu = any(torch.is_tensor(arg) and arg.is_cuda for arg in args)
            if from_the_gpu and torch.is_tensor(found) and found.is_cpu:
                crossed.append(found.numel())
            return found

    with Watch():
        result = bench({"a": norm, "b": norm}, x, reference=reference)
    assert not result.failures
    assert 0 < sum(crossed) < x.numel() / 10


@on_cuda
def test_a_module_with_weights_on_the_gpu_is_a_reference_in_float64():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(256, 64).cuda(), torch.randn(32, 256, device="cuda")
    variants = {
        "a": lambda x: x @ layer.weight.T + layer.bias,
        "no_bias": lambda x: x @ layer.weight.T,
    }
    result = bench(variants | {"b": layer}, x, reference=layer)
    assert failed(result) == ["no_bias"] and "float64 on the GPU" in " ".join(str(result).split())


@on_cuda
def test_a_reference_that_writes_behind_torchs_back_is_not_taken_for_float64():
    from live_kernels import scale

    def reference(x):
        y = x + 1
        scale[(1,)](y, 1024)
        return y

    variants = {"a": lambda x: (x + 1) * 1.001, "unscaled": lambda x: x + 1}
    result = bench(variants, torch.randn(1024, device="cuda"), reference=reference)
    assert failed(result) == ["unscaled"]


def test_a_case_that_cannot_fit_is_refused_before_any_case_is_called():
    called, huge = [], np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    cases = {"small": (np.ones(4),), "huge": (huge,)}
    with pytest.raises(MissingError, match="GiB"):
        bench({"a": called.append, "b": called.append}, cases=cases)
    assert not called


def test_the_memory_that_a_case_needs_follows_its_real_result(monkeypatch):
    monkeypatch.setattr("kernelstudy.live.checks.room.free_memory_bytes", lambda: 48 << 20)
    table, column = torch.randn(1024, 1024), torch.randn(2048, 1)
    assert not bench({"a": lambda x: x[:4] + 1, "b": lambda x: 1 + x[:4]}, table).failures
    with pytest.raises(MissingError, match="GiB"):
        bench({"a": lambda x: x + 1, "b": lambda x: 1 + x}, table)
    with pytest.raises(MissingError, match="GiB"):
        bench({"a": lambda x: x * x.T, "b": lambda x: x.T * x}, column)


def test_many_tensors_are_rearranged_in_groups_and_a_stale_one_still_fails():
    calls, kept, tensors = [], {}, list(torch.randn(60, 8, 5))

    def doubled(tensors):
        calls.append(1)
        return [2 * x for x in tensors]

    def stale(tensors):
        *others, last = tensors
        return [*(2 * x for x in others), kept.setdefault("last", 2 * last).clone()]

    result = bench(
        {"stale": stale, "a": lambda xs: [x + x for x in xs]}, tensors, reference=doubled
    )
    assert failed(result) == ["stale"] and "and others changed" in result.failures[0]
    assert len(calls) < 2 * len(tensors)


@pytest.mark.parametrize("other", [1, -3e38])
@pytest.mark.parametrize(("size", "agrees"), [(1e-15, True), (1e-6, False)])
def test_a_result_that_is_only_rounding_error_may_differ_on_the_cpu(size, agrees, other):
    draw = np.random.default_rng(0).standard_normal
    found = is_confirmed(lambda x: [other * x[0], size * draw(8)], [draw(8)], may_cut=False)
    assert found is agrees
