"""A sum that adds its terms one by one passes, also where several sums share their terms."""

import itertools

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import catalogue as kit  # noqa: E402
import torch.nn.functional as F  # noqa: E402

from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402

BAGS = torch.randint(64, (256, 1024), generator=torch.Generator().manual_seed(0))


def looped_average(x, size):
    windows = x.unfold(2, size, 1).unfold(3, size, 1)
    taps = itertools.product(reversed(range(size)), range(size))
    return sum(windows[..., i, j] * size**-2 for i, j in taps)


def average_gradient(dy):
    x = torch.zeros_like(dy, requires_grad=True)
    return torch.autograd.grad(F.avg_pool2d(x, 15, 1, 7), x, dy)[0]


def looped_distances(a, b):
    return sum((a[:, None, k] - b[:, k]) ** 2 for k in range(a.shape[1])).sqrt()


def looped_bilinear(a, b, w):
    return sum(a[:, i, None] * b[:, j, None] * w[:, i, j] for i, j in np.ndindex(w.shape[1:]))


def looped_products(c, a, b):
    return sum((a[n, :, k, None] * b[n, k] for n, k in np.ndindex(b.shape[:2])), c)


# For each: a reference, the shapes of its arguments, and the same as a loop.
SUMS = {
    "overlapping windows": (
        lambda x: F.avg_pool2d(x, 15, 1),
        [(2, 8, 64, 64)],
        lambda x: looped_average(x, 15),
    ),
    "their gradient": (
        average_gradient,
        [(2, 8, 64, 64)],
        lambda dy: looped_average(F.pad(dy, (7,) * 4), 15),
    ),
    "cdist": (torch.cdist, [(128, 1024)] * 2, looped_distances),
    "pdist": (
        F.pdist,
        [(128, 1024)],
        lambda a: looped_distances(a, a)[tuple(torch.triu_indices(128, 128, 1))],
    ),
    "bilinear": (F.bilinear, [(256, 32), (256, 32), (16, 32, 32)], looped_bilinear),
    "addbmm": (torch.addbmm, [(64, 64), (64, 64, 16), (64, 16, 64)], looped_products),
    "embedding bag": (
        lambda table: F.embedding_bag(BAGS, table, mode="sum"),
        [(64, 64)],
        lambda table: sum(table[column] for column in BAGS.T.flip(0)),
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_loop_passes_and_float16_inputs_fail(name):
    reference, shapes, looped = SUMS[name]
    call = Call([kit.normal(shape, "float32", place) for place, shape in enumerate(shapes)])
    measured = of_torch.measure(reference, call)
    assert kit.passes(measured, of_torch.evaluate(looped, call))
    assert not kit.passes(measured, of_torch.evaluate(looped, kit.degraded(call, kit.as_float16)))


def looped_sum(x):
    return sum(x.unbind(-2))


def looped_mix(x):
    return looped_sum(x / x.shape[-2]).expand(1, 1, 32, -1)


OF_EQUAL_ROWS = {
    "sum": (lambda x: x.sum(-2), looped_sum),
    "mean": (lambda x: x.mean((0, 1, 2)), lambda x: looped_sum(x) / 3000),
    "product": (lambda x: torch.full((1, 1, 32, 3000), 1 / 3000) @ x, looped_mix),
    "attention": (lambda x: F.scaled_dot_product_attention(x[:, :, :32], x, x), looped_mix),
}


@pytest.mark.parametrize("name", OF_EQUAL_ROWS)
def test_a_loop_over_equal_rows_passes(name):
    reference, looped = OF_EQUAL_ROWS[name]
    call = Call([np.tile(kit.normal((1, 1, 1, 64), "float32", "row"), (3000, 1))])
    measured = of_torch.measure(reference, call)
    (got,) = of_torch.evaluate(looped, call)
    assert kit.passes(measured, [got])
    assert not kit.passes(measured, [got * 1.002])


def test_a_product_with_one_constant_factor_has_the_bound_of_any_other():
    x, w = kit.normal((3000, 64), "float32", "x"), np.full((8, 3000), 0.3, "float32")
    signs = np.sign(kit.normal(w.shape, "float32", "signs"))
    (constant,), (mixed,) = (of_torch.measure(torch.mm, Call([a, x])) for a in (w, w * signs))
    assert np.median(constant.bound) == pytest.approx(np.median(mixed.bound), rel=0.25)


@pytest.mark.parametrize("window", [3, (3,), (3, 3, 3)])
def test_a_window_has_one_bound_whether_or_not_others_overlap_it(window):
    call = Call([kit.normal((2, 4, 24, 24, 24), "float32", "x") + 8])
    (dense,) = of_torch.measure(lambda x: F.avg_pool3d(x, window, 1)[..., ::3, ::3, ::3], call)
    (apart,) = of_torch.measure(lambda x: F.avg_pool3d(x, 3), call)
    assert np.median(dense.bound) == pytest.approx(np.median(apart.bound), rel=0.1)


def test_huge_values_elsewhere_do_not_tighten_the_bounds_of_the_largest_ordinary_ones():
    call = Call([kit.normal((128, 256), "float32", place) for place in range(2)])
    (alone,) = of_torch.measure(lambda a, b: a @ b.T, call)
    (masked,) = of_torch.measure(lambda a, b: (a @ b.T).fill_diagonal_(-1e9), call)
    large = (abs(alone.exact) > 2 * alone.exact.std()) & (masked.exact > -1e9)
    assert np.median(masked.bound[large] / alone.bound[large]) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(("rows", "length"), [(512, 128), (1 << 14, 4)])
def test_a_bag_has_the_bound_of_its_sum_whatever_the_size_of_the_table(rows, length):
    # With few repeats in a bag, since a repeated row has one nudge for all its uses.
    bags = torch.randint(rows, (128, length), generator=torch.Generator().manual_seed(0))
    call = Call([kit.normal((rows, 64), "float32", "table") + 8])
    (fused,) = of_torch.measure(lambda table: F.embedding_bag(bags, table, mode="sum"), call)
    (written,) = of_torch.measure(lambda table: table[bags].sum(1), call)
    assert np.median(fused.bound) == pytest.approx(np.median(written.bound), rel=0.2)
