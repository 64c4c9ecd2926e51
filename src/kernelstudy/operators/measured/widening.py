"""Run torch code in float64, while it goes on seeing the types that it asked for.

Each float tensor has a float64 double, laid out alike, on which every operation is carried out.
The tensor itself holds the double's values rounded. So a cast loses nothing, `x.dtype` and
`torch.finfo` answer as they do in eager torch, and it is known where eager torch would round.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

from kernelstudy.base import torch_private
from kernelstudy.model.dtypes import EPS
from kernelstudy.operators.measured import aten
from kernelstudy.operators.measured.rounding import Nudge, summed

tree_flatten, tree_leaves, tree_map, tree_unflatten = torch_private.pytree(
    "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"
)
_DispatchMode: Any = torch_private.dispatch_mode()
_TF32_EPS = 2.0**-10


class Widening(_DispatchMode):  # type: ignore[misc]
    """With a `nudge`, each result is moved by a rounding of its type, and a sum's terms too.

    `known` keeps each operation's result types between runs, since finding them takes a run.
    With `tf32`, a convolution's operands are moved by a rounding to TF32.
    """

    def __init__(self, known: dict[str, list[Any]], nudge: Nudge | None, tf32: bool) -> None:
        super().__init__()
        self._known, self._nudge, self._tf32, self._draws = known, nudge, tf32, 0
        self._doubles: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()

    def wide(self, tensor: Any) -> Any:
        """A tensor's values in float64. Integers come back as they are."""
        if not _is_float(tensor):
            return tensor
        dtype, storage = self._doubles.get(tensor.untyped_storage(), (None, None))
        if dtype != tensor.dtype.to_real():
            return tensor.detach().to(_widened(tensor.dtype))
        double = torch.empty(0, dtype=_widened(tensor.dtype), device=tensor.device)
        double.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        return double.conj() if tensor.is_conj() else double

    def keep(self, tensor: Any, wide: Any) -> None:
        """Let `tensor` stand for the values `wide`."""
        storage = tensor.untyped_storage()
        if tensor.shape != wide.shape:  # an `out` argument
            tensor.resize_(wide.shape)
            self._doubles.pop(storage, None)
        if not _is_float(tensor):
            self._doubles.pop(storage, None)
        else:
            real = tensor.dtype.to_real()
            if self._doubles.get(storage, (None,))[0] != real:
                whole = torch.empty(0, dtype=real, device=tensor.device).set_(storage)
                whole = whole.to(torch.float64, copy=True)
                self._doubles[storage] = real, whole.untyped_storage()
            self.wide(tensor).copy_(wide)
        tensor.copy_(wide)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # which hands over composite operations whole
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        written = _written(func, given)
        wide = {name: tree_map(self._operand, value) for name, value in given.items()}
        wide |= {name: tree_map(torch.clone, wide[name]) for name in written}

        wide |= {name: False for name in aten.NARROW_ONLY if name in wide}

        def run(values: dict[str, Any]) -> Any:
            return func(*(values[n] for n in names[: len(args)]), **{n: values[n] for n in kwargs})

        key = repr((func, tree_map(_kind, given)))
        if key not in self._known:
            eager = run(given | {name: tree_map(torch.clone, given[name]) for name in written})
            self._known[key] = [_dtype_and_size(leaf) for leaf in tree_leaves(eager)]
        name = func.overloadpacket.__name__.removesuffix("_")
        dtypes = [dtype for dtype, _ in self._known[key]]
        terms = self._nudge_terms(func, name, given, wide, self._known[key])
        with _default_float64():
            leaves, layout = tree_flatten(aten.WRITTEN_OUT.get(name, run)(wide))

        sources = [leaf.dtype for leaf in tree_leaves(given) if _is_float(leaf)]
        changed = {}
        for argument in written:
            for tensor, values in zip(
                tree_leaves(given[argument]), tree_leaves(wide[argument]), strict=True
            ):
                self.keep(tensor, self._rounded(values, tensor.dtype, name, terms, sources))
                changed[id(values)] = tensor
        results = [
            changed[id(leaf)]
            if id(leaf) in changed
            else self._narrowed(self._rounded(leaf, dtype, name, terms, sources), dtype)
            for leaf, dtype in zip(leaves, dtypes, strict=True)
        ]
        return tree_unflatten(results, layout)

    def _operand(self, value: Any) -> Any:
        return _widened(value) if isinstance(value, torch.dtype) else self.wide(value)

    def _narrowed(self, wide: Any, dtype: Any) -> Any:
        if not _is_float(wide) or dtype is None:
            return wide
        tensor = wide.to(dtype)
        if tensor.stride() != wide.stride() or wide.untyped_storage().nbytes() != wide.nbytes:
            wide = torch.empty_like(tensor, dtype=wide.dtype).copy_(wide)
        if tensor.dtype != wide.dtype:
            self._doubles[tensor.untyped_storage()] = dtype.to_real(), wide.untyped_storage()
        return tensor

    def _nudge_terms(
        self, func: Any, name: str, given: dict[str, Any], wide: dict[str, Any], results: list[Any]
    ) -> float:
        """Move the operands of a sum, in `wide`. Returns the number of its terms."""
        if self._nudge is None:
            return 1
        floats = {argument: value for argument, value in given.items() if _is_float(value)}
        if all(dtype is None or dtype.itemsize > 1 for dtype, _ in results):
            # A float8 that is used again is rounded as it is: a nudge of its size would pass all.
            wide |= {n: t.to(torch.float64) for n, t in floats.items() if t.dtype.itemsize == 1}
        if name in aten.EXACT or torch.Tag.pointwise in func.tags:
            return 1
        terms = aten.terms(name, given, [size for _, size in results])
        if terms > 1 and any(dtype is not None for dtype, _ in results):
            for argument, tensor in floats.items():
                size = min(torch.finfo(tensor.dtype).eps, EPS) * summed(terms)
                if self._tf32 and name.startswith("convolution") and tensor.dtype == torch.float32:
                    size = max(size, _TF32_EPS)
                wide[argument] = wide[argument] * self._errors(tensor, size).add_(1)
        return terms

    def _rounded(self, wide: Any, dtype: Any, name: str, terms: float, sources: list[Any]) -> Any:
        if self._nudge is None or not _is_float(wide) or dtype is None or dtype.itemsize == 1:
            return wide
        spacing = torch.finfo(dtype).eps
        if name in aten.EXACT and all(torch.finfo(source).eps >= spacing for source in sources):
            return wide
        errors = self._errors(wide, max(spacing, min(spacing, EPS) * summed(terms)))
        if not wide.is_complex():  # a whole number that the type holds is not rounded
            errors.masked_fill_((wide == wide.round()) & (wide.abs() <= 2 / spacing), 0)
        moved = torch.empty_like(wide).copy_(wide).mul_(errors.add_(1))
        if name in aten.THROUGH_ONE:
            moved += self._errors(wide, min(spacing, EPS) / 2)
        return moved

    def _errors(self, like: Any, size: float) -> Any:
        assert self._nudge is not None
        self._draws += 1
        errors = self._nudge.errors(tuple(like.shape), size, self._draws)
        return torch.as_tensor(errors, device=like.device)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _widened(dtype: Any) -> Any:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _kind(value: Any) -> Any:
    """All of an argument that can decide the types and sizes of the results."""
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape)
    return float if isinstance(value, float) else value


def _dtype_and_size(result: Any) -> tuple[Any, int]:
    return (result.dtype, result.numel()) if _is_float(result) else (None, 0)


def _written(func: Any, given: dict[str, Any]) -> list[str]:
    return [
        argument.name
        for argument in func._schema.arguments
        if given.get(argument.name) is not None
        and (
            (argument.alias_info is not None and argument.alias_info.is_write)
            or (argument.name in aten.WRITTEN_UNDECLARED and given.get("training"))
        )
    ]


@contextmanager
def _default_float64() -> Iterator[None]:
    """For operations that make floats of integers, or of nothing."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
