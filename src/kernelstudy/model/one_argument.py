"""Call a torch function that takes all of a problem's inputs packed into one argument."""

from collections.abc import Callable, Sequence
from typing import Any


def packed(
    function: Callable[[Any], Any], packing: str, dtypes: Sequence[str]
) -> Callable[..., Any]:
    """Wrap a function of one packed argument, so that it takes the tensors separately.

    `packing` is an expression like "(x[0], x[1], 4)", which builds that argument from the tensors
    `x`. Results in float64 are rounded to their `dtypes`.
    """
    import torch

    pack = eval(f"lambda *x: {packing}", {"torch": torch})
    wanted = [getattr(torch, dtype) for dtype in dtypes]

    def rounded(result: Any, dtype: Any) -> Any:
        return result.to(dtype) if getattr(result, "dtype", None) is torch.float64 else result

    def call(*tensors: Any) -> Any:
        returned = function(pack(*tensors))
        if isinstance(returned, tuple | list):
            return list(map(rounded, returned, wanted)) + list(returned[len(wanted) :])
        return rounded(returned, wanted[0]) if wanted else returned

    return call
