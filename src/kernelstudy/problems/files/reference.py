"""The exact results of a user's operator, and their bounds: measured, or as its file states."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import array_hash
from kernelstudy.model.dtypes import Array, is_float, narrowed, widened
from kernelstudy.model.problem import Operand, Problem, arguments
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import Bounded, Rows
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.shipped.bounds import bounded

_ULPS, _EPSILONS = 2, 4  # of a bound from `scale`
_ONE_AT_A_TIME = threading.Lock()  # on a CPU, where measuring takes much memory
_NO_FLOAT64 = "torch_form must run on a CPU, and in float64. Fix it, or define reference(...) too."
_FOREIGN_FLOAT64 = "The oracle runs this problem's reference on a CPU, and in float64."


def call_of(problem: Problem, inputs: Sequence[Array]) -> Call:
    """The inputs in their own shapes and types, among the scalars."""
    pairs = zip(inputs, problem.inputs, strict=True)
    stored = [narrowed(array, x.dtype).reshape(x.shape) for array, x in pairs]
    scalars = {scalar.place for scalar in problem.scalars}
    places = [place for place in range(len(stored) + len(scalars)) if place not in scalars]
    return Call(arguments(stored, problem.scalars), [places[index] for index in problem.mutated])


@dataclass(frozen=True)
class FileOracle:
    file: UserFile
    form_of: Callable[[Problem], Callable[..., Any]] | None = None  # in place of its torch_form
    # The last measurement, by its inputs: a hard class is tried before it is checked.
    _last: dict[tuple[Problem, str], list[Measured]] = field(default_factory=dict, init=False)

    def name(self, problem: Problem) -> str:
        """Of the function that says what is right."""
        in_numpy = self.file.get("reference") and problem.pass_ == "forward"
        return "reference" if in_numpy else "torch_form"

    @cached_property
    def tolerance(self) -> tuple[float, float] | None:
        """The file's rtol and atol."""
        given = self.file.get("TOLERANCE")
        if given is None:
            return None
        if not (
            isinstance(given, dict)
            and given.keys() <= {"rtol", "atol"}
            and all(isinstance(v, int | float) and 0 <= v < np.inf for v in given.values())
            and given
        ):
            example = "{'rtol': 1e-3, 'atol': 1e-5}"
            raise self.file.error("TOLERANCE", f"write TOLERANCE as {example}, with none below 0.")
        if self.file.get("scale"):
            raise self.file.error("TOLERANCE", "TOLERANCE and scale both set the bound. Keep one.")
        return float(given.get("rtol", 0)), float(given.get("atol", 0))

    def evaluate(self, problem: Problem, call: Call) -> list[Array]:
        """A reference's results in float64, or else torch's in their own types."""
        name = self.name(problem)
        with blamed(self.file.path, self.file.get(name)):
            if name == "reference":
                return of_numpy.evaluate(self.file.get(name), call)
            from kernelstudy.oracle.measured import of_torch

            return of_torch.evaluate(self._torch_function(problem), call, problem.oracle_device)

    def numpy_results(self, rows: Rows) -> list[Array]:
        """Empty for a torch form, which gets the same random numbers in every run."""
        problem = rows.problem.cut(len(rows.index))
        if self.name(problem) != "reference":
            return []
        return self.evaluate(problem, call_of(problem, rows.inputs))

    def accept(self, rows: Rows, got: Sequence[Array], exact: Sequence[Array]) -> bool:
        """Its arguments are in float64, and of the library that the oracle's function uses."""
        problem, function = rows.problem, self.file.get("accept")

        def shaped(arrays: Sequence[Array], operands: Sequence[Operand]) -> list[Any]:
            found = [widened(a).reshape(x.shape) for a, x in zip(arrays, operands, strict=True)]
            if self.name(problem) == "reference":
                return found
            import torch

            return list(map(torch.from_numpy, found))

        sides = (shaped(side, problem.results) for side in (got, exact))
        given = [side[0] if len(side) == 1 else tuple(side) for side in sides]
        given += arguments(shaped(rows.inputs, problem.inputs), problem.scalars)
        try:
            with blamed(self.file.path, function):
                return bool(function(*given))
        except InputError:
            # If it can judge the exact results, it was the variant's that it could not use.
            with blamed(self.file.path, function):
                bool(function(given[1], *given[1:]))
            return False

    def moves_to_a_gpu(self, problem: Problem) -> bool:
        return self.name(problem) == "torch_form" and not problem.accepts

    def on_the_cpu(self, rows: Rows) -> list[Array]:
        from kernelstudy.oracle.measured import of_torch

        problem = replace(rows.problem.cut(len(rows.index)), oracle_device="cpu")
        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            return of_torch.exact(self._torch_function(problem), call_of(problem, rows.inputs))

    def reference(self, rows: Rows) -> list[Bounded]:
        with _ONE_AT_A_TIME if rows.problem.oracle_device == "cpu" else nullcontext():
            return self._reference(rows.problem.cut(len(rows.index)), rows.inputs)

    def _reference(self, problem: Problem, inputs: Sequence[Array]) -> list[Bounded]:
        call = call_of(problem, inputs)
        floats = all(is_float(result.dtype) for result in problem.results)
        stated = problem.accepts or (floats and (self.tolerance or self.file.get("scale")))
        if stated and self.name(problem) == "reference":  # nothing needs measuring
            exact = self._checked(problem, call)
            found = [
                Measured(part, np.zeros(part.shape), result.dtype)
                for part, result in zip(exact, problem.results, strict=True)
            ]
        else:
            found = self.measure(problem, call)
        for output, result in zip(found, problem.results, strict=True):
            if overflows(output.exact, result.dtype):
                raise self.file.error(
                    self.name(problem),
                    f"{result.name} has values that {result.dtype} cannot hold, so every kernel "
                    "would fail. Make the inputs smaller, or change its dtype"
                    + ("." if self.form_of else " in outputs(...)."),
                )
        bounds = self.bounds(problem, call, found)
        return [(output.exact, bound) for output, bound in zip(found, bounds, strict=True)]

    def measure(self, problem: Problem, call: Call) -> list[Measured]:
        arrays = (x for x in call.arguments if isinstance(x, np.ndarray))
        key = problem, array_hash(*arrays)
        if not (found := self._last.get(key)):
            self._last.clear()
            found = self._last[key] = self._measure(problem, call)
        return found

    def bounds(self, problem: Problem, call: Call, found: Sequence[Measured]) -> list[Array]:
        """What the file states replaces what was measured, for the floats."""
        if problem.accepts:
            return [np.full(output.exact.shape, np.inf) for output in found]
        if self.tolerance:
            rtol, atol = self.tolerance
            stated = [
                atol + rtol * np.abs(np.nan_to_num(o.exact, posinf=0, neginf=0)) for o in found
            ]
        elif self.file.get("scale") and problem.pass_ == "forward":
            stated = self._from_scale(call, found)
        else:
            stated = [output.bound for output in found]
        return [b if is_float(o.dtype) else o.bound for b, o in zip(stated, found, strict=True)]

    def _measure(self, problem: Problem, call: Call) -> list[Measured]:
        if problem.oracle_device != "cpu":
            found = self._of_torch(problem, call)
            self._require_sizes(problem, [output.exact for output in found])
            return found
        dtypes = [result.dtype for result in problem.results]
        exact = self._checked(problem, call)
        if self.name(problem) == "torch_form":
            return self._of_torch(problem, call)
        if found := self._beside_the_reference(problem, call, exact):
            return found
        with blamed(self.file.path):
            return of_numpy.measure(self.file.get("reference"), call, dtypes, exact)

    def _torch_function(self, problem: Problem) -> Callable[..., Any]:
        from kernelstudy.oracle.measured import of_torch

        form = self.form_of(problem) if self.form_of else self.file.get("torch_form")
        return form if problem.pass_ == "forward" else of_torch.differentiated(form, problem)

    def _of_torch(self, problem: Problem, call: Call) -> list[Measured]:
        dtypes = [result.dtype for result in problem.results]
        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            from kernelstudy.oracle.measured import of_torch

            function, tf32 = self._torch_function(problem), problem.device == "cuda"
            return of_torch.measure(function, call, dtypes, problem.oracle_device, tf32)

    @property
    def _remedy(self) -> str:
        return _FOREIGN_FLOAT64 if self.form_of else _NO_FLOAT64

    def _beside_the_reference(
        self, problem: Problem, call: Call, exact: Sequence[Array]
    ) -> list[Measured]:
        """The steps of a torch form show more than a reference's arguments do, if they agree."""
        try:
            found = self._of_torch(problem, call) if self.file.get("torch_form") else []
        except InputError:  # torch is missing, or the form needs a GPU
            return []
        if not found or not all(map(_agrees, found, exact)):
            return []
        return [replace(output, exact=part) for output, part in zip(found, exact, strict=True)]

    def _checked(self, problem: Problem, call: Call) -> list[Array]:
        self._require_sizes(problem, results := self.evaluate(problem, call))
        return results

    def _require_sizes(self, problem: Problem, results: Sequence[Array]) -> None:
        name = self.name(problem)
        if [part.size for part in results] != [result.size for result in problem.results]:
            given = [part.shape for part in results]
            wanted = [result.shape for result in problem.results]
            raise self.file.error(
                name,
                f"{name} gives the shapes {given}, and not {wanted}. They must not depend on "
                "the inputs' values, and must be those of outputs(...).",
            )

    def _from_scale(self, call: Call, found: Sequence[Measured]) -> list[Array]:
        with blamed(self.file.path, self.file.get("scale")):
            given = of_numpy.evaluate(self.file.get("scale"), Call(call.arguments))
        try:
            scales = [np.broadcast_to(s, o.exact.shape) for s, o in zip(given, found, strict=True)]
        except ValueError:
            raise self.file.error("scale", "scale must give an array for each result.") from None
        bounds = []
        for scale, output in zip(scales, found, strict=True):
            finite = np.isfinite(output.exact)
            if not (np.isfinite(scale) & (scale >= 0))[finite].all():
                raise self.file.error("scale", "scale must be finite, and not negative.")
            exact, scale = (np.where(finite, part, 0.0) for part in (output.exact, scale))
            dtype = output.dtype if is_float(output.dtype) else "float32"
            bounds.append(bounded(exact, scale, dtype, _ULPS, _EPSILONS)[1].reshape(exact.shape))
        return bounds


def _agrees(output: Measured, exact: Array) -> bool:
    if output.exact.shape != exact.shape:
        return False
    return bool(np.isclose(output.exact, exact, 0, output.bound, equal_nan=True).all())
