"""Other honest ways to write a fused operation pass its measured bound, on hard values too."""

from functools import partial

import numpy as np
import pytest
from operatorkit import wrong_elements

torch = pytest.importorskip("torch")

import catalogue as kit  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from kernelstudy.model.dtypes import narrowed  # noqa: E402
from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402

sdpa = F.scaled_dot_product_attention


def written_attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def online_attention(q, k, v):
    """As FlashAttention: statistics in float32, and probabilities in the operands' type."""
    top, total, out = torch.tensor(-torch.inf), 0, 0
    for keys, values in zip(k.split(16, -2), v.split(16, -2), strict=True):
        scores = q.float() @ keys.float().mT * q.shape[-1] ** -0.5
        before, top = top, scores.amax(-1, keepdim=True).maximum(top)
        p, kept = (scores - top).exp(), (before - top).exp()
        total = total * kept + p.sum(-1, keepdim=True)
        out = out * kept + p.to(v.dtype).float() @ values.float()
    return out / total


def gradients(attention):
    def of_the_first_three(q, k, v, dy):
        leaves = [x.requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(attention(*leaves).to(dy.dtype), leaves, dy)

    return of_the_first_three


def flash_gradients(q, k, v, dy, of_delta=1):
    """As FlashAttention: scores are made again, and a row's sum comes from the output."""
    dtype, scale = q.dtype, q.shape[-1] ** -0.5
    delta = (online_attention(q, k, v).to(dtype).float() * dy).sum(-1, keepdim=True) * of_delta
    q, k, v, dy = (x.float() for x in (q, k, v, dy))
    logsumexp = (q @ k.mT * scale).logsumexp(-1, keepdim=True)
    p = (q.flip(-1) @ k.flip(-1).mT * scale - logsumexp).exp()
    p, ds = (x.to(dtype).float() for x in (p, p * (dy @ v.mT - delta)))
    return [x.to(dtype) for x in (ds @ k * scale, ds.mT @ q * scale, p.mT @ dy)]


def attention_in_float32(*given):
    return written_attention(*(x.float() for x in given))


def written_norm(x, dims):
    centred = x - x.mean(dims, keepdim=True)
    return centred * (centred.square().mean(dims, keepdim=True) + 1e-5).rsqrt()


def scale_and_shift(x, dims):
    variance, mean = torch.var_mean(x.float(), dims, correction=0, keepdim=True)
    scale = (variance + 1e-5).rsqrt()
    return x.float() * scale - mean * scale


def without_onednn(function):
    def variant(*given):
        with torch.backends.mkldnn.flags(enabled=False):
            return function(*given)

    return variant


def split_product(x, w, b):
    pairs = zip(x.chunk(4, 1), w.chunk(4, 1), strict=True)
    return sum(part @ weights.T for part, weights in pairs) + b


def written_gelu(x):
    return x / 2 * (1 + (x.float() * 0.5**0.5).erf())


def pooled(norm):
    return lambda x: norm(x).mean((2, 3))


HEADS, ROWS = (1, 2, 64, 128), (48, 256)
# For each: a reference, the shapes of its arguments, and its other forms.
FORMS = {
    "attention": (sdpa, [HEADS] * 3, [written_attention, online_attention]),
    "attention, which torch writes out": (
        sdpa,
        [HEADS, HEADS, (1, 2, 64, 32)],
        [written_attention, online_attention],
    ),
    "attention's gradients": (gradients(sdpa), [HEADS] * 4, [gradients(written_attention)]),
    "written-out attention": (written_attention, [HEADS] * 3, [sdpa, online_attention]),
    "groups of two": (
        lambda x: F.group_norm(x, 128),
        [ROWS],
        [lambda x: scale_and_shift(x.view(48, 128, 2), 2).view(ROWS)],
    ),
    "layer norm": (
        lambda x: F.layer_norm(x, (256,)),
        [ROWS],
        [lambda x: written_norm(x, 1), lambda x: scale_and_shift(x, 1)],
    ),
    "pooled batch norm": (
        pooled(lambda x: F.batch_norm(x, None, None, training=True)),
        [(3, 16, 32, 32)],
        [pooled(lambda x: scale_and_shift(x, (0, 2, 3)))],
    ),
    "transposed convolution": (
        F.conv_transpose3d,
        [(2, 4, 6, 6, 6), (4, 4, 3, 5, 5)],
        [without_onednn(F.conv_transpose3d)],
    ),
    "linear": (F.linear, [ROWS, (64, 256), (64,)], [lambda x, w, b: x @ w.T + b, split_product]),
    "softmax": (lambda x: x.softmax(-1), [ROWS], [kit.written_softmax]),
    "gelu": (F.gelu, [ROWS], [written_gelu]),
    "silu": (F.silu, [ROWS], [lambda x: x * x.sigmoid(), lambda x: x / (1 + (-x).exp())]),
    "variance": (
        lambda x: x.var(1),
        [ROWS],
        [lambda x: (x - x.mean(1, keepdim=True)).square().sum(1) / 255],
    ),
    "sum": (lambda x: x.sum(1), [ROWS], [lambda x: x.view(48, 8, 32).sum(2).sum(1)]),
}
# Of the first argument and of the others.
VALUES = {
    "normal": (lambda x: x, lambda x: x),
    "positive": (np.abs, np.abs),
    "large and positive": (lambda x: 30 * np.abs(x), np.abs),
    "offset": (lambda x: x + 8, lambda x: x),
    "negative": (lambda x: x - 8, lambda x: x),
}


def call_of(shapes, values, dtype):
    drawn = [kit.normal(shape, "float32", place) for place, shape in enumerate(shapes)]
    return Call([narrowed(VALUES[values][at > 0](x), dtype) for at, x in enumerate(drawn)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("q_times", "k_plus", "v_plus"), [(1, 0, 0), (30, 0, 0), (300, 0, 0), (1, 30, 0), (1, 0, 100)]
)
@pytest.mark.parametrize(  # on "cpu:0", the oracle writes attention out as it does on a GPU
    ("attention", "device"), [(attention_in_float32, "cpu"), (sdpa, "cpu:0")]
)
def test_a_flash_backward_pass_passes_against_a_written_out_one(
    attention, device, q_times, k_plus, v_plus, dtype
):
    torch.manual_seed(0)
    q, k, v, dy = (torch.randn(1, 2, length, 64) for length in (40, 600, 600, 40))
    call = Call([x.to(dtype) for x in (q * q_times, k + k_plus, v + v_plus, dy)])
    measured = of_torch.measure(gradients(attention), call, device=device)

    def passes(form):
        return within(measured, of_torch.evaluate(form, call))

    assert passes(flash_gradients) and passes(gradients(sdpa))
    assert not passes(partial(flash_gradients, of_delta=0))


def test_a_flash_backward_pass_may_round_the_gradient_of_its_scores_to_subnormals():
    torch.manual_seed(0)
    q, k, v, dy = (torch.randn(1, 2, length, 64) for length in (33, 4099, 4099, 33))
    call = Call([x.half() for x in (q, k, v / 3000, dy)])
    measured = of_torch.measure(gradients(attention_in_float32), call)
    for got, one in zip(of_torch.evaluate(flash_gradients, call), measured, strict=True):
        assert ((got - one.exact).abs() <= one.bound).all()
        assert not (one.exact.abs() <= one.bound).all()


def exponentials(x):
    return torch.exp(x - x.max(-1, keepdim=True).values)


def softmax_of_exp(x):
    e = exponentials(x)
    return e / e.sum(-1, keepdim=True)


def softmax_in_place(x):
    z = x.clone()
    z -= z.detach().amax(-1, keepdim=True)
    z *= 2
    z.exp_()
    return z / z.sum(-1, keepdim=True)


def softmax_at(temperature):
    def softmax(x):
        e = ((x - x.amax(-1, keepdim=True)).float() / temperature).exp()
        return e / e.sum(-1, keepdim=True)

    return softmax


ROW_TEMPERATURES = torch.linspace(0.5, 2, 64)[:, None]


def attention_of_exp(q, k, v):
    e = exponentials(q @ k.mT * q.shape[-1] ** -0.5)
    return e @ v / torch.sum(e, dim=3)[..., None]


def gradient(function):
    def of_the_first(x, dy):
        return torch.autograd.grad(function(x.requires_grad_()), x, dy)

    return of_the_first


def within(measured, results):
    pairs = zip(results, measured, strict=True)
    return all(((got - one.exact).abs() <= one.bound).all() for got, one in pairs)


@pytest.mark.parametrize("q_times", [1, 30, 300])
def test_a_flash_backward_pass_passes_against_a_softmax_of_exp(q_times):
    torch.manual_seed(0)
    q, k, v, dy = (torch.randn(1, 2, 200, 64) for _ in range(4))
    call = Call([q * q_times, k, v, dy])
    measured = of_torch.measure(gradients(attention_of_exp), call)
    assert within(measured, of_torch.evaluate(flash_gradients, call))
    assert within(measured, of_torch.evaluate(gradients(sdpa), call))
    assert not within(measured, of_torch.evaluate(partial(flash_gradients, of_delta=0.9), call))


@pytest.mark.parametrize("times", [1, 30, 300])
@pytest.mark.parametrize(
    ("written", "fused"),
    [
        (softmax_of_exp, lambda x: x.softmax(-1)),
        (softmax_in_place, lambda x: (2 * x).softmax(-1)),
        (softmax_at(0.7), lambda x: (x / 0.7).softmax(-1)),
        (softmax_at(ROW_TEMPERATURES), lambda x: (x / ROW_TEMPERATURES).softmax(-1)),
        (
            lambda x: x - (exponentials(x).sum(-1).log() + x.amax(-1))[:, None],
            lambda x: x - x.logsumexp(-1, keepdim=True),
        ),
    ],
)
def test_torchs_gradient_passes_against_that_of_exp(written, fused, times):
    torch.manual_seed(0)
    x, dy = times * torch.randn(64, 1000), torch.randn(64, 1000)
    measured = of_torch.measure(gradient(written), Call([x, dy]))
    assert within(measured, of_torch.evaluate(gradient(fused), Call([x, dy])))
    (own,) = of_torch.measure(gradient(fused), Call([x, dy]))
    assert measured[0].bound.norm() < 4 * own.bound.norm()


@pytest.mark.parametrize(
    "function",
    [
        exponentials,
        lambda x: (x - x.amax(-1, keepdim=True).detach()).exp(),
        lambda x: (x - x.mean(-1, keepdim=True)).exp(),
        lambda x: (x - x.amax(-1, keepdim=True)).mul_(2).exp(),
        lambda x: ((x - x.amax(-1, keepdim=True)) * -0.5).exp(),
        lambda x: ((x - x.amax(-1, keepdim=True)) * x.abs()).exp(),
        lambda x: (x - x.amax(-1, keepdim=True)).add_(1).exp(),
        lambda x: (torch.tensor(0.5) * (x - x.amax(-1, keepdim=True))).exp(),
        lambda x: (x - x.amax(-1, keepdim=True)).to(torch.complex64).exp().real,
        lambda x: (e := exponentials(x)) / e.sum(0),
        lambda x: exponentials(x.masked_fill(torch.arange(50)[:, None] < 9, -3e38)) * x,
        lambda x: checkpoint(softmax_of_exp, x, use_reentrant=False),
        torch.vmap(torch.func.grad(lambda row: softmax_of_exp(row).square().sum())),
    ],
)
def test_any_use_of_shifted_exponentials_keeps_its_own_gradient(function):
    torch.manual_seed(0)
    x, dy = torch.randn(50, 50), torch.randn(50, 50)
    (measured,) = of_torch.measure(gradient(function), Call([x, dy]))
    assert 1e-6 < measured.bound.norm() / measured.exact.norm() < 1e-4


def test_promoting_two_types_does_not_give_the_oracles_float64():
    def of_dtype(dtype):
        return lambda x: x.to(dtype(x)).cumsum(1).sin().to(x.dtype)

    call = Call([kit.normal(ROWS, "float32", "x")])
    promoted = of_dtype(lambda x: torch.promote_types(x.dtype, torch.float32))
    (got,), (plain,) = (of_torch.measure(f, call) for f in (promoted, of_dtype(lambda x: x.dtype)))
    assert (got.bound == plain.bound).all()


def test_the_gradient_of_an_unlikely_labels_loss_keeps_a_tight_bound():
    def gradient(x):
        return torch.autograd.grad(x.requires_grad_().softmax(-1)[:, 0].log().sum(), x)

    torch.manual_seed(0)
    (measured,) = of_torch.measure(gradient, Call([8 * torch.randn(32, 300)]))
    assert measured.bound.norm() < 1e-3 * measured.exact.norm()


def test_a_subnormal_float16_result_may_round_a_few_times_but_not_be_flushed():
    torch.manual_seed(0)
    parts = [(torch.randn(64, 64) * 1e-3).half() for _ in range(2)]
    (measured,) = of_torch.measure(lambda x, y: (4 * x.float() * y).half(), Call(parts))
    product = parts[0] * parts[1]
    assert ((4 * product - measured.exact).abs() <= measured.bound).all()
    assert not (measured.exact.abs() <= measured.bound).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("name", FORMS)
def test_other_forms_pass(name, values, dtype):
    reference, shapes, forms = FORMS[name]
    call = call_of(shapes, values, dtype)
    measured = of_torch.measure(reference, call)
    assert [kit.passes(measured, of_torch.evaluate(f, call)) for f in forms] == [True] * len(forms)


def test_an_element_gets_the_room_of_its_slope_in_a_row_that_is_mostly_flat():
    x, w = kit.normal((3, 8, 32, 32), "float32", "x"), kit.normal((32, 8, 3, 3), "float32", "w")
    (linear,) = of_torch.measure(lambda x, w: F.conv2d(x, w) - 1, call := Call([x, w / 16]))
    (mish,) = of_torch.measure(lambda x, w: F.mish(F.conv2d(x, w) - 1), call)
    steep = abs(linear.exact - 0.3) < 0.2  # where Mish has a slope of over 0.66
    assert mish.bound[steep].min() > 0.45 * linear.bound[steep].min()


def divergence(log_softmax):
    def of(teacher, student):
        t, s = log_softmax(teacher), log_softmax(student)
        return (t.exp() * (t - s)).sum(1)

    return of


def test_log_softmax_may_subtract_a_rounded_logsumexp():
    teacher, student = (kit.normal((16, 300), "float32", name) for name in ("teacher", "student"))
    teacher[:, :2] = 1000, 990
    call = Call([teacher, student])
    measured = of_torch.measure(divergence(lambda x: x.log_softmax(1)), call)
    fused = divergence(lambda x: x - x.logsumexp(1, keepdim=True))
    in_float16 = divergence(lambda x: x - x.logsumexp(1, keepdim=True).half())
    assert kit.passes(measured, of_torch.evaluate(fused, call))
    assert not kit.passes(measured, of_torch.evaluate(in_float16, Call([teacher + 0.1, student])))


def without_the_last_tap(x, w):
    return F.conv_transpose3d(x, w * (torch.arange(75) < 74).view(3, 5, 5))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("attention", lambda q, k, v: sdpa(q, k[..., :-1, :], v[..., :-1, :])),
        ("attention", lambda q, k, v: sdpa(q, k, v, scale=1.1 * 128**-0.5)),
        ("groups of two", lambda x: F.group_norm(x, 64)),
        ("layer norm", lambda x: F.rms_norm(x, (256,))),
        ("transposed convolution", without_the_last_tap),
    ],
)
def test_small_faults_still_fail(name, fault, dtype):
    reference, shapes, _ = FORMS[name]
    call = call_of(shapes, "normal", dtype)
    (measured,), (got,) = of_torch.measure(reference, call), of_torch.evaluate(fault, call)
    assert wrong_elements(measured, got)


def test_a_table_is_looked_up_as_it_was_last_written():
    def function(x, index):
        table = torch.zeros(6, 10, dtype=x.dtype)
        table += x / 3
        return table[index], x[index]

    x, index = kit.normal((6, 10), "bfloat16", "x"), np.array([4, 1])
    written, given = of_torch.measure(function, Call([x, index]))
    np.testing.assert_allclose(written.exact, x.astype(float)[index] / 3, rtol=1e-14)
    assert (given.exact == x.astype(float)[index]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_a_models_two_attentions_pass_against_each_other(family, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"intermediate_size": 128, "initializer_range": 0.1, "vocab_size": 100}

    def function_of(attention):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **sizes)
        model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        model = model.to(dtype).eval().requires_grad_(False)
        return lambda ids: model(ids).last_hidden_state

    call = Call([np.arange(64).reshape(2, 32) * 37 % 100])
    functions = [function_of("sdpa"), function_of("eager")]
    for reference, other in (functions, reversed(functions)):
        measured = of_torch.measure(reference, call)
        assert kit.passes(measured, of_torch.evaluate(other, call))
        assert not kit.passes(measured, of_torch.evaluate(other, Call([call.arguments[0] // 2])))
