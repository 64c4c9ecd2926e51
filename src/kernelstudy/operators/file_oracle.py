"""The exact results of a user's operator, and their bounds: measured, or as its file states."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import array_hash
from kernelstudy.model.dtypes import Array, is_float, narrowed
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.operators.definition import Bounded, Rows
from kernelstudy.operators.measured import of_numpy
from kernelstudy.operators.measured.call import Call
from kernelstudy.operators.measured.rounding import overflows
from kernelstudy.operators.measured.spread import Measured
from kernelstudy.operators.shipped.bounds import bounded
from kernelstudy.operators.user_file import UserFile, blamed

_ULPS, _EPSILONS = 2, 4  # of a bound from `scale`
_NO_FLOAT64 = "torch_form must run on a CPU, and in float64. Fix it, or define reference(...) too."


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
    # The last measurement, by its inputs: a hard class is tried before it is checked.
    _last: dict[tuple[Problem, str], list[Measured]] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        """Of the function that says what is right."""
        return "reference" if self.file.get("reference") else "torch_form"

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

    def evaluate(self, call: Call) -> list[Array]:
        """A reference's results in float64, or else torch's in their own types."""
        function = self.file.get(self.name)
        with blamed(self.file.path, function):
            if self.name == "reference":
                return of_numpy.evaluate(function, call)
            from kernelstudy.operators.measured import of_torch

            return of_torch.evaluate(function, call)

    def reference(self, rows: Rows) -> list[Bounded]:
        problem = rows.problem
        call = call_of(problem, rows.inputs)
        floats = all(is_float(result.dtype) for result in problem.results)
        stated = self.tolerance or self.file.get("scale")
        if stated and self.name == "reference" and floats:  # nothing needs measuring
            exact = self._checked(problem, self.evaluate(call))
            found = [
                Measured(part, np.zeros(part.shape), result.dtype)
                for part, result in zip(exact, problem.results, strict=True)
            ]
        else:
            found = self.measure(problem, call)
        for output, result in zip(found, problem.results, strict=True):
            if overflows(output.exact, result.dtype):
                raise self.file.error(
                    self.name,
                    f"{result.name} has values that {result.dtype} cannot hold, so every kernel "
                    "would fail. Make the inputs smaller, or change its dtype in outputs(...).",
                )
        return list(zip((output.exact for output in found), self.bounds(call, found), strict=True))

    def measure(self, problem: Problem, call: Call) -> list[Measured]:
        arrays = (x for x in call.arguments if isinstance(x, np.ndarray))
        key = problem, array_hash(*arrays)
        if key not in self._last:
            self._last.clear()
            self._last[key] = self._measure(problem, call)
        return self._last[key]

    def bounds(self, call: Call, found: Sequence[Measured]) -> list[Array]:
        """What the file states replaces what was measured, for the floats."""
        if self.tolerance:
            rtol, atol = self.tolerance
            stated = [
                atol + rtol * np.abs(np.nan_to_num(o.exact, posinf=0, neginf=0)) for o in found
            ]
        elif self.file.get("scale"):
            stated = self._from_scale(call, found)
        else:
            stated = [output.bound for output in found]
        return [b if is_float(o.dtype) else o.bound for b, o in zip(stated, found, strict=True)]

    def _measure(self, problem: Problem, call: Call) -> list[Measured]:
        dtypes = [result.dtype for result in problem.results]
        if self.name == "torch_form":
            self._checked(problem, self.evaluate(call))
            return self._of_torch(call, dtypes)
        exact = self._checked(problem, self.evaluate(call))
        if found := self._beside_the_reference(call, dtypes, exact):
            return found
        with blamed(self.file.path):
            return of_numpy.measure(self.file.get("reference"), call, dtypes, exact)

    def _of_torch(self, call: Call, dtypes: Sequence[str]) -> list[Measured]:
        function = self.file.get("torch_form")
        with blamed(self.file.path, function, _NO_FLOAT64):
            from kernelstudy.operators.measured import of_torch

            return of_torch.measure(function, call, dtypes)

    def _beside_the_reference(
        self, call: Call, dtypes: Sequence[str], exact: Sequence[Array]
    ) -> list[Measured]:
        """The steps of a torch form show more than a reference's arguments do, if they agree."""
        try:
            found = self._of_torch(call, dtypes) if self.file.get("torch_form") else []
        except InputError:  # torch is missing, or the form needs a GPU
            return []
        if not found or not all(map(_agrees, found, exact)):
            return []
        return [replace(output, exact=part) for output, part in zip(found, exact, strict=True)]

    def _checked(self, problem: Problem, results: list[Array]) -> list[Array]:
        if [part.size for part in results] != [result.size for result in problem.results]:
            given = [part.shape for part in results]
            wanted = [result.shape for result in problem.results]
            raise self.file.error(
                self.name,
                f"{self.name} gives the shapes {given}, and not {wanted}. They must not depend on "
                "the inputs' values, and must be those of outputs(...).",
            )
        return results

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
