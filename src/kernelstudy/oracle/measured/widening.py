"""Run torch code in float64, while its tensors keep the dtypes that the code asked for.

Every operation is carried out on its operands' float64 *doubles* (doubles.py). So a cast loses
nothing, `x.dtype` and `torch.finfo` answer as in eager torch, and each result's dtype shows where
eager torch would round.

A run may also be *nudged*: wherever eager torch would round, the double is multiplied by a random
factor near 1 (operation_errors.py). How far that moves the outputs gives their error bounds
(spread.py).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.oracle.measured import aten
from kernelstudy.oracle.measured.doubles import Doubles, holds_floats, wide_dtype
from kernelstudy.oracle.measured.operation_errors import Known, OperationErrors
from kernelstudy.oracle.measured.rounding import Nudge

tree_flatten, tree_leaves, tree_map, tree_unflatten = torch_private.pytree(
    "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"
)
_DispatchMode: Any = torch_private.dispatch_mode()


class Widening(_DispatchMode):  # type: ignore[misc]
    """The dispatch mode that runs each operation on the doubles, with errors if it has a `nudge`.

    `known` caches facts about each operation, such as its results' dtypes. All runs of one call
    share it, and the first run must have no `nudge`.
    """

    def __init__(
        self, known: dict[str, Known], nudge: Nudge | None, tf32: bool, spacing: float
    ) -> None:
        super().__init__()
        self._known, self.doubles = known, Doubles(watchful=nudge is None)
        self._errors = nudge and OperationErrors(nudge, self.doubles, tf32, spacing)
        # Whether any `exp` so far had an input that needs a gradient.
        self.differentiates_exp = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # then composite operations arrive undecomposed
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.is_view or torch.Tag.inplace_view in func.tags or name in aten.OF_DTYPES:
            return func(*args, **kwargs)
        if name in aten.LOOKUPS and not func._schema.is_mutable and self.doubles.is_exact(args[0]):
            return func(*args, **kwargs)
        self.differentiates_exp |= name == "exp" and args[0].requires_grad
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

        known, errors = self._known_of(func, given, written, run), self._errors
        if errors:
            roundings = errors.nudge_terms(func, name, given, wide, known)
        else:
            known.learn(name, wide, run)
        with _default_float64():
            leaves, layout = tree_flatten(aten.WRITTEN_OUT.get(name, run)(wide))

        if errors and name not in aten.EXACT:  # nudging in place must not touch an operand
            leaves = _apart_from(leaves, [x for n, x in wide.items() if n not in written])
        if errors and name == "_log_softmax" and leaves[0].numel():
            errors.nudge_logsumexp(wide["self"], given["dim"], leaves[0], known)
        if errors and name in aten.SOFTMAXES and given["self"].requires_grad and leaves[0].numel():
            errors.nudge_probabilities(wide["self"], given["dim"], leaves[0])
        if errors and name == "_softmax_backward_data" and leaves[0].numel():
            errors.nudge_row_sums(wide["output"], wide["grad_output"], given["dim"], leaves[0])
        if errors and name in aten.GATE_GRADIENTS:
            errors.nudge_gate_slope(name, wide, leaves[0], known)
        needed = (*written, "self") if name in aten.GATED_THROUGH_ONE else written
        wide = {n: x for n, x in wide.items() if n in needed}  # frees the other operands
        if errors and aten.takes_a_mean(name, given):
            errors.nudge_mean(name, given, leaves, known)
        sources = [leaf.dtype for leaf in tree_leaves(given) if holds_floats(leaf)]

        def rounded(values: Any, dtype: Any) -> Any:
            if not errors:
                return values
            return errors.nudge_result(values, dtype, name, roundings, sources, wide.get("self"))

        changed = {}
        for argument in written:
            for tensor, values in zip(
                tree_leaves(given[argument]), tree_leaves(wide[argument]), strict=True
            ):
                self.doubles.keep(tensor, rounded(values, tensor.dtype))
                changed[id(values)] = tensor
        results = [
            changed[id(leaf)]
            if id(leaf) in changed
            else self.doubles.narrowed(rounded(leaf, dtype), dtype)
            for leaf, dtype in zip(leaves, known.dtypes, strict=True)
        ]
        return tree_unflatten(results, layout)

    def _known_of(
        self,
        func: Any,
        given: dict[str, Any],
        written: list[str],
        run: Callable[[dict[str, Any]], Any],
    ) -> Known:
        """The dtypes and sizes of this operation's results, cached from one run in eager torch."""
        key = repr((func, tree_map(_kind, given)))
        if key not in self._known:
            with onednn(enabled=True):  # without oneDNN, a CPU's 16-bit matmuls take minutes
                eager = run(given | {name: tree_map(torch.clone, given[name]) for name in written})
            floats = [leaf if holds_floats(leaf) else None for leaf in tree_leaves(eager)]
            self._known[key] = Known(
                [None if leaf is None else leaf.dtype for leaf in floats],
                [0 if leaf is None else leaf.numel() for leaf in floats],
            )
        return self._known[key]

    def _operand(self, value: Any) -> Any:
        return wide_dtype(value) if isinstance(value, torch.dtype) else self.doubles.wide(value)


def _apart_from(results: list[Any], operands: list[Any]) -> list[Any]:
    """Copy any result that shares an operand's memory. A few operations alias without saying so."""
    read = {leaf.untyped_storage() for leaf in tree_leaves(operands) if holds_floats(leaf)}
    return [x.clone() if holds_floats(x) and x.untyped_storage() in read else x for x in results]


def _kind(value: Any) -> Any:
    """The part of an argument that can decide the dtypes and sizes of an operation's results."""
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape)
    return float if isinstance(value, float) else value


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
