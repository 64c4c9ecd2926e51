"""Settings of the CPU kernels as arrays, so that NumPy can predict all their times at once."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.study import Param

MAPPINGS, WIDTHS = ("shared_row", "row_per_lane"), (2, 4, 8, 16)
_SHARE = re.compile(r"1/([1-9][0-9]*)")


@dataclass(frozen=True)
class Settings:
    params: Sequence[dict[str, Param]]
    per_lane: Array
    width: Array
    contiguous: Array
    shares: Array  # the number of tasks that the work is cut into


def is_modelled(params: Mapping[str, Param]) -> bool:
    """Whether `mapping`, `width`, `contiguous` and `grain` are all given, with `grain` as 1/N."""
    return (
        params.get("mapping") in MAPPINGS
        and params.get("width") in WIDTHS
        and isinstance(params.get("contiguous"), bool)
        and bool(_SHARE.fullmatch(str(params.get("grain"))))
    )


def settings_of(params: Sequence[dict[str, Param]]) -> Settings:
    return Settings(
        params,
        per_lane=np.array([p["mapping"] == "row_per_lane" for p in params]),
        width=np.array([p["width"] for p in params], float),
        contiguous=np.array([p["contiguous"] for p in params]),
        shares=np.array([str(p["grain"])[2:] for p in params], float),
    )


@cache
def candidates(threads: int) -> Settings:
    """All settings to consider. T > 1 threads get 1, T/4, T/2, T or 4T tasks in all."""
    shares = {1, threads // 4, threads // 2, threads, 4 * threads} - {0} if threads > 1 else {1}
    combinations = itertools.product(MAPPINGS, WIDTHS, (True, False), sorted(shares))
    return settings_of(
        [
            {"mapping": mapping, "width": width, "contiguous": contiguous, "grain": f"1/{share}"}
            for mapping, width, contiguous, share in combinations
        ]
    )
