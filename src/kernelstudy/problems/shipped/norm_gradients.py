"""The gradients of rmsnorm and layernorm.

With r = 1 / sqrt(var + eps) (the *gain*), z the normalized row and g = dy * w:
dx = r * (g - mean(g) - z * mean(g * z)), where only layernorm (`centred`) has the mean(g); dw and
db are the sums of dy * z and of dy over all rows.
"""

from kernelstudy.model.arrays import namespace, sqrt
from kernelstudy.model.dtypes import EPS, Array
from kernelstudy.oracle.operator import Bounded, Rows
from kernelstudy.problems.shipped.bounds import (
    UNDERFLOW,
    bounded,
    growth,
    mean_rounding,
    root_sum_square,
    stored,
    stored_subnormal,
)


def norm_gradients(
    rows: Rows, x: Array, w: Array, dy: Array, eps: float, centred: bool
) -> list[Bounded]:
    deviation, width, g = x - _mean(x) if centred else x, len(w), dy * w
    gain = 1 / sqrt(_mean(deviation * deviation) + eps)
    z = deviation * gain
    none = namespace(gain).zeros_like(gain)
    shift, slope = _mean(g) if centred else none, _mean(gz := g * z)
    # `drift` is the error that the mean's rounding leaves in z. The gain's error counts 3 times in
    # `terms`, since in gain * z * slope, z and slope each contain the gain too.
    drift = gain * mean_rounding(x) if centred else none
    size = abs(z) + 4 * EPS * drift
    terms = abs(g) + abs(shift) + 3 * abs(z * slope)
    relative = 1 + growth(width) / 2
    subnormal = stored_subnormal(rows.dtype)  # a kernel may store g and z as subnormals
    scale = terms * (relative + stored(rows.dtype)) + subnormal
    scale += (size + drift) * _mean(abs(g) * size) + size * drift * _mean(abs(g))
    spread = size * root_sum_square(gz, 1)
    if centred:  # the error of `shift`
        scale += _mean(abs(g))
        spread += root_sum_square(g, 1)
    scale += 2 * stored(rows.dtype) * spread / width
    dx = bounded(gain * (g - shift - z * slope), gain * scale + UNDERFLOW, rows.dtype, 1, 4)
    down = growth(rows.problem.rows)
    # Libraries round z to the storage type, and then its product with dy.
    dw_scale = abs(dy) * (abs(z) * (relative + down + 2 * stored(rows.dtype)) + drift + subnormal)
    sums = [(dy * z, dw_scale)]
    if centred:  # only layernorm has a bias
        sums.append((dy, dy * down))
    return [dx, *((term.sum(0), 4 * EPS * root_sum_square(of, 0)[0]) for term, of in sums)]


def _mean(values: Array) -> Array:
    mean: Array = values.mean(axis=1, keepdims=True)
    return mean
