"""Trace where a torch function picks indices, or writes through them. This imports torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.method.ties import Selection, comparable
from kernelstudy.model.arrays import (
    finite_part,
    flat,
    in_float64,
    is_array,
    largest,
    namespace,
    size_of,
)
from kernelstudy.model.dtypes import Array, dtype_of, is_float
from kernelstudy.oracle.measured import of_torch
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.unsorted_topk import Run, orders

_DispatchMode: Any = torch_private.dispatch_mode()
_SELECTING = frozenset({"argmax", "argmin", "kthvalue", "max", "median", "min", "sort", "topk"})
_OVERWRITING = frozenset({"index_copy", "index_put", "put", "scatter"})


class _Watch(_DispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Any] = []  # for each selection: all scores, then the picked ones
        self.ways: list[tuple[int, bool]] = []  # for each: its axis, and whether it is ordered
        self.overwrites = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        returned, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__.strip("_")
        if name in _SELECTING | _OVERWRITING:
            names = (argument.name for argument in func._schema.arguments)
            given = dict(zip(names, args, strict=False)) | (kwargs or {})
            if name in _OVERWRITING:
                adds = given.get("accumulate") or given.get("reduce")
                self.overwrites |= not adds and "value" not in given
            elif name.startswith("arg"):
                self._keep(given["self"], given.get("dim"), returned)
            # Skip a stable sort, which has only one right answer at a tie.
            elif isinstance(returned, tuple) and not given.get("stable"):
                self._keep(
                    given["self"], given.get("dim", -1), returned[1], given.get("sorted", True)
                )
        return returned

    def _keep(self, scores: Any, dim: int | None, indices: Any, is_ordered: bool = True) -> None:
        scores = scores.detach().clone()
        scores = scores.reshape(-1) if dim is None or not scores.ndim else scores
        axis = (dim or 0) % scores.ndim
        if scores.numel() and indices.numel():
            shape = [-1 if at == axis else size for at, size in enumerate(scores.shape)]
            self.tensors += [scores, scores.gather(axis, indices.reshape(shape))]
            self.ways.append((axis, is_ordered))


def selections(
    function: Callable[..., Any], call: Call, device: str, run: Run = of_torch.exact
) -> list[Selection]:
    """The scores and the picks of each top-k, sort or argmax in the function, computed by `run`.

    The last one to run comes first, since its indices are the likeliest to be an output.
    """
    ways: list[tuple[int, bool]] = []

    def watched(*given: Any) -> list[Any]:
        with _Watch() as watch:
            function(*given)
        ways[:] = watch.ways
        return list(watch.tensors)

    def all_scores(*given: Any) -> list[Any]:
        return list(map(_unmasked, watched(*given)[::2], floors))

    of_scores = replace(call, mutated=())
    tensors = list(map(comparable, run(watched, of_scores, device)))
    floors = [-2 * largest(abs(finite_part(scores))) - 1 for scores in tensors[::2]]
    measured = cache(lambda: of_torch.measure(all_scores, of_scores, None, device))

    def slack(place: int) -> Array:
        return measured()[place].bound

    found = []
    for place, (axis, is_ordered) in enumerate(ways):
        scores, picked = tensors[2 * place : 2 * place + 2]
        if _is_given(scores, call):
            found.append(Selection(scores, axis, picked, is_ordered=is_ordered))
        else:
            scores, picked = (_unmasked(x, floors[place]) for x in (scores, picked))
            own = partial(slack, place)
            found.append(
                Selection(scores, axis, picked, own, is_ordered, follows_another=place > 0)
            )
    if unordered := [place for place, one in enumerate(found) if not one.is_ordered]:
        for place, order in zip(unordered, orders(function, call, device, run), strict=True):
            found[place] = replace(found[place], followers=order.followers)
    return found[::-1]


def _unmasked(scores: Any, floor: float) -> Any:
    """Replace a mask's -inf by `floor`, so that entering or leaving the mask is a finite change."""
    if not is_float(dtype_of(scores)):
        return scores
    return scores.clip(max(floor, float(namespace(scores).finfo(scores.dtype).min)), None)


def overwrites_by_index(function: Callable[..., Any], call: Call, device: str) -> bool:
    """Whether the function writes through indices, whose result is undefined if one repeats."""
    watch = _Watch()

    def watched(*given: Any) -> None:
        with watch:
            function(*given)

    of_torch.evaluate(watched, Call(call.arguments), device)
    return watch.overwrites


def _is_given(scores: Array, call: Call) -> bool:
    """Whether the scores have no rounding error: they are integers, or equal to an argument."""
    alike = (x for x in call.arguments if is_array(x) and size_of(x) == size_of(scores))
    equal = (bool((in_float64(flat(x)) == flat(scores)).all()) for x in alike)
    return not is_float(dtype_of(scores)) or any(equal)
