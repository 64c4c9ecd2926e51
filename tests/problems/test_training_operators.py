"""The shipped operators with labels or several results: their oracles, and their bounds."""

import numpy as np
import pytest
from operatorkit import hard_cases, leeway_for, oracle_of, timed_inputs, verify

from kernelstudy.model.dtypes import DTYPES, bits, narrowed, numpy_dtype, widened
from kernelstudy.problems import OPERATORS

NAMES = ["cross_entropy", "cross_entropy_grad", "add_rmsnorm"]
every_operator = pytest.mark.parametrize("op", [OPERATORS[name] for name in NAMES], ids=NAMES)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)


def all_cases(op, shape, dtype):
    return [("timed", timed_inputs(op, shape, dtype, 1)), *hard_cases(op, shape, dtype)]


def failed(op, shape, dtype, kernel):
    """The classes on which `kernel` is wrong. It returns its outputs, then any residual."""
    found = set()
    for name, inputs in all_cases(op, shape, dtype):
        oracle = oracle_of(op, shape, inputs)
        with np.errstate(all="ignore"):
            pairs = zip(kernel(*(x.copy() for x in inputs)), oracle.problem.results, strict=True)
        results = [narrowed(np.ravel(part), result.dtype) for part, result in pairs]
        if not oracle.verify([results])[0].ok:
            found.add(name)
    return found


@every_operator
def test_the_oracle_agrees_with_torch_in_float64_on_every_class(op):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    for _, inputs in all_cases(op, (8, 13), "float32"):
        x, *rest = (torch.from_numpy(widened(array)) for array in inputs)
        if op.name == "add_rmsnorm":
            wanted = [functional.rms_norm(x + rest[0], (13,), rest[1], 1e-5), x + rest[0]]
        else:
            loss = functional.cross_entropy(x.requires_grad_(), rest[0], reduction="none")
            wanted = [loss.detach(), *torch.autograd.grad(loss.sum(), x)]
        oracle = oracle_of(op, (8, 13), inputs)
        for expected, values in zip(oracle.expect(oracle.rows(range(8))), wanted, strict=False):
            np.testing.assert_allclose(expected.exact, values.ravel(), rtol=1e-9, atol=1e-10)


@every_operator
@every_dtype
@pytest.mark.parametrize("form", ["torch", "written_out", "mlx"])
def test_a_peer_is_within_the_bounds_on_every_class(op, dtype, form):
    library = pytest.importorskip("mlx.core" if form == "mlx" else "torch")
    upload = library.array if form == "mlx" else library.from_numpy

    def download(array):
        raw = np.array(array.view(getattr(library, f"int{8 * array.itemsize}")).tolist())
        name = str(array.dtype).rpartition(".")[2]
        return raw.astype(f"i{array.itemsize}").view(numpy_dtype(name))

    for shape in ((17, 65), (16, 1025)):
        function = op.forms.get(form, op.forms["torch"])(library, shape, dtype)

        def peer(*inputs, function=function):
            given = [upload(bits(x)).view(getattr(library, x.dtype.name)) for x in inputs]
            out = function(*given)
            parts = [*(out if isinstance(out, tuple) else [out])]
            return map(download, parts + given[1:2] * (op.name == "add_rmsnorm"))

        assert not failed(op, shape, dtype, peer)


def loss_and_gradient(x, labels, shift=True, ignore=True, total_in=np.float32):
    x = x.astype(np.float32)
    most = x.max(1, keepdims=True) if shift else 0
    total = most + np.log(np.exp(x - most).sum(1, keepdims=True).astype(total_in), dtype="float32")
    counted = (labels != -100) | (not ignore)
    loss = total[:, 0] - x[np.arange(len(x)), np.maximum(labels, 0)]
    dx = np.exp(x - total) - (np.arange(x.shape[1]) == labels[:, None])
    return np.where(counted, loss, 0), np.where(counted[:, None], dx, 0)


@every_dtype
@pytest.mark.parametrize(
    ("fault", "caught_by"),
    [({"shift": False}, "offset"), ({"ignore": False}, "ignored"), ({"total_in": "f2"}, "timed")],
)
def test_a_fault_in_the_loss_fails(dtype, fault, caught_by):
    op, shape = OPERATORS["cross_entropy_grad"], (9, 300)
    assert not failed(op, shape, dtype, loss_and_gradient)
    assert caught_by in failed(op, shape, dtype, lambda *x: loss_and_gradient(*x, **fault))


@every_dtype
def test_a_gradient_of_its_label_alone_fails(dtype):
    def sparse(x, labels):
        loss, dx = loss_and_gradient(x, labels)
        return loss, np.minimum(dx, 0)

    assert "timed" in failed(OPERATORS["cross_entropy_grad"], (2, 32000), dtype, sparse)


@every_dtype
@pytest.mark.parametrize("shape", [(9, 300), (16, 50257)])
def test_the_labels_gradient_may_be_the_sum_of_the_others_but_not_minus_one(dtype, shape):
    def kernel(x, labels, is_summed=True):
        loss, dx = loss_and_gradient(x, labels)
        x, onehot = x.astype(np.float32), np.arange(x.shape[1]) == labels[:, None]
        terms = np.exp(x - x.max(1, keepdims=True))
        others = np.where(onehot, 0, terms).sum(1, keepdims=True) / terms.sum(1, keepdims=True)
        return loss, np.where(onehot, -others if is_summed else -1, dx)

    op = OPERATORS["cross_entropy_grad"]
    assert not failed(op, shape, dtype, kernel)
    assert failed(op, shape, dtype, lambda *x: kernel(*x, is_summed=False))


@every_dtype
def test_a_residual_that_is_not_updated_and_a_wrong_epsilon_fail(dtype):
    def kernel(x, residual, w, update=True, epsilon=1e-5):
        total = x.astype(np.float32) + residual.astype(np.float32)
        y = total / np.sqrt((total * total).mean(1, keepdims=True) + np.float32(epsilon))
        return y * w.astype(np.float32), total if update else residual

    op, shape = OPERATORS["add_rmsnorm"], (9, 300)
    assert not failed(op, shape, dtype, kernel)
    assert "timed" in failed(op, shape, dtype, lambda *x: kernel(*x, update=False))
    assert "tiny" in failed(op, shape, dtype, lambda *x: kernel(*x, epsilon=1e-6))


@pytest.mark.parametrize(("roundings", "inexact"), [(7, True), (30, False)])
def test_a_peer_may_miss_a_value_that_is_far_larger_than_those_at_the_ends(roundings, inexact):
    op, shape = OPERATORS["add_gelu"], (3, 50257)
    x, _ = inputs = timed_inputs(op, shape, "float32", 1)
    x[:, 25_000] = 1e4
    oracle = oracle_of(op, shape, inputs)
    result = oracle.expect(oracle.rows(range(oracle.problem.rows)))[0].exact.reshape(shape)
    result[:, 25_000] *= 1 + roundings * 2.0**-23
    finding = verify(op, shape, inputs, result.astype(np.float32))
    assert finding.wrong == 3
    assert finding.is_within(leeway_for(op, shape, inputs)) == inexact
