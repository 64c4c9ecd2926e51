"""Find which results of a torch function depend on the order of a `topk(sorted=False)`.

The function runs once more for each such top-k, with its picks rolled by one place. This imports
torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.arrays import finite_part, flat, moved_to, sum_of_squares
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured import of_torch
from kernelstudy.oracle.measured.call import Call

Run: TypeAlias = Callable[[Callable[..., Any], Call, str], list[Array]]
_DispatchMode: Any = torch_private.dispatch_mode()
# Both thresholds are ratios of sums of squares.
_NEARER = 1 / 16  # a result follows the picks if rolling it leaves at most this share of its change
_UNCHANGED = 1e-18  # a smaller relative change is ignored; reordering a float64 sum gives far less


@dataclass(frozen=True)
class Order:
    """How the order of one top-k's picks shows in the function's results."""

    followers: frozenset[int]  # the results that have a value or a row for each pick, in that order
    # True if only followers depend on the order and, if there are any, one holds the indices.
    can_be_undone: bool


class _Rolling(_DispatchMode):  # type: ignore[misc]
    """Records each unsorted top-k's indices and axis, and rolls the picks of number `rolled`."""

    def __init__(self, rolled: int | None) -> None:
        super().__init__()
        self._rolled = rolled
        self.picks: list[tuple[Any, int]] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        returned = func(*args, **(kwargs or {}))
        if func.overloadpacket is not torch.ops.aten.topk or not returned[1].numel():
            return returned
        given = dict(zip(("self", "k", "dim", "largest", "sorted"), args, strict=False))
        if not given.get("sorted", True):
            axis = given["dim"] % max(1, returned[1].ndim)
            if len(self.picks) == self._rolled:
                for picked in map(torch.atleast_1d, returned):
                    picked.copy_(picked.roll(1, axis))
            self.picks.append((torch.atleast_1d(returned[1].clone()), axis))
        return returned


def orders(
    function: Callable[..., Any], call: Call, device: str, run: Run = of_torch.exact
) -> list[Order]:
    """An `Order` for each `topk(sorted=False)` that picks anything, in the order of the calls."""

    def results(mode: _Rolling) -> list[Any]:
        def within(*given: Any) -> Any:
            with mode:
                return function(*given)

        return [finite_part(flat(moved_to(x, device))) for x in run(within, call, device)]

    before = results(plain := _Rolling(None))
    return [
        _order(indices.to(device), axis, before, results(_Rolling(turn)))
        for turn, (indices, axis) in enumerate(plain.picks)
    ]


def _order(indices: Any, axis: int, before: list[Any], after: list[Any]) -> Order:
    changed, followers = set(), set()
    for place, (old, new) in enumerate(zip(before, after, strict=True)):
        if (distance := sum_of_squares(new - old)) <= _UNCHANGED * sum_of_squares(old):
            continue
        changed.add(place)
        if len(old) % indices.numel() == 0:
            rolled = flat(old.reshape(*indices.shape, -1).roll(1, axis))
            if sum_of_squares(new - rolled) <= _NEARER * distance:
                followers.add(place)
    has_indices = any(before[place].equal(indices.flatten().double()) for place in followers)
    return Order(frozenset(followers), changed == followers and (has_indices or not changed))
