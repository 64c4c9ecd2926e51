"""Make a callable run its backward pass too, as a step of training does."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from kernelstudy.live.calls import nestings
from kernelstudy.live.calls.tensors import library_of
from kernelstudy.method import seeded
from kernelstudy.model.arrays import beside, tiled


class NoGradient(ValueError):
    """No result of a call requires a gradient, so there is no backward pass to run."""


class Seeds:
    """Makes the random output gradients that all variants share. A scalar loss gets 1."""

    def __init__(self) -> None:
        self._made: dict[object, Any] = {}
        # Where the trusted callable's results are. It is the last to make its first call.
        self.order: list[nestings.Path] = []

    def like(self, result: Any, number: int) -> Any:
        """The gradient for `result`. `number` counts the call's earlier results of that shape."""
        key = result.shape, number, result.dtype, result.device
        if key not in self._made:
            # These are bfloat16 values, so a float64 reference gets the same as a 16-bit variant.
            # NumPy rounds them, because the oracle runs torch in float64 and ignores its casts.
            period = range(min(count := result.numel(), seeded.PERIOD))
            drawn = seeded.values("bfloat16", period, "gradient", number) if result.ndim else [1.0]
            values: Any = tiled(beside(result, drawn), count)
            self._made[key] = values.to(result.dtype).reshape(result.shape)
        return self._made[key]


def with_backward(function: Callable[..., Any], seeds: Seeds) -> Callable[..., Any]:
    """Wrap `function` to also run backward. Gradients go to `.grad`, as with `loss.backward()`."""
    torch, is_first = sys.modules["torch"], True

    def both_passes(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        with torch.enable_grad():
            returned = function(*args, **kwargs)
            found, counts = _differentiable(returned), Counter[Any]()
            if is_first:
                seeds.order, is_first = list(found), False
            # Results get their gradients as they are matched: by key, or else in order.
            paths = seeds.order if found.keys() == set(seeds.order) else found
            results = [found[path] for path in paths]
            gradients = []
            for result in results:
                gradients.append(seeds.like(result, counts[result.shape]))
                counts[result.shape] += 1
            torch.autograd.backward(results, gradients)
        return returned

    return both_passes


def _differentiable(returned: Any) -> dict[nestings.Path, Any]:
    """The results that require a gradient, or only the one named `loss` if there is one."""
    leaves = {(): returned} if library_of(returned) else nestings.leaves(returned)
    found = {path: x for path, x in leaves.items() if getattr(x, "requires_grad", False)}
    if not found:
        raise NoGradient(
            "no result requires a gradient. For backward=True, call requires_grad_() on an "
            "argument or a parameter"
        )
    paths = [("loss",)] if ("loss",) in found else found
    return {path: found[path].values() if found[path].is_nested else found[path] for path in paths}
