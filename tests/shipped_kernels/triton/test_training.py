"""Losses and gradients against float64: in the interpreter, and again on a GPU."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from shipped_kernels.triton.training_bounds import error, expected
from shipped_kernels.triton.training_checks import (
    check_add_rmsnorm,
    check_add_rmsnorm_gradients,
    check_gradients,
    check_loss_and_gradient,
    check_odd_labels,
    check_repeats,
    check_tracking,
    differentiate,
    draw,
)
from shipped_kernels.triton.triton_checks import Trial, launcher
from shipped_kernels.triton.triton_devices import slow

NORMS = ["rmsnorm", "layernorm"]
OPS = [*NORMS, "softmax", "masked_softmax", "cross_entropy", "swiglu"]
DTYPES = ["float32", "float16", "bfloat16"]
LAYOUTS = ["transposed", "stride+3", "offset+1"]


def on_gpu(test):
    return pytest.mark.cuda(pytest.mark.usefixtures("card")(test))


@pytest.mark.parametrize("dtype", ["float32", slow("float16"), "bfloat16"])
@pytest.mark.parametrize("op", OPS)
def test_gradients_of_hard_inputs_are_within_the_bound(on_device, op, dtype):
    on_device(check_gradients, Trial(op, (19, 67), dtype, hard=True))


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (1, 130),
        (70, 16),
        slow((1100, 16)),
        (41, 23),
        (37, 66),
        slow((330, 23)),
        slow((211, 66)),
        slow((19, 1027)),
        slow((19, 1301)),
    ],
    ids=str,
)
@pytest.mark.parametrize("op", NORMS)
def test_weight_gradients_count_every_row_once(on_device, op, shape):
    on_device(check_gradients, Trial(op, shape, "float32"))


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        slow("rmsnorm", (5, 4201)),
        ("layernorm", (3, 4202)),
        slow("layernorm", (9, 4201)),
        slow("softmax", (2, 17001)),
        slow("cross_entropy", (3, 33001)),
    ],
    ids=str,
)
def test_gradients_of_a_row_in_several_parts_are_right(on_device, op, shape):
    on_device(check_gradients, Trial(op, shape, "float32", hard=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", [*NORMS, "softmax", "cross_entropy", "swiglu"])
def test_gradients_of_strided_and_misaligned_inputs_are_right(on_device, op, layout):
    on_device(check_gradients, Trial(op, (3, 257), "float16", layout=layout))


@pytest.mark.parametrize("op", NORMS)
def test_eps_reaches_both_passes(on_device, op):
    for eps in (0, 0.5):
        on_device(check_gradients, Trial(op, (3, 67), "float32", {"eps": eps}))


@pytest.mark.parametrize("op", OPS)
def test_a_call_is_differentiable_only_when_asked_and_only_once(on_device, op):
    on_device(check_tracking, Trial(op, (3, 16), "float32"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 1), (19, 67), (8, 1025)], ids=str)
def test_the_loss_and_its_gradient_come_from_one_call(on_device, shape, dtype):
    on_device(check_loss_and_gradient, Trial("cross_entropy", shape, dtype, hard=True))


def test_a_label_outside_the_row_gives_nan_unless_it_is_ignored(on_device):
    on_device(check_odd_labels)


@pytest.mark.parametrize(
    "trial",
    [
        *[Trial("add_rmsnorm", (19, 67), dtype, hard=True) for dtype in DTYPES],
        *[Trial("add_rmsnorm", (3, 257), layout=layout) for layout in LAYOUTS],
        Trial("add_rmsnorm", (3, 256), params={"eps": 0.5}),
        slow(Trial("add_rmsnorm", (2, 17001), "float32")),
    ],
    ids=lambda trial: f"{trial.shape}-{trial.dtype}-{trial.layout}",
)
def test_add_rmsnorm_adds_to_its_residual_once(on_device, trial):
    on_device(check_add_rmsnorm, trial)


def test_add_rmsnorm_passes_on_its_residuals_gradient(on_device):
    on_device(check_add_rmsnorm_gradients, Trial("add_rmsnorm", (5, 67), "float32"))


@pytest.mark.parametrize("op", OPS)
def test_the_bound_refuses_float16_inputs_passed_off_as_float32(op):
    dy, inputs = draw(Trial(op, (19, 67), "float32"), "cpu")
    right = expected(op, dy, inputs)
    wrong = expected(op, dy.half(), [inputs[0].half().float(), *inputs[1:]])
    for (got, _), reference in zip(wrong, right, strict=True):
        assert error(reference[0].float(), *reference) <= 1 < error(got.float(), *reference)


def test_the_bound_refuses_a_weight_gradient_that_lacks_one_row_in_thousands():
    dy, (x, w) = draw(Trial("rmsnorm", (4000, 16)), "cpu")
    short = expected("rmsnorm", dy[1:], [x[1:], w])[2][0]
    assert error(short.bfloat16(), *expected("rmsnorm", dy, [x, w])[2]) > 1


@on_gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "shape",
    [(30001, 127), (9001, 348), (2003, 2051), (900, 5121), (700, 8191), (150, 50257), (9, 200019)],
    ids=str,
)
@pytest.mark.parametrize("op", [*NORMS, "softmax", "cross_entropy"])
def test_gradients_at_real_sizes_are_within_the_bound(op, shape, dtype):
    check_gradients(Trial(op, shape, dtype, hard=True), "cuda")


@on_gpu
@pytest.mark.parametrize("shape", [(30001, 127), (2003, 4097), (300, 32001)], ids=str)
@pytest.mark.parametrize("op", NORMS)
def test_weight_gradients_are_the_same_on_every_run(op, shape):
    check_repeats(Trial(op, shape, "float32"), 20, "cuda")


@on_gpu
@pytest.mark.parametrize("shape", [(37, 67), (11, 4097), (33, 70001)], ids=str)
@pytest.mark.parametrize("op", [*NORMS, "softmax", "cross_entropy", "swiglu", "add_rmsnorm"])
def test_training_without_guards_is_right(op, shape):
    """For compute-sanitizer, which cannot see a stray read that lands in a guard."""
    check = check_add_rmsnorm if op == "add_rmsnorm" else check_gradients
    check(Trial(op, shape, layout="bare"), "cuda")


@on_gpu
@pytest.mark.parametrize(
    ("op", "width"),
    [
        *[(op, 4097) for op in (*NORMS, "swiglu", "add_rmsnorm")],
        ("layernorm", 127),
        ("softmax", 50257),
        ("cross_entropy", 50257),
    ],
)
def test_training_past_two_to_the_31_elements_is_right(op, width):
    """All but the last rows are zeros, which add nothing to a weight's gradient."""
    start = 2**31 // width + 1
    if torch.cuda.mem_get_info()[0] < 7 * 2**32:
        pytest.skip("needs 30 GB of free GPU memory")
    dy, inputs = draw(Trial(op, (16, width), layout="bare"), "cuda")

    def extended(end):
        return end if len(end) != 16 else torch.cat([end.new_zeros(start, *end.shape[1:]), end])

    if op == "add_rmsnorm":
        x, residual, w = inputs
        results = [launcher(op)(*map(extended, inputs))]
        references = expected("rmsnorm", dy, [x.double() + residual.double(), w])[:1]
    else:
        results = differentiate(op, extended(dy), list(map(extended, inputs)))
        references = expected(op, dy, inputs)
    results = [(got[start:] if len(got) > start else got).detach().cpu() for got in results]
    torch.cuda.empty_cache()
    for got, reference in zip(results, references, strict=True):
        assert error(got, *reference) <= 1
