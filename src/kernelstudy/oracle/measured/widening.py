"""Run torch code in float64, while its tensors keep the dtypes that the code asked for.

Each float tensor has a "double": a float64 copy with the same strides, on which every operation is
carried out. The tensor itself holds the double's values, rounded. So a cast loses nothing,
`x.dtype` and `torch.finfo` answer as in eager torch, and each result's dtype shows where eager
torch would round.

A run may also be *nudged*: wherever eager torch would round, the double is multiplied by a random
factor near 1 (rounding.py). How far that moves the outputs gives their error bounds (spread.py).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.arrays import largest, namespace
from kernelstudy.model.dtypes import EPS
from kernelstudy.oracle.measured import aten
from kernelstudy.oracle.measured.rounding import Nudge, summed

tree_flatten, tree_leaves, tree_map, tree_unflatten = torch_private.pytree(
    "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"
)
_DispatchMode: Any = torch_private.dispatch_mode()
_TF32_EPS = 2.0**-10
# A transposed convolution, and a plain one's input gradient, round each overlapping tap as they add
# it. Larger nudges of `input` and `grad_output`, respectively, stand for that error. The weight is
# left out, since every output reuses it, and its errors would not average out.
_OVERLAPPED = ("input", "grad_output")


@dataclass
class Known:
    """What the run without nudges showed about an operation on given dtypes and shapes."""

    dtypes: list[Any]  # each result's dtype in eager torch, or None if it is not a float
    sizes: list[int]
    sums_equal_terms: bool = False
    most_scattered: float = 1  # the most terms that a scattered sum added at one place


class Widening(_DispatchMode):  # type: ignore[misc]
    """The dispatch mode that runs each operation on the doubles.

    With a `nudge`, each result and each term of a sum gets a random error, of about one rounding of
    its dtype. With `tf32`, a float32 convolution's operands are moved by a rounding to TF32, unless
    the code has turned that off. `known` is shared by all runs of one call, and the first of them
    must have no `nudge`.
    """

    def __init__(self, known: dict[str, Known], nudge: Nudge | None, tf32: bool) -> None:
        super().__init__()
        self._known, self._nudge, self._tf32, self._draws = known, nudge, tf32, 0
        self._doubles: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()

    def wide(self, tensor: Any) -> Any:
        """A tensor's values in float64. Integers come back as they are."""
        if not _is_float(tensor):
            return tensor
        if (storage := self._double_of(tensor)) is None:
            return tensor.detach().to(_widened(tensor.dtype))
        double = torch.empty(0, dtype=_widened(tensor.dtype), device=tensor.device)
        double.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_cuda and self._nudge is None and _was_overwritten(tensor, double):
            raise RuntimeError("a kernel that is not torch's wrote to a tensor")
        return double.conj() if tensor.is_conj() else double

    def _double_of(self, tensor: Any) -> Any:
        """The storage of the tensor's double. None if it has none yet, as an unchanged weight."""
        dtype, storage = self._doubles.get(tensor.untyped_storage(), (None, None))
        return storage if dtype == tensor.dtype.to_real() else None

    def keep(self, tensor: Any, wide: Any) -> None:
        """Write `wide` to the tensor's double, and its rounded values to the tensor."""
        storage = tensor.untyped_storage()
        if tensor.shape != wide.shape:  # torch resizes an `out=` argument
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
        if torch.is_inference_mode_enabled():  # then composite operations arrive undecomposed
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__.removesuffix("_")
        if name in aten.LOOKUPS and not func._schema.is_mutable and self._is_exact(args[0]):
            return func(*args, **kwargs)
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        if name == "scatter" and "reduce" in given:
            name = "scatter_reduce"
        written = _written(func, given)
        wide = {name: tree_map(self._operand, value) for name, value in given.items()}
        wide |= {name: tree_map(torch.clone, wide[name]) for name in written}

        wide |= {name: False for name in aten.NARROW_ONLY if name in wide}

        def run(values: dict[str, Any]) -> Any:
            return func(*(values[n] for n in names[: len(args)]), **{n: values[n] for n in kwargs})

        key = repr((func, tree_map(_kind, given)))
        if key not in self._known:
            with onednn(enabled=True):  # without oneDNN, a CPU's 16-bit matmuls take minutes
                eager = run(given | {name: tree_map(torch.clone, given[name]) for name in written})
            floats = [leaf if _is_float(leaf) else None for leaf in tree_leaves(eager)]
            self._known[key] = Known(
                [None if leaf is None else leaf.dtype for leaf in floats],
                [0 if leaf is None else leaf.numel() for leaf in floats],
            )
            del eager, floats
        known = self._known[key]
        if self._nudge is None:
            _learn_about_sums(name, wide, run, known)
        roundings = self._nudge_terms(func, name, given, wide, known)
        with _default_float64():
            leaves, layout = tree_flatten(aten.WRITTEN_OUT.get(name, run)(wide))

        sources = [leaf.dtype for leaf in tree_leaves(given) if _is_float(leaf)]

        if self._nudge and name not in aten.EXACT:  # nudging in place must not touch an operand
            leaves = _apart_from(leaves, [x for n, x in wide.items() if n not in written])
        if self._nudge and name == "_log_softmax" and leaves[0].numel():
            self._nudge_logsumexp(wide["self"], given["dim"], leaves[0], known)
        needed = (*written, "self") if name in aten.GATED_THROUGH_ONE else written
        wide = {n: x for n, x in wide.items() if n in needed}
        if self._nudge and aten.takes_a_mean(name, given):
            self._nudge_mean(name, given, leaves, known)

        def rounded(values: Any, dtype: Any) -> Any:
            return self._rounded(values, dtype, name, roundings, sources, wide.get("self"))

        changed = {}
        for argument in written:
            for tensor, values in zip(
                tree_leaves(given[argument]), tree_leaves(wide[argument]), strict=True
            ):
                self.keep(tensor, rounded(values, tensor.dtype))
                changed[id(values)] = tensor
        results = [
            changed[id(leaf)] if id(leaf) in changed else self.narrowed(rounded(leaf, dtype), dtype)
            for leaf, dtype in zip(leaves, known.dtypes, strict=True)
        ]
        return tree_unflatten(results, layout)

    def _is_exact(self, tensor: Any) -> bool:
        return _is_float(tensor) and self._double_of(tensor) is None

    def _operand(self, value: Any) -> Any:
        return _widened(value) if isinstance(value, torch.dtype) else self.wide(value)

    def narrowed(self, wide: Any, dtype: Any) -> Any:
        """A new tensor of `dtype` whose double is `wide`. `wide` is not copied if it is dense."""
        if not _is_float(wide) or dtype is None:
            return wide
        tensor = wide.to(dtype)
        if tensor.stride() != wide.stride() or wide.untyped_storage().nbytes() != wide.nbytes:
            wide = torch.empty_like(tensor, dtype=wide.dtype).copy_(wide)
        if tensor.dtype != wide.dtype:
            self._doubles[tensor.untyped_storage()] = dtype.to_real(), wide.untyped_storage()
        return tensor

    def _nudge_terms(
        self, func: Any, name: str, given: dict[str, Any], wide: dict[str, Any], known: Known
    ) -> float:
        """Nudge the operands of a sum, in `wide`. Return the sum's error, counted in roundings."""
        floats = {argument: value for argument, value in given.items() if _is_float(value)}
        if self._nudge and all(dtype is None or dtype.itemsize > 1 for dtype in known.dtypes):
            # Use a float8 operand's rounded values, and not its double. A nudge as large as a
            # float8's rounding would let any result pass.
            wide |= {n: t.to(torch.float64) for n, t in floats.items() if t.dtype.itemsize == 1}
        if name in aten.EXACT or torch.Tag.pointwise in func.tags:
            return summed(1)
        if scattered := aten.scattered(name, given):
            terms = known.most_scattered
            floats = {n: t for n, t in floats.items() if n == scattered}
        else:
            terms = aten.terms(name, given, known.sizes)
        if self._nudge is None or terms == 1 or all(dtype is None for dtype in known.dtypes):
            return summed(terms)
        overlapping = _overlapping(name, given)
        for argument, tensor in floats.items():
            roundings = max(summed(terms), overlapping if argument in _OVERLAPPED else 0)
            size = min(torch.finfo(tensor.dtype).eps, EPS) * roundings
            in_tf32 = self._tf32 and torch.backends.cudnn.conv.fp32_precision == "tf32"
            if in_tf32 and name.startswith("convolution") and tensor.dtype == torch.float32:
                size = max(size, _TF32_EPS)
            is_a_copy = self._is_exact(tensor) and tensor.dtype != wide[argument].dtype
            wide[argument] = self._move(
                wide[argument] if is_a_copy else wide[argument].clone(), size
            )
        if aten.is_fused_attention(name, given):
            self._nudge_scores(wide["key"], torch.finfo(given["key"].dtype).eps)
        return max(summed(terms, known.sums_equal_terms), overlapping)

    def _nudge_scores(self, keys: Any, spacing: float) -> None:
        """Nudge fused attention's keys, to allow for a kernel that rounds q.k and then q.k * scale.

        Each key vector gets one factor, which moves all its scores by that much. A factor for each
        element would average out in the dot product. The backward pass gets the same factors, and
        so the same scores.
        """
        assert self._nudge is not None
        keys *= 1 + self._nudge.errors(keys[..., :1], math.sqrt(2) * spacing, "scores")

    def _nudge_mean(
        self, name: str, given: dict[str, Any], leaves: list[Any], known: Known
    ) -> None:
        """Add two errors to a norm's output that nudging its input does not cause.

        The error of the mean is the same for a whole group, so a later mean does not average it
        out. And kernels compute x * scale - mean * scale, whose two terms round before they cancel.
        """
        output, mean, inverse_deviation = leaves[:3]
        spacing, shift = min(torch.finfo(known.dtypes[0]).eps, EPS), mean * inverse_deviation
        roundings = summed(output.numel() / max(1, mean.numel()))
        output += aten.along_output(name, given, shift, output)
        output.copy_(self._move(output, spacing))
        output -= aten.along_output(name, given, self._move(shift, spacing * roundings), output)

    def _nudge_logsumexp(self, x: Any, dim: int, output: Any, known: Known) -> None:
        """Allow for log_softmax as x - logsumexp(x), whose second term rounds before they cancel.

        That error is the same for a whole row, so a later sum does not average it out.
        """
        logsumexp = x.amax(dim, keepdim=True) - output.amax(dim, keepdim=True)
        output += logsumexp * self._errors(logsumexp, min(torch.finfo(known.dtypes[0]).eps, EPS))

    def _rounded(
        self, wide: Any, dtype: Any, name: str, roundings: float, sources: list[Any], x: Any
    ) -> Any:
        """Nudge an operation's result by its rounding error. `x` is the first argument."""
        if self._nudge is None or not _is_float(wide) or dtype is None or dtype.itemsize == 1:
            return wide
        spacing = torch.finfo(dtype).eps
        if name in aten.EXACT and all(torch.finfo(source).eps >= spacing for source in sources):
            return wide
        # Whole numbers up to 2 / spacing are exact in the dtype, and so get no nudge.
        held = 0 if wide.is_complex() else 2 / spacing
        gate = None
        if name in aten.GATED_THROUGH_ONE:
            gate = wide.abs().minimum(x.abs() * min(spacing, EPS) / 2)
        moved = self._move(wide, max(spacing, min(spacing, EPS) * roundings), held)
        if name in aten.THROUGH_ONE:
            moved += self._errors(wide, min(spacing, EPS) / 2)
        elif gate is not None:
            moved += self._errors(wide, 1) * gate
        return moved

    def _move(self, wide: Any, size: float, held: float = 0) -> Any:
        """Multiply by the nudge's factors, in place if `wide` is dense.

        Whole numbers of magnitude up to `held` stay as they are.
        """
        assert self._nudge is not None
        self._draws += 1
        order = sorted(range(wide.ndim), key=wide.stride, reverse=True)
        in_memory_order = wide.permute(order)
        dense = in_memory_order.resolve_conj().contiguous()
        # On a CPU, use NumPy, whose operations skip torch's dispatch modes.
        values = dense.view(-1).numpy() if dense.is_cpu else dense.view(-1)
        for at, factors in self._nudge.factors(values, size, self._draws):
            part = values[at]
            if held:
                is_held = part.round().clip(-held, held) == part
                factors = namespace(part).where(is_held, 1.0, factors)
            part *= factors
        if dense is not in_memory_order:
            wide = torch.empty_like(wide)
            wide.permute(order).copy_(dense)
        return wide

    def _errors(self, like: Any, size: float) -> Any:
        assert self._nudge is not None
        self._draws += 1
        return self._nudge.errors(like, size, self._draws)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _learn_about_sums(
    name: str, wide: dict[str, Any], run: Callable[[dict[str, Any]], Any], known: Known
) -> None:
    """Note in `known` what only the values can show: equal terms, and how many meet at a place."""
    known.sums_equal_terms |= _is_mostly_repeated(aten.factors(name, wide))
    scattered = aten.scattered(name, wide)
    terms: Any = wide.get(scattered or "self")
    if not _is_float(terms):
        return
    if scattered or name in aten.PLAIN_SUMS:
        known.sums_equal_terms |= _is_mostly_repeated([(terms.reshape(-1), 0)])
    if scattered:
        counts = tree_leaves(aten.counts(name, wide, run))[0]
        known.most_scattered = max(known.most_scattered, largest(counts.real))


