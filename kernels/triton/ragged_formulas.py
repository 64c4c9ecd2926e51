"""The four passes over ragged rows. Each finds a row's two statistics, and then its results.

| pass             | x | dy | a       | b                |
|------------------|---|----|---------|------------------|
| SOFTMAX          | x |    | max x   | Σ exp(x − a)     |
| SOFTMAX_BACKWARD | y | dy |         | Σ y · dy         |
| RMSNORM          | x |    | Σ x²    |                  |
| RMSNORM_BACKWARD | x | dy | Σ x²    | Σ x · dy         |

Statistics are (threads, 1) tensors. Each run of `lanes` threads works on one row.
"""

import triton
import triton.language as tl
from exponentials import LOWEST, exp

SOFTMAX, SOFTMAX_BACKWARD, RMSNORM, RMSNORM_BACKWARD = map(tl.constexpr, range(4))


@triton.constexpr_function
def padding(pass_):
    """The x that adds nothing to a row's statistics."""
    return float("-inf") if pass_ == SOFTMAX.value else 0.0


@triton.jit
def no_statistics(threads: tl.constexpr, pass_: tl.constexpr):
    zeros = tl.zeros((threads, 1), tl.float32)
    return zeros + (LOWEST if pass_ == SOFTMAX else 0.0), zeros


@triton.jit
def by_row(values, lanes: tl.constexpr):
    return tl.reshape(values, (values.shape[0] // lanes, lanes))


@triton.jit
def by_lane(values, lanes: tl.constexpr):
    """Broadcast each row's value to that row's lanes."""
    rows: tl.constexpr = values.shape[0]
    return tl.reshape(tl.broadcast_to(values[:, None], (rows, lanes)), (rows * lanes, 1))


@triton.jit
def row_sum(values, lanes: tl.constexpr):
    return values if lanes == 1 else by_lane(tl.sum(by_row(values, lanes), 1), lanes)


@triton.jit
def _row_max(values, lanes: tl.constexpr):
    return values if lanes == 1 else by_lane(tl.max(by_row(values, lanes), 1), lanes)


@triton.jit
def absorb(a, b, pieces, lanes: tl.constexpr, pass_: tl.constexpr):
    """Add (x, dy) pieces to each lane's statistics a and b, and reduce them across each row."""
    if pass_ == SOFTMAX:
        top = a
        for i in tl.static_range(len(pieces)):
            top = tl.maximum(top, tl.max(pieces[i][0], 1, keep_dims=True))
        top = _row_max(top, lanes)
        b *= exp(a - top)
        for i in tl.static_range(len(pieces)):
            b += tl.sum(exp(pieces[i][0] - top), 1, keep_dims=True)
        return top, row_sum(b, lanes)
    else:
        for i in tl.static_range(len(pieces)):
            x, dy = pieces[i]
            if pass_ != SOFTMAX_BACKWARD:
                a += tl.sum(x * x, 1, keep_dims=True)
            if pass_ != RMSNORM:
                b += tl.sum(x * dy, 1, keep_dims=True)
        return row_sum(a, lanes), row_sum(b, lanes)


@triton.jit
def merge(a, b, other_a, other_b, pass_: tl.constexpr):
    """The statistics of two parts of a row, taken together."""
    if pass_ == SOFTMAX:
        top = tl.maximum(a, other_a)
        return top, b * exp(a - top) + other_b * exp(other_a - top)
    else:
        return a + other_a, b + other_b


@triton.jit
def factors_of(a, b, length, eps, pass_: tl.constexpr):
    """Turn a whole row's statistics into the two factors that `result` applies to its elements."""
    if pass_ == SOFTMAX:
        return a, 1.0 / b
    elif pass_ == SOFTMAX_BACKWARD:
        return a, b
    else:
        share = 1.0 / length.to(tl.float32)
        scale = tl.rsqrt(a * share + eps)
        return scale, b * share * scale * scale


@triton.jit
def result(piece, factors, pass_: tl.constexpr):
    x, dy = piece
    first, second = factors
    if pass_ == SOFTMAX:
        return exp(x - first) * second
    elif pass_ == SOFTMAX_BACKWARD:
        return x * (dy - second)
    elif pass_ == RMSNORM:
        return x * first
    else:
        return (dy - x * second) * first
