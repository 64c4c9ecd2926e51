"""Trace where a torch function picks indices, or writes through them. This imports torch."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.method.ties import Selection, comparable
from kernelstudy.model.arrays import flat, in_float64, is_array, size_of
from kernelstudy.model.dtypes import Array, dtype_of, is_float
from kernelstudy.oracle.measured import of_torch
from kernelstudy.oracle.measured.call import Call

_DispatchMode: Any = torch_private.dispatch_mode()
_SELECTING = frozenset({"argmax", "argmin", "kthvalue", "max", "median", "min", "sort", "topk"})
_OVERWRITING = frozenset({"index_copy", "index_put", "put", "scatter"})


class _Watch(_DispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Any] = []  # for each selection: all scores, then the picked ones
        self.axes: list[int] = []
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
                self._keep(given["self"], given.get("dim", -1), returned[1])
        return returned

    def _keep(self, scores: Any, dim: int | None, indices: Any) -> None:
        scores = scores.detach().clone()
        scores = scores.reshape(-1) if dim is None or not scores.ndim else scores
        axis = (dim or 0) % scores.ndim
        if scores.numel() and indices.numel():
            shape = [-1 if at == axis else size for at, size in enumerate(scores.shape)]
            self.tensors += [scores, scores.gather(axis, indices.reshape(shape))]
            self.axes.append(axis)


def selections(function: Callable[..., Any], call: Call, device: str) -> list[Selection]:
    """Each top-k, sort or argmax in the function.

    The latest comes first, as the likeliest output.
    """
    axes: list[int] = []

    def watched(*given: Any) -> list[Any]:
        with _Watch() as watch:
            function(*given)
        axes[:] = watch.axes
        return list(watch.tensors)

    call = Call(call.arguments)
    found = list(map(comparable, of_torch.exact(watched, call, device)))
    measured = cache(lambda: of_torch.measure(watched, call, None, device))

    def slack(place: int) -> Array:
        return measured()[place].bound

    return [
        Selection(scores, axis, picked, None if _is_given(scores, call) else partial(slack, 2 * at))
        for at, (axis, scores, picked) in enumerate(zip(axes, found[::2], found[1::2], strict=True))
    ][::-1]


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
