"""`Tensor`, as an operator declares one, and the operand that it becomes in a problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from kernelstudy.base.errors import suggest
from kernelstudy.model.dtypes import TENSOR_DTYPES, ends_within, is_float
from kernelstudy.model.problem import Operand, Scalar, Shape, Source


@dataclass(frozen=True)
class Tensor:
    """An input or an output of an operator. Invalid fields raise ValueError."""

    shape: int | Sequence[int]
    dtype: str | None = None  # by default, the case's
    _: KW_ONLY
    low: float | None = None
    high: float | None = None  # exclusive
    values: Callable[[np.random.Generator], Any] | None = None
    mutated: bool = False
    grad: bool = False

    def __post_init__(self) -> None:
        shape_of(self.shape, least=0)
        if self.dtype is not None and self.dtype not in TENSOR_DTYPES:
            remedy = suggest(str(self.dtype).rpartition(".")[2], TENSOR_DTYPES)
            raise ValueError(f"{self.dtype!r} is not the name of a dtype. {remedy}".rstrip("."))
        if (self.low is None) != (self.high is None) or not (self.low or 0) < self._top:
            raise ValueError("give both low and high, with low below high")
        if self.values and self.low is not None:
            raise ValueError("give either values, or low and high")
        if self.grad and str(self.dtype).startswith("float8"):
            raise ValueError(f"{self.dtype} has no gradient; remove grad=True")
        if self.dtype and not is_float(self.dtype):
            self._check_integers(self.dtype)

    @property
    def _top(self) -> float:
        return 1 if self.high is None else self.high

    def _check_integers(self, dtype: str) -> None:
        if self.grad:
            raise ValueError(f"{dtype} has no gradient; remove grad=True")
        if self.low is None:
            return
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if self.low % 1 or self._top % 1 or self.low < least or self._top > most + 1:
            raise ValueError(f"low and high must be whole numbers from {least} to {most + 1}")


def shape_of(declared: Any, least: int) -> Shape:
    sizes = declared if isinstance(declared, tuple | list) else [declared]
    if not all(isinstance(size, int | np.integer) and size >= least for size in sizes):
        raise ValueError(f"{declared!r} is not a shape. Use positive whole numbers")
    return tuple(map(int, sizes))


def tensor_of(declared: Any) -> Tensor:
    """Turn a bare shape into a `Tensor` of the case's dtype. A bare shape may not contain 0."""
    return declared if isinstance(declared, Tensor) else Tensor(shape_of(declared, least=1))


def input_operands(
    declared: Mapping[str, Any], dtype: str
) -> tuple[list[Operand], tuple[Scalar, ...]]:
    """Split declared inputs into tensors and scalars. A plain number is a scalar."""
    operands, scalars = [], []
    for place, (name, value) in enumerate(declared.items()):
        if isinstance(value, int | float | np.number | np.bool_):
            if not np.isfinite(number := np.asarray(value).item()):
                raise ValueError(f"the scalar {name} is {number}. Use a finite number")
            scalars.append(Scalar(name, number, place))
        elif value is None or isinstance(value, str):
            raise ValueError(
                f"{name} is {value!r}, but an input is a tensor or a number. Remove it, and make "
                "that value the default of the functions' argument"
            )
        else:
            tensor = tensor_of(value)
            role: Literal["input", "mutated"] = "mutated" if tensor.mutated else "input"
            shape, source = shape_of(tensor.shape, 0), _source(name, tensor, dtype)
            operands.append(Operand(name, shape, tensor.dtype or dtype, role, source))
    if not operands:
        raise ValueError("every input is a scalar. Write the shape of a vector as (N,)")
    return operands, tuple(scalars)


def output_operands(declared: Mapping[str, Any] | Sequence[Any], dtype: str) -> list[Operand]:
    if not isinstance(declared, Mapping):
        names = [f"output{index}" for index in range(len(declared))]
        declared = dict(zip(["output"] if len(declared) == 1 else names, declared, strict=True))
    tensors = {name: tensor_of(value) for name, value in declared.items()}
    return [
        Operand(name, shape_of(tensor.shape, 0), tensor.dtype or dtype, "output")
        for name, tensor in tensors.items()
    ]


def _source(name: str, tensor: Tensor, dtype: str) -> Source:
    if tensor.values:
        return Source("operator")
    if tensor.low is not None and tensor.high is not None:
        low, high = np.asarray(tensor.low).item(), np.asarray(tensor.high).item()
        if is_float(dtype := tensor.dtype or dtype):
            least, most = ends_within(dtype, low, high)
            if least > most:
                raise ValueError(f"{name}: no {dtype} is from {low} up to {high}. Widen the range")
        return Source("uniform", low, high)
    if tensor.dtype == "bool":
        return Source("uniform", 0, 2)
    if tensor.dtype and not is_float(tensor.dtype):
        raise ValueError(f"the integers of {name} have no range. Give low and high, or values")
    return Source()
