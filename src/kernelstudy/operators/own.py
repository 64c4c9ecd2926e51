"""A user's own operator: its signature, which a run stores, and its code, which no audit runs."""

import hashlib
import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.method.seeded import values
from kernelstudy.model.dtypes import EPS, Array
from kernelstudy.operators.definition import (
    UNDERFLOW,
    HardClass,
    Operand,
    Operator,
    Rows,
    Shape,
    growth,
)

_NUDGES = 2


@dataclass(frozen=True)
class Signature:
    """All that is known of the operator in one case, without running its file."""

    source: str
    inputs: tuple[tuple[str, Shape], ...]
    outputs: tuple[Shape, ...]
    elements_moved: int
    hard: tuple[str, ...] = ()


def _not_loaded(*arguments: Any) -> NoReturn:
    raise RuntimeError("the operator's file is not loaded")


def declared(name: str, signature: Signature) -> Operator:
    """Its whole output is one row, since nothing says which inputs a part of it depends on."""
    outputs = signature.outputs
    joined = outputs[0] if len(outputs) == 1 and outputs[0] else (sum(map(math.prod, outputs)),)
    return Operator(
        name=name,
        operands=tuple(Operand(n, partial(_constant, shape)) for n, shape in signature.inputs),
        reference=_not_loaded,
        hard=tuple(HardClass(hard, 1, _not_loaded) for hard in signature.hard),
        torch_form=_not_loaded,
        mlx_form=_not_loaded,
        ulps=2,
        output_shape=partial(_constant, joined),
        outputs=outputs,
        moved=signature.elements_moved,
    )


def _constant(value: Shape, shape: Shape) -> Shape:
    return value


def loaded(name: str, signature: Signature, module: ModuleType, cache: Path) -> Operator:
    """`cache` keeps each reference, so that it is computed once for a case and not once a round."""
    shapes, file = [shape for _, shape in signature.inputs], Path(signature.source).name

    def shaped(rows: Rows) -> list[Array]:
        return [array.reshape(s).copy() for array, s in zip(rows.inputs, shapes, strict=True)]

    def reference(rows: Rows) -> tuple[Array, Array]:
        digest = hashlib.sha256(repr(signature).encode())
        for array in rows.inputs:
            digest.update(array.data)
        kept = cache / f"reference-{digest.hexdigest()}.npy"
        if not kept.exists():
            np.save(
                partial_file := kept.with_suffix(".partial.npy"), _exact(module, shaped(rows), file)
            )
            partial_file.replace(kept)
        exact, scale = np.load(kept)
        return exact, scale

    def edit(hard: str, rows: Rows, row: int, pattern: int) -> None:
        changed = as_arrays(call(file, module.HARD[hard], *shaped(rows)))
        if [array.shape for array in changed] != shapes:
            raise InputError(f"{file}: HARD['{hard}'] must return every input, in its own shape.")
        for target, array in zip(rows.inputs, changed, strict=True):
            target[row] = array.reshape(-1)

    def form(function_name: str, library: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
        if not hasattr(module, function_name):
            raise NotImplementedError(f"{file} defines no {function_name}")
        function: Callable[..., Any] = getattr(module, function_name)
        return function

    def domain(inputs: Sequence[Array]) -> list[Array]:
        moved = as_arrays(call(file, module.domain, *inputs))
        if [array.shape for array in moved] != shapes:
            raise InputError(f"{file}: domain must return every input, in its own shape.")
        return moved

    return replace(
        declared(name, signature),
        reference=reference,
        hard=tuple(HardClass(hard, 1, partial(edit, hard)) for hard in signature.hard),
        torch_form=partial(form, "torch_form"),
        mlx_form=partial(form, "mlx_form"),
        domain=domain if hasattr(module, "domain") else None,
    )


def call(file: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """A mistake in an operator's file is bad input, and no variant's fault."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).name == Path(file).name]
        place = f"{file}:{lines[-1]}" if lines else file
        raise InputError(f"{place}: {type(error).__name__}: {error}. Mend the operator.") from None


def as_arrays(result: Any) -> list[Array]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(part, np.float64) for part in parts]


def _exact(module: ModuleType, inputs: list[Array], file: str) -> Array:
    """The outputs end to end, above their scales."""

    def evaluate(function: Callable[..., Any], given: Sequence[Array]) -> list[Array]:
        return as_arrays(call(file, function, *(array.copy() for array in given)))

    exact = evaluate(module.reference, inputs)
    if not all(np.isfinite(part).all() for part in exact):
        raise InputError(
            f"{file}: reference gives NaN or infinity. Inputs are normal values: define "
            "domain(...) to move them where the operator is finite."
        )
    if hasattr(module, "scale"):
        scales = evaluate(module.scale, inputs)
        try:
            scales = [np.broadcast_to(s, e.shape) for s, e in zip(scales, exact, strict=True)]
        except ValueError:
            raise InputError(f"{file}: scale must give an array for each output.") from None
        if not all((np.isfinite(part) & (part >= 0)).all() for part in scales):
            raise InputError(f"{file}: scale must be finite, and not negative.")
    else:
        nudged = [evaluate(module.reference, _nudged(inputs, turn)) for turn in range(_NUDGES)]
        sums = growth(max(size for array in inputs for size in array.shape))
        scales = [
            _default_scale(e, others) * sums for e, *others in zip(exact, *nudged, strict=True)
        ]
    return np.stack([np.concatenate([p.reshape(-1) for p in ps]) for ps in (exact, scales)])


def _nudged(inputs: Sequence[Array], turn: int) -> list[Array]:
    """Every value moved by about one float32 rounding."""
    noise = (values("float32", range(x.size), "nudge", turn, i) for i, x in enumerate(inputs))
    return [x + x * EPS * z.reshape(x.shape) for x, z in zip(inputs, noise, strict=True)]


def _default_scale(exact: Array, nudged: Sequence[Array]) -> Array:
    """An element's own size, and the typical size of the terms that may have cancelled in it."""
    moves = np.nan_to_num(np.stack(nudged) - exact) / EPS
    typical = max(np.median(np.abs(exact)), np.median(np.abs(moves).max(axis=0)))
    scale: Array = np.abs(exact) + typical + UNDERFLOW
    return scale
