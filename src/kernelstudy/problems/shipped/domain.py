"""Check that inputs from files are within a shipped operator's domain."""

from dataclasses import replace

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.operator import Operator, Rows


@np.errstate(all="ignore")
def outside_domain(operator: Operator, rows: Rows) -> str:
    """Why no kernel could pass on these rows, or "" if one could."""
    single = tuple(a.astype(np.float32) if a.dtype.kind == "f" else a for a in rows.inputs)
    try:
        both = (
            operator.reference.bounded(rows),
            operator.reference.bounded(replace(rows, inputs=single)),
        )
    except ValueError as error:
        return str(error)
    for result, (exact, _), (plain, _) in zip(rows.problem.results, *both, strict=True):
        if not np.isfinite(exact).all():
            return f"its {result.name} would hold NaN or infinity"
        if overflows(exact, result.dtype):
            return f"its {result.name} would overflow {result.dtype}"
        if not _near(plain, exact, len(rows.index)):
            return "its arithmetic would overflow float32"
    return ""


def _near(plain: Array, exact: Array, rows: int) -> bool:
    """Whether float32 roughly agrees with float64. An overflow may give zeros, not only NaN."""
    plain, exact = plain.reshape(rows, -1), exact.reshape(rows, -1)
    return bool((np.abs(plain - exact) <= 0.5 + np.abs(exact).max(1, keepdims=True) / 2).all())
