"""Atomic additions pass in any order, however many of them meet at one place."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import catalogue as kit  # noqa: E402
import torch.nn.functional as F  # noqa: E402

from kernelstudy.oracle.measured import of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402
from kernelstudy.oracle.measured.spread import Spread  # noqa: E402
from kernelstudy.problems.hard_values import OF_FLOATS  # noqa: E402

TERMS, PLACES, WIDTH = 4096, 1024, 4
INDICES = {
    "zipf": np.sort((np.random.default_rng(0).zipf(1.3, TERMS) - 1) % PLACES),
    "equal": np.full(TERMS, 3),
}
# The last gives equal terms, as the gradient of a mean does.
CLASSES = [*(forms[0] for forms in OF_FLOATS.values()), np.abs, lambda x: 0 * x + 0.1]


def atomics(places, terms, count, seed=0):
    """Add in float32, in a random order. Terms of float64 are not rounded first, as in an FMA."""
    order = np.random.default_rng(seed).permutation(len(places))
    sums = np.zeros((count, *terms.shape[1:]), np.float32)
    np.add.at(sums, places[order], terms[order])
    return sums


def gradient(function, dy, shape=(PLACES, WIDTH)):
    x = torch.zeros(shape, requires_grad=True)
    return torch.autograd.grad(function(x), x, dy)[0]


def zeros():
    return torch.zeros(PLACES, WIDTH)


def wide(i):
    return i[:, None].expand(-1, WIDTH)


def lengths(i):
    return i.bincount(minlength=PLACES)


def by_column(function, x):
    return torch.stack([function(column.contiguous()) for column in x.T], 1)


# Each adds row k of x to row i[k] of its result. A mean then divides by the number of terms.
SUMS = {
    "index_add": lambda i, x: zeros().index_add_(0, i, x),
    "scatter_add": lambda i, x: zeros().scatter_add(0, wide(i), x),
    "scatter": lambda i, x: zeros().scatter_(0, wide(i), x, reduce="add"),
    "index_put": lambda i, x: zeros().index_put((i,), x, accumulate=True),
    "bincount": lambda i, x: by_column(lambda w: i.bincount(w, PLACES), x),
    "histogram": lambda i, x: by_column(
        lambda w: torch.histogram(i + 0.5, PLACES, range=(0, PLACES), weight=w)[0], x
    ),
    "segments": lambda i, x: torch.segment_reduce(x, "sum", lengths=lengths(i)),
    "embedding": lambda i, x: gradient(lambda table: F.embedding(i, table), x),
    "bags": lambda i, x: gradient(lambda table: F.embedding_bag(i[:, None], table), x),
    "gather": lambda i, x: gradient(lambda table: table.gather(0, wide(i)), x),
    "indexing": lambda i, x: gradient(lambda table: table[i], x),
    "scatter mean": lambda i, x: zeros().scatter_reduce(0, wide(i), x, "mean", include_self=False),
    "index mean": lambda i, x: zeros().index_reduce(0, i, x, "mean", include_self=False),
}


def by_atomics(name, index, x, seed=0):
    shares = 1 / np.bincount(index)[index, None] if "mean" in name else 1
    return atomics(index, x * shares, PLACES, seed)


@pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")
@pytest.mark.parametrize("indices", INDICES)
@pytest.mark.parametrize("name", SUMS)
def test_atomics_pass_and_a_dropped_term_or_float16_inputs_fail(name, indices):
    index, x = INDICES[indices], kit.normal((TERMS, WIDTH), "float32", "x")
    for hard in [*(edit(x) for edit in CLASSES), x]:
        measured = of_torch.measure(SUMS[name], Call([index, hard]))
        for seed in range(3):
            assert kit.passes(measured, [by_atomics(name, index, hard, seed)])
    assert not kit.passes(measured, [by_atomics(name, index, kit.as_float16(x))])
    x[0] = 0  # a term of the longest sum
    assert not kit.passes(measured, [by_atomics(name, index, x)])


def test_equal_terms_pass_even_where_torch_itself_adds_them_more_exactly(monkeypatch):
    missed = Spread._missed
    monkeypatch.setattr(Spread, "_missed", lambda spread, plain: missed(spread, None))
    index, x = INDICES["equal"], np.full((TERMS, WIDTH), 0.1, np.float32)
    measured = of_torch.measure(SUMS["embedding"], Call([index, x]))
    assert kit.passes(measured, [atomics(index, x, PLACES)])


def test_a_histograms_only_full_bin_has_the_bound_of_a_single_sum():
    def all_bins(x):
        return torch.zeros(TERMS, dtype=torch.int64).bincount(x, PLACES)

    call = Call([kit.normal((TERMS,), "float32", "x")])
    (among_empty,) = of_torch.measure(all_bins, call)
    (alone,) = of_torch.measure(lambda x: all_bins(x)[:1], call)
    assert among_empty.bound[0] == pytest.approx(alone.bound[0], rel=0.02)


def test_indices_that_never_meet_get_no_room_for_a_sum():
    call = Call([np.arange(PLACES), kit.normal((PLACES, WIDTH), "float32", "x") + 8])
    (added,) = of_torch.measure(SUMS["index_add"], call)
    (plain,) = of_torch.measure(lambda i, x: zeros() + x, call)
    assert np.median(added.bound) == pytest.approx(np.median(plain.bound), rel=0.1)


def backward(function, *shape):
    return lambda dy: gradient(function, dy, (len(dy), *shape))


IMAGE = torch.from_numpy(kit.normal((1, 32, 32), "float32", "image"))
# Linear functions of a batch, each with the shape of one item.
WINDOWS = {
    "max pool": (backward(lambda x: F.max_pool2d(x + IMAGE, 13, 1, 6), 1, 32, 32), (1, 32, 32)),
    "padding": (backward(lambda x: F.pad(x, (12,) * 4, "replicate"), 1, 8, 8), (1, 32, 32)),
    "bicubic": (lambda x: F.interpolate(x, 32, mode="bicubic"), (1, 16, 16)),
    "its gradient": (
        backward(lambda x: F.interpolate(x, 32, mode="bicubic"), 1, 4, 4),
        (1, 32, 32),
    ),
    "antialiased": (lambda x: F.interpolate(x, 4, mode="bilinear", antialias=True), (1, 32, 32)),
    "adaptive": (backward(lambda x: F.adaptive_avg_pool3d(x, 9), 1, 5, 5, 5), (1, 9, 9, 9)),
    "fold": (lambda x: F.fold(x, 11, 6), (36, 36)),
    "unfold": (backward(lambda x: x.unfold(1, 32, 1), 64), (33, 32)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_atomics_over_windows_keep_well_within_the_bound(name):
    function, shape = WINDOWS[name]
    size = int(np.prod(shape))
    weights = function(torch.eye(size).view(size, *shape)).reshape(size, -1).numpy()
    sources, places = weights.nonzero()
    x = kit.normal((128, *shape), "float32", "x")
    (measured,) = of_torch.measure(function, Call([x]))
    terms = x.reshape(len(x), -1).T[sources] * weights[sources, places, None]

    def worst(first):
        sums = atomics(places[first:], terms[first:], weights.shape[1])
        return (abs(sums.T.reshape(measured.exact.shape) - measured.exact) / measured.bound).max()

    assert worst(0) < 0.6
    assert worst(1) > 1  # one term is dropped
