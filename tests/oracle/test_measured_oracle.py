"""The float64 values of a torch function, against the same mathematics in NumPy."""

import numpy as np
import pytest
from operatorkit import wrong_elements

torch = pytest.importorskip("torch")

import catalogue as kit  # noqa: E402

from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402
from kernelstudy.oracle.measured.memory import measuring_bytes  # noqa: E402
from kernelstudy.oracle.measured.packing import Packing  # noqa: E402

STORED = kit.normal((6, 10), "bfloat16", "x")
X = STORED.astype(np.float64)
RMS = np.sqrt((X * X).mean(1, keepdims=True) + 2.0**-7)
WEIGHT = torch.full((10,), 0.3, dtype=torch.bfloat16)


def backward_inside(x):
    x.requires_grad_()
    x.float().sin().sum().backward()
    return x.grad


def through_views(x):
    y = torch.zeros(10, 6, dtype=x.dtype)
    y.T[:, ::2] = x[:, ::2] / 3
    y[1::2].add_(x.T[1::2], alpha=1 / 3)
    return y.T


def complex_pairs(x):
    pairs = torch.view_as_complex(x.float().reshape(6, 5, 2) / 3)
    return torch.view_as_real(pairs * pairs.conj())[..., 0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x / 3).half().to(torch.float8_e5m2).float() * 3, X),
        (lambda x: x + torch.arange(10) / 7, X + np.arange(10) / 7),
        (lambda x: x / (x.square().mean(1, True) + torch.finfo(x.dtype).eps).sqrt(), X / RMS),
        (lambda x: x * WEIGHT, X * float(WEIGHT[0])),
        (lambda x: x / (x / 3).sum().item(), X / (X / 3).sum()),
        (lambda x: (x / 3)[x > 0], (X / 3)[X > 0]),
        (lambda x: torch.div(x, 3, out=torch.empty(0, dtype=x.dtype)), X / 3),
        (torch.inference_mode()(lambda x: (x.float() / 3) @ x.T.float()), X / 3 @ X.T),
        (backward_inside, np.cos(X)),
        (through_views, X / 3),
        (complex_pairs, (X * X / 9).reshape(6, 5, 2).sum(-1)),
    ],
)
def test_nothing_inside_the_function_is_rounded(function, expected):
    (output,) = of_torch.measure(function, Call([STORED]))
    np.testing.assert_allclose(output.exact, expected, rtol=1e-12, atol=1e-14)


def test_a_mutated_argument_follows_the_outputs_and_the_callers_array_is_kept():
    def function(x, total, factor):
        total += x * factor
        return total.argmax(1)

    total = np.ones((6, 10), np.float32)
    index, final = of_torch.measure(function, Call([STORED, total, 0.1], mutated=[1]))
    assert (index.dtype, final.dtype) == ("int64", "float32")
    assert (index.exact == X.argmax(1)).all() and (total == 1).all()
    np.testing.assert_allclose(final.exact, 1 + X * 0.1, rtol=1e-14)


def test_measuring_is_repeatable_and_leaves_torch_as_it_was():
    def state():
        fused = torch.backends.mha.get_fastpath_enabled()
        return torch.get_default_dtype(), torch.backends.mkldnn.enabled, fused, torch.initial_seed()

    torch.manual_seed(5)
    before, entry = state(), kit.CATALOGUE["block"]
    (first,), (second,) = (of_torch.measure(entry.function, entry.call("float16")) for _ in "12")
    assert (first.bound == second.bound).all() and state() == before


def test_a_float32_loss_of_bfloat16_logits_is_held_to_float32():
    entry = kit.CATALOGUE["cross_entropy"]
    (loss,) = of_torch.measure(entry.function, entry.call("bfloat16"))
    assert wrong_elements(loss, loss.exact.astype("bfloat16"))


@pytest.mark.parametrize("dtype", kit.FLOATS)
def test_a_float8_must_be_the_nearest(dtype):
    call = kit.CATALOGUE["fp8_rows"].call(dtype)
    quantized, _ = of_torch.measure(kit.fp8_rows, call)
    nearest = quantized.exact.astype("float8_e4m3fn")
    cut = nearest.view(np.uint8) - (np.abs(nearest.astype(float)) > np.abs(quantized.exact))
    assert not wrong_elements(quantized, nearest)
    assert wrong_elements(quantized, cut.view("float8_e4m3fn")) > 0.4 * cut.size


def test_a_scaled_product_of_float8s_has_an_oracle():
    def product(a, b):
        scales = torch.tensor(0.5), torch.tensor(3.0)
        return torch._scaled_mm(a, b.T, *scales, out_dtype=torch.bfloat16)

    a, b = (kit.normal((16, 32), "float8_e4m3fn", name) for name in "ab")
    (output,) = of_torch.measure(product, Call([a, b]))
    np.testing.assert_allclose(output.exact, 1.5 * a.astype(float) @ b.astype(float).T)
    assert wrong_elements(output, output.exact * 1.2)


def test_only_an_index_that_is_tied_may_differ():
    x = np.array([[0.5, 2.5, 2.5], [0.5, 2.5, 2.25]], np.float32)
    (index,) = of_torch.measure(lambda x: x.argmax(1), Call([x]))
    assert [wrong_elements(index, np.array(got)) for got in ([1, 1], [2, 1], [2, 2])] == [0, 0, 1]


@pytest.mark.parametrize("terms", [100, 3000, 50_000])
def test_a_plain_loop_over_equal_terms_passes(terms):
    x = np.repeat(kit.normal((64, 1), "float32", "bias"), terms, 1)
    (total,) = of_torch.measure(lambda x: x.sum(1), Call([x]))
    assert not wrong_elements(total, x.cumsum(1)[:, -1])


def test_a_sum_of_unequal_terms_gains_nothing_from_that():
    x = np.abs(kit.normal((64, 3000), "float32", "x"))
    (total,) = of_torch.measure(lambda x: x.sum(1), Call([x]))
    assert wrong_elements(total, total.exact * (1 + 1e-4)) == 64


def test_gelu_may_lose_its_tail_in_a_sum_with_one():
    x = np.full((64, 64), -30, np.float32)
    x[::9, ::7] = np.linspace(-5.6, -4.5, 80).reshape(8, 10)
    (output,) = of_torch.measure(lambda x: torch.nn.functional.gelu(x), Call([x]))
    tensor = torch.from_numpy(x)
    assert not wrong_elements(output, (tensor * (1 + (tensor * 0.5**0.5).erf()) / 2).numpy())
    assert wrong_elements(output, output.exact + 1e-5) == x.size


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_a_packed_distance_keeps_its_order_and_is_never_less(library, dtype):
    exponents = np.linspace(*((-120, 127) if dtype == "float32" else (-1000, 1000)), 5001)
    distances = library(np.concatenate([[0], 2**exponents]))
    packing = Packing(distances, dtype)
    packed = packing.rounded_up(distances)
    found = packing.unpacked(packed)
    assert (packed[1:] > packed[:-1]).all() and packed[0] == 0
    assert (distances <= found).all() and (found <= distances * 1.008).all()


def test_measuring_holds_what_its_estimate_says(monkeypatch):
    monkeypatch.setattr("kernelstudy.model.arrays._HOST_PIECE", 1 << 16)
    x = torch.rand(1 << 11, 1 << 11)
    with torch.profiler.profile(profile_memory=True) as profile:
        of_torch.measure(lambda x: x / x.norm(), Call([x]))
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = np.cumsum([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())])
    assert held.max() == pytest.approx(measuring_bytes([x.numel()], [x.numel()]), rel=0.1)
