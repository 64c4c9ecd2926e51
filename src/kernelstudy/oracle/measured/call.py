"""One call of an operator's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from kernelstudy.model.arrays import count_apart, finite_part, is_array, largest
from kernelstudy.model.dtypes import Array, dtype_of, is_float, widened
from kernelstudy.oracle.measured.rounding import is_whole

_HAIR, _FEW_ELEMENTS = 2.0**-44, 1024


@dataclass(frozen=True)
class Call:
    """A function's arguments: scalars, and arrays in their own dtypes. They are never changed."""

    arguments: Sequence[Any]
    mutated: Sequence[int] = ()  # positions of the arguments that are updated in place
    # Run `topk(sorted=False)` as a sorted top-k, since its unsorted order differs between devices
    # and changes with any near tie in a row. A kernel's results must then be sorted too
    # (method/ties.py).
    sorts_picks: bool = False

    def floats(self) -> list[int]:
        return [
            place
            for place, argument in enumerate(self.arguments)
            if is_array(argument) and is_float(dtype_of(argument))
        ]

    def movable(self, evaluate: Callable[[dict[int, Array]], Sequence[Array]]) -> list[int]:
        """The positions of the float arguments to perturb: all but labels stored as floats.

        An argument counts as labels if it holds whole numbers, and scaling it by 1 - 2^-44 makes a
        result jump or the call fail. `evaluate` runs the function with some arguments replaced.
        """

        exact = cache(lambda: evaluate({}))

        def is_label(place: int) -> bool:
            if not is_whole(widened(self.arguments[place].reshape(-1)[:_FEW_ELEMENTS])):
                return False
            wide = widened(self.arguments[place])
            if not wide.any() or not is_whole(wide):
                return False
            results = evaluate({place: wide * (1 - _HAIR)})
            return not results or any(map(_jumps, results, exact()))

        return [place for place in self.floats() if not is_label(place)]

    def results(self, function: Callable[..., Any], given: Sequence[Any]) -> list[Any]:
        """Return the outputs of `function(*given)`, and then the arguments that it updates."""
        returned = function(*given)
        parts = returned if isinstance(returned, tuple | list) else [returned]
        return [part for part in parts if part is not None] + [given[i] for i in self.mutated]


def _jumps(moved: Array, exact: Array) -> bool:
    if moved.shape != exact.shape:
        return True
    return bool(count_apart(moved, exact, 0, 2.0**-20 * largest(abs(finite_part(exact)))))
