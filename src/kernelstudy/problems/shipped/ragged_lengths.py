"""The lengths of ragged rows, for a shape of ROWS x LONGEST.

Rows come in groups that hold equally many elements, as when sequences are packed into buffers of
one size. Each group counts as one row of the `Problem`, and can be checked without the others.
"""

from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from kernelstudy.method import seeded
from kernelstudy.model.dtypes import Array

DISTRIBUTIONS = ("uniform", "lognormal")
MOST_ELEMENTS = 2**31 - 1
_GROUP_ELEMENTS, _LEAST_UNIFORM_ROWS, _LOGNORMAL_ROWS = 1 << 18, 64, 1024


@dataclass(frozen=True)
class Packing:
    rows: int
    groups: int
    lengths: Array  # the row lengths of every group; some groups get one more, empty row

    @property
    def elements(self) -> int:
        return self.groups * int(self.lengths.sum())

    def offsets(self, seed: int) -> Array:
        """The rows' offsets, with each group's rows shuffled separately by `seed`."""
        size = len(self.lengths)
        keys = seeded.uniform("int32", 0, 1 << 30, range(self.groups * size), seed)
        lengths = self.lengths[keys.reshape(self.groups, size).argsort(kind="stable")]
        left_over = size * np.arange(1, self.rows - lengths.size + 1)
        return offsets_of(np.insert(lengths.ravel(), left_over, 0))


def offsets_of(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)])


@lru_cache(maxsize=16)
def packing(rows: int, longest: int, distribution: str) -> Packing:
    """The groups and row lengths for a shape. Raises ValueError if int32 offsets would overflow."""
    if max(rows, longest) <= MOST_ELEMENTS:
        if distribution == "uniform":
            groups = max(1, rows // max(_LEAST_UNIFORM_ROWS, 2 * _GROUP_ELEMENTS // longest))
            lengths = _uniform(rows // groups, longest)
        else:
            groups = max(1, rows // _LOGNORMAL_ROWS)
            lengths = _lognormal(rows // groups, longest)
        if (found := Packing(rows, groups, np.append(lengths, longest))).elements <= MOST_ELEMENTS:
            return found
    raise ValueError("int32 offsets reach only 2^31 - 1 rows or elements. Use a smaller shape")


def _uniform(count: int, longest: int) -> Array:
    """`count - 1` uniform lengths: split 1..longest into `count` ranges, and draw one from each.

    The last range is left out, since the caller appends `longest` itself.
    """
    within = seeded.uniform("int64", 0, longest, range(count - 1), "lengths")
    lengths: Array = 1 + (np.arange(count - 1) * longest + within) // count
    return lengths


def _lognormal(count: int, longest: int) -> Array:
    """`count - 1` log-normal quantiles from 1 upwards. The caller appends the last, `longest`."""
    scores = [NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)]
    return np.array([round(longest ** (0.5 + z / scores[-1] / 2)) for z in scores[:-1]], np.int64)
