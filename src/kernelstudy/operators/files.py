"""Make an operator of a user's file. docs/own-operator.md says what the file may define."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.modules import load_module
from kernelstudy.model.dtypes import Array, is_float, numpy_dtype, widened
from kernelstudy.model.problem import Operand, Problem, arguments
from kernelstudy.model.records import TIMED
from kernelstudy.operators.default_bound import default_scales
from kernelstudy.operators.definition import Bounded, Form, HardClass, Operator, Rows
from kernelstudy.operators.inputs import Inputs
from kernelstudy.operators.shipped.bounds import bounded
from kernelstudy.operators.tensors import Tensor

# Beyond this the reference is too slow to run only for its outputs' shapes.
_PROBED_ELEMENTS = 1 << 26
_ULPS, _EPSILONS = 2, 4


def is_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 30


def read_operator(path: Path, root: Path | None = None) -> Operator:
    """Runs the file. Raises ValueError, with the remedy, where it defines no operator."""
    file = _File(path, _call(path, load_module, path, root))
    module = file.module
    for function in ("inputs", "reference"):
        if not callable(getattr(module, function, None)):
            raise ValueError(f"{path.name} defines no {function}(...). An operator needs it")
    hard = getattr(module, "HARD", {})
    if not isinstance(hard, dict) or not all(is_name(name) and name != TIMED for name in hard):
        raise ValueError(f"HARD in {path.name} must map identifiers, but not 'timed', to functions")
    forms = {library: getattr(module, f"{library}_form", None) for library in ("torch", "mlx")}
    return Operator(
        name=path.stem,
        inputs=wraps(module.inputs)(partial(file.inputs)),
        reference=file.reference,
        outputs=file.outputs,
        hard=tuple(HardClass(name, 1, partial(file.edit, name)) for name in hard),
        forms={library: _form(function) for library, function in forms.items() if function},
        refine=file.refine,
        generate=file.generate,
        file=str(path),
    )


def _form(function: Callable[..., Any]) -> Form:
    return lambda library, shape, dtype: function


def _call(path: Path, function: Callable[..., Any], *given: Any) -> Any:
    """A mistake in an operator's file is bad input, and no variant's fault."""
    try:
        with np.errstate(all="ignore"):
            return function(*given)
    except MemoryError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).name == path.name]
        place = f"{path.name}:{lines[-1]}" if lines else path.name
        raise InputError(f"{place}: {type(error).__name__}: {error}. Fix the operator.") from None


def _arrays(result: Any) -> list[Array]:
    parts = result if isinstance(result, tuple | list) else [] if result is None else [result]
    return [widened(np.asarray(part)) for part in parts]


@dataclass(frozen=True)
class _File:
    path: Path
    module: ModuleType

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path.name}: {problem}")

    def inputs(self, *dims: int) -> Mapping[str, Any]:
        given = _call(self.path, self.module.inputs, *dims)
        if not isinstance(given, dict) or not given or not all(map(is_name, given)):
            raise self.error("inputs must return a dict, such as {'x': (M, N)}.")
        return given

    def outputs(self, problem: Problem) -> Mapping[str, Any] | Sequence[Any]:
        if hasattr(self.module, "outputs"):
            given = _call(self.path, self.module.outputs, *problem.dims)
            if not isinstance(given, list | dict) or not (given or problem.mutated):
                raise self.error("outputs must return a list of shapes, such as [(M, N)].")
            return given
        if sum(operand.size for operand in problem.inputs) > _PROBED_ELEMENTS:
            raise self.error("at this size, define outputs(...) too: a list of shapes.")
        problem = self.refine(problem)
        operator = Operator("", self.inputs, self.reference, generate=self.generate)
        inputs = map(widened, Inputs(problem, operator=operator).arrays("shapes"))
        parts = self._results(problem, self.module.reference, list(inputs))
        if not parts:
            raise self.error("reference returns nothing, and no input is mutated.")
        return [Tensor(part.shape) for part in parts[: len(parts) - len(problem.mutated)]]

    def refine(self, problem: Problem) -> Problem:
        if hasattr(self.module, "domain"):
            problem = replace(problem, inputs=tuple(map(_from_operator, problem.inputs)))
        if hasattr(self.module, "bytes_moved"):
            itemsize = numpy_dtype(problem.dtype).itemsize
            moved_bytes = _call(self.path, self.module.bytes_moved, itemsize, *problem.dims)
            problem = replace(problem, moved_bytes=int(moved_bytes))
        return problem

    def generate(self, problem: Problem, seeded: Sequence[Array], seed: int) -> list[Array]:
        declared, inputs = self.inputs(*problem.dims), list(seeded)
        for index, operand in enumerate(problem.inputs):
            if values := getattr(declared[operand.name], "values", None):
                made = _call(self.path, values, np.random.default_rng([seed, index]))
                inputs[index] = widened(np.asarray(made))
                if inputs[index].shape != operand.shape:
                    raise self.error(f"the values of {operand.name} must have its own shape.")
        if hasattr(self.module, "domain"):
            return self._changed(problem, "domain", self.module.domain, inputs)
        return inputs

    def edit(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        function = self.module.HARD[name]
        changed = self._changed(rows.problem, f"HARD['{name}']", function, _shaped(rows))
        for target, array in zip(rows.inputs, changed, strict=True):
            target[...] = array.reshape(target.shape)

    def reference(self, rows: Rows) -> list[Bounded]:
        problem, inputs = rows.problem, _shaped(rows)
        evaluate = partial(self._results, problem, self.module.reference)
        exact = evaluate(inputs)
        if [part.size for part in exact] != [result.size for result in problem.results]:
            raise self.error("reference does not give the shapes that outputs(...) does.")
        if not all(np.isfinite(part).all() for part in exact):
            raise self.error(
                "reference gives NaN or infinity. Inputs are normal values: define "
                "domain(...) to move them where the operator is finite."
            )
        if hasattr(self.module, "scale"):
            scales = self._scales(problem, inputs, exact)
        else:
            scales = default_scales(evaluate, inputs, exact)
        return [
            bounded(part.astype(np.float64), scale, result.dtype, _ULPS, _EPSILONS)
            if is_float(result.dtype)
            else (part, np.zeros(part.shape))
            for part, scale, result in zip(exact, scales, problem.results, strict=True)
        ]

    def _results(
        self, problem: Problem, function: Callable[..., Any], inputs: Sequence[Array]
    ) -> list[Array]:
        """What the function returns, then the final state of each mutated input."""
        copies = [array.copy() for array in inputs]
        returned = _call(self.path, function, *arguments(copies, problem.scalars))
        return [*_arrays(returned), *(copies[index] for index in problem.mutated)]

    def _scales(self, problem: Problem, inputs: list[Array], exact: list[Array]) -> list[Array]:
        given = self._results(problem, self.module.scale, inputs)
        given = given[: len(given) - len(problem.mutated)]
        try:
            scales = [np.broadcast_to(s, e.shape) for s, e in zip(given, exact, strict=True)]
        except ValueError:
            raise self.error("scale must give an array for each output.") from None
        if not all((np.isfinite(part) & (part >= 0)).all() for part in scales):
            raise self.error("scale must be finite, and not negative.")
        return scales

    def _changed(
        self, problem: Problem, what: str, function: Callable[..., Any], inputs: Sequence[Array]
    ) -> list[Array]:
        """A function from inputs to inputs takes the scalars too, and may leave them out."""
        given = arguments((array.copy() for array in inputs), problem.scalars)
        changed = _arrays(_call(self.path, function, *given))
        if len(changed) == len(given):
            places = {scalar.place for scalar in problem.scalars}
            changed = [array for place, array in enumerate(changed) if place not in places]
        if [array.shape for array in changed] != [array.shape for array in inputs]:
            raise self.error(f"{what} must return every input, in its own shape.")
        return changed


def _from_operator(operand: Operand) -> Operand:
    return replace(operand, source=replace(operand.source, kind="operator"))


def _shaped(rows: Rows) -> list[Array]:
    return [a.reshape(x.shape) for a, x in zip(rows.inputs, rows.problem.inputs, strict=True)]