def _overlapping(name: str, given: dict[str, Any]) -> float:
    """The error of adding a convolution's overlapping taps in its dtype, in float32 roundings."""
    if (overlaps := aten.overlaps(name, given)) == 1:
        return 0
    # The products are rounded once, and then a running sum, which on average holds half of them.
    roundings = math.hypot(1, summed(overlaps / 2))
    return roundings * float(torch.finfo(given["weight"].dtype).eps) / EPS


def _apart_from(results: list[Any], operands: list[Any]) -> list[Any]:
    """Copy any result that shares an operand's memory. A few operations alias without saying so."""
    read = {leaf.untyped_storage() for leaf in tree_leaves(operands) if _is_float(leaf)}
    return [x.clone() if _is_float(x) and x.untyped_storage() in read else x for x in results]


def _was_overwritten(tensor: Any, double: Any) -> bool:
    """Whether the tensor changed without its double, as when a Triton kernel writes to it."""
    if tensor.is_complex() or tensor.itemsize == 1:
        return False
    return bool(((double.to(tensor.dtype) != tensor) & ~tensor.isnan()).any())


def _widened(dtype: Any) -> Any:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _kind(value: Any) -> Any:
    """The part of an argument that can decide the dtypes and sizes of an operation's results."""
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape)
    return float if isinstance(value, float) else value


def _is_mostly_repeated(factors: list[tuple[Any, int]]) -> bool:
    """Whether most terms equal the one before, as a convolution's do on an input of zeros.

    A term is a product of `factors`: tensors, each with the axis of the sum. Zeros do not count,
    nor products of whole numbers, since they add up exactly.
    """
    rounds = False
    for tensor, axis in factors:
        if not _is_float(tensor):
            return False
        values = tensor.movedim(axis, 0)
        repeated = (values[1:] == values[:-1]) & (values[1:] != 0)
        if 2 * repeated.sum() <= values.numel():
            return False
        repeated &= values[1:].real != values[1:].real.round()
        rounds |= bool(2 * repeated.sum() > values.numel())
    return rounds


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
def onednn(enabled: bool) -> Iterator[None]:
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, enabled
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


@contextmanager
def _default_float64() -> Iterator[None]:
    """Make float64 the default dtype, for operations such as `rand` or an integer division."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
