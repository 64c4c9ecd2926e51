"""The exact results of a user's operator, and their error bounds.

The operator's file may state the bounds. Otherwise they are *measured*: the function is run again
with simulated rounding errors (see oracle/measured/).
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import file_hash
from kernelstudy.method.checksum import checksum
from kernelstudy.method.ties import Selection, of_inputs
from kernelstudy.model.arrays import beside, device_of, finite_part, is_array, size_of
from kernelstudy.model.dtypes import Array, for_numpy_code, is_float, on_the_host, stored_as
from kernelstudy.model.problem import Operand, Problem, arguments
from kernelstudy.oracle.cache import cached
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import Bounded, Reference, Rows
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.shipped.bounds import bounded

_ULPS, _EPSILONS = 2, 4  # with the file's `scale`, the bound is 2 * ulp + 4 * 2^-23 * scale
_ONE_AT_A_TIME = threading.Lock()  # held while measuring on a CPU, which takes much memory
_NO_FLOAT64 = "torch_form must run on a CPU, and in float64. Fix it, or define reference(...) too."
_FOREIGN_FLOAT64 = "The oracle runs this problem's reference on a CPU, and in float64."


def call_of(problem: Problem, inputs: Sequence[Array]) -> Call:
    """The call's arguments: `inputs` in their own shapes and dtypes, with the scalars inserted."""
    pairs = zip(inputs, problem.inputs, strict=True)
    stored = [stored_as(array, x.dtype).reshape(x.shape) for array, x in pairs]
    scalars = {scalar.place for scalar in problem.scalars}
    places = [place for place in range(len(stored) + len(scalars)) if place not in scalars]
    mutated = [places[index] for index in problem.mutated]
    return Call(arguments(stored, problem.scalars), mutated)


@dataclass(frozen=True)
class FileOracle:
    file: UserFile
    # Replaces the file's torch_form. It takes (problem, device), and gives the function to run.
    form_of: Callable[[Problem, str], Callable[..., Any]] | None = None
    form_key: str = ""  # identifies the weights that `form_of` uses, in the cache's key
    # By device: whether the file's function runs on that device without an error.
    _runs_on: dict[str, bool] = field(default_factory=dict)
    # The last measured bounds, keyed by their inputs. An edge case needs them twice: to decide
    # whether it is fair, and then to check the variants. Copies of this oracle with other weights
    # share the dict, since the device may have room for only one measurement.
    _last: dict[tuple[Problem, str, str], list[Measured]] = field(default_factory=dict)
    # The problems in which `_in_one_order` found no `topk(sorted=False)`, and need not look again.
    _without_unsorted_picks: set[Problem] = field(default_factory=set)

    def name(self, problem: Problem) -> str:
        """The name of the file's function that gives the exact results."""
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
        """Run the file's `reference` in float64, or else its `torch_form` in the inputs' dtypes."""
        name = self.name(problem)
        with blamed(self.file.path, self.file.get(name)):
            if name == "reference":
                return of_numpy.evaluate(self.file.get(name), call)
            from kernelstudy.oracle.measured import of_torch

            return of_torch.evaluate(self._torch_function(problem, call), call, _device(call))

    def numpy_results(self, rows: Rows) -> list[Array]:
        """Call the NumPy `reference` once, to test it for randomness.

        A torch form gives [], since it always runs under a fixed seed.
        """
        problem = rows.problem.cut(len(rows.index))
        if self.name(problem) != "reference":
            return []
        return self.evaluate(problem, call_of(problem, rows.inputs))

    def accept(self, rows: Rows, got: Sequence[Array], exact: Sequence[Array]) -> bool:
        """Call the file's `accept` on float64 values: NumPy if it has a `reference`, else torch."""
        problem, function = rows.problem, self.file.get("accept")

        def shaped(arrays: Sequence[Array], operands: Sequence[Operand]) -> list[Any]:
            pairs = zip(arrays, operands, strict=True)
            found = [for_numpy_code(a).reshape(x.shape) for a, x in pairs]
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
            # If `accept` also raises on the exact results, the file is at fault. If not, the
            # variant's results caused the error, and count as wrong.
            with blamed(self.file.path, function):
                bool(function(given[1], *given[1:]))
            return False

    def as_reference(self) -> Reference:
        return Reference(
            self.bounded,
            takes_tensors=not self.file.get("reference") and not self.file.get("accept"),
            exact=self.exact_rows,
            evaluate=self.numpy_results,
            accept=self.accept,
            selections=self.selections,
            forget=self._last.clear,
        )

    def exact(self, problem: Problem, inputs: Sequence[Array]) -> list[Array]:
        """The exact results, without the cost of measuring a bound."""
        found = self._exact(problem, call_of(problem, inputs))
        self._require_sizes(problem, found)
        return found

    def exact_rows(self, rows: Rows) -> list[Array]:
        """The exact results of these inputs, whose shapes may differ from the problem's.

        Each `topk(sorted=False)` is run as a sorted one, so that every device gives the same order.
        """
        problem = rows.problem.cut(len(rows.index))
        pairs = zip(problem.inputs, rows.inputs, strict=True)
        problem = replace(problem, inputs=tuple(replace(x, shape=tuple(a.shape)) for x, a in pairs))
        call = call_of(problem, self.runnable(problem, rows.inputs))
        return self._exact(problem, replace(call, sorts_picks=True))

    def _in_one_order(self, problem: Problem, call: Call) -> Call:
        """The call, set to run each `topk(sorted=False)` as a sorted one where that is fair.

        It is fair if a kernel's results, in any order of the picks, can be sorted to match.
        """
        has_indices = not problem.accepts and any(x.may_hold_indices for x in problem.results)
        is_traced = has_indices and self.name(problem) == "torch_form"
        if not is_traced or problem in self._without_unsorted_picks:
            return call
        from kernelstudy.oracle.measured.unsorted_topk import orders

        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            found = orders(self._torch_function(problem, call), call, _device(call))
        if not found:
            self._without_unsorted_picks.add(problem)
            return call
        return replace(call, sorts_picks=all(order.can_be_undone for order in found))

    def _exact(self, problem: Problem, call: Call) -> list[Array]:
        if self.name(problem) == "reference":
            return self.evaluate(problem, call)
        from kernelstudy.oracle.measured import of_torch

        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            return of_torch.exact(self._torch_function(problem, call), call, _device(call))

    def bounded(self, rows: Rows) -> list[Bounded]:
        problem = rows.problem.cut(len(rows.index))
        inputs = self.runnable(problem, rows.inputs)
        with nullcontext() if device_of(inputs[0]) else _ONE_AT_A_TIME:
            return self._reference(problem, inputs, rows.unchecked)

    def selections(self, rows: Rows) -> Iterable[Selection]:
        problem = rows.problem.cut(len(rows.index))
        if self.name(problem) == "reference":
            return of_inputs(rows.inputs)
        from kernelstudy.oracle.measured.selections import selections

        call = self._in_one_order(problem, call_of(problem, self.runnable(problem, rows.inputs)))
        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            return selections(self._torch_function(problem, call), call, _device(call))

    def overwrites_by_index(self, problem: Problem, call: Call) -> bool:
        """Whether repeated indices leave the result undefined, as in torch's scatter.

        This is False for a NumPy reference, where the last write wins.
        """
        if self.name(problem) == "reference":
            return False
        from kernelstudy.oracle.measured.selections import overwrites_by_index

        with blamed(self.file.path, self.file.get("torch_form")):
            return overwrites_by_index(self._torch_function(problem, call), call, _device(call))

    def runnable(self, problem: Problem, inputs: Sequence[Array]) -> Sequence[Array]:
        """The inputs, moved to the host if the file's function fails on their device.

        The function fails on a GPU if, say, it indexes a global tensor that is on the CPU.
        """
        device = device_of(inputs[0])
        if device and device not in self._runs_on:
            self._runs_on[device] = False
            with suppress(InputError):
                self.evaluate(problem, call_of(problem, inputs))
                self._runs_on[device] = True
        return inputs if self._runs_on.get(device, True) else list(map(on_the_host, inputs))

    def _reference(
        self, problem: Problem, inputs: Sequence[Array], unchecked: Sequence[int]
    ) -> list[Bounded]:
        call = call_of(problem, inputs)
        floats = all(is_float(result.dtype) for result in problem.results)
        if problem.accepts or (floats and (self.tolerance or self._has_scale(problem))):
            exact = self.exact(problem, inputs)  # the file states the bounds, so none is measured
            found = [
                Measured(part, np.zeros(()), result.dtype)
                for part, result in zip(exact, problem.results, strict=True)
            ]
        else:
            found = self.measure(problem, call)
        for place, (output, result) in enumerate(zip(found, problem.results, strict=True)):
            if place not in unchecked and overflows(output.exact, result.dtype):
                raise self.file.error(
                    self.name(problem),
                    f"{result.name} has values that {result.dtype} cannot hold, so every kernel "
                    "would fail. Make the inputs smaller, or change its dtype"
                    + ("." if self.form_of else " in outputs(...)."),
                )
        bounds = self.bounds(problem, call, found)
        return [(output.exact, bound) for output, bound in zip(found, bounds, strict=True)]

    def measure(self, problem: Problem, call: Call) -> list[Measured]:
        key = problem, self.form_key, checksum(*filter(is_array, call.arguments))
        if not (found := self._last.get(key)):
            self._last.clear()
            plain = self._checked(problem, call)
            content, own_results = [*key, _device(call), self._file_hash], checksum(*plain)
            exact = plain if self.name(problem) == "reference" else []
            del plain  # it may be large
            call = self._in_one_order(problem, call)
            measure = partial(self._measure, problem, call, exact)
            exact_alone = partial(self._exact, problem, call)
            found = cached(content, own_results, _place(call), measure, exact_alone)
            self._last[key] = found
        return found

    @cached_property
    def _file_hash(self) -> str:
        return file_hash(self.file.path)

    def bounds(self, problem: Problem, call: Call, found: Sequence[Measured]) -> list[Array]:
        """Each result's bound: for floats, from the file's TOLERANCE or `scale` if it has one."""
        if problem.accepts:
            return [np.full(output.exact.shape, np.inf) for output in found]
        if self.tolerance:
            rtol, atol = self.tolerance
            stated = [atol + rtol * abs(finite_part(output.exact)) for output in found]
        elif self._has_scale(problem):
            stated = self._from_scale(call, found)
        else:
            stated = [output.bound for output in found]
        return [b if is_float(o.dtype) else o.bound for b, o in zip(stated, found, strict=True)]

    def _has_scale(self, problem: Problem) -> bool:
        return bool(self.file.get("scale")) and problem.pass_ == "forward"

    def _measure(self, problem: Problem, call: Call, exact: Sequence[Array]) -> list[Measured]:
        """Measure the bounds. `exact` holds the results of `reference`, or is empty without one."""
        if not exact:
            return self._of_torch(problem, call)
        dtypes = [result.dtype for result in problem.results]
        if found := self._beside_the_reference(problem, call, exact):
            return found
        with blamed(self.file.path):
            return of_numpy.measure(self.file.get("reference"), call, dtypes, exact)

    def _torch_function(self, problem: Problem, call: Call) -> Callable[..., Any]:
        from kernelstudy.oracle.measured import of_torch

        form = self.form_of(problem, _device(call)) if self.form_of else self.file.get("torch_form")
        return form if problem.pass_ == "forward" else of_torch.differentiated(form, problem)

    def _of_torch(self, problem: Problem, call: Call) -> list[Measured]:
        dtypes = [result.dtype for result in problem.results]
        with blamed(self.file.path, self.file.get("torch_form"), self._remedy):
            from kernelstudy.oracle.measured import of_torch

            function = self._torch_function(problem, call)
            tf32 = "cuda" in (problem.device, _device(call))
            return of_torch.measure(function, call, dtypes, _device(call), tf32)

    @property
    def _remedy(self) -> str:
        return _FOREIGN_FLOAT64 if self.form_of else _NO_FLOAT64

    def _beside_the_reference(
        self, problem: Problem, call: Call, exact: Sequence[Array]
    ) -> list[Measured]:
        """The bounds measured from `torch_form`, or [] unless it agrees with `reference`.

        These bounds are preferred, since a rounding error can be simulated at each step of a torch
        function, but only in the arguments of a NumPy function.
        """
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
        if list(map(size_of, results)) != [result.size for result in problem.results]:
            given = [tuple(part.shape) for part in results]
            wanted = [result.shape for result in problem.results]
            raise self.file.error(
                name,
                f"{name} gives the shapes {given}, and not {wanted}. They must not depend on "
                "the inputs' values, and must be those of outputs(...).",
            )

    def _from_scale(self, call: Call, found: Sequence[Measured]) -> list[Array]:
        with blamed(self.file.path, self.file.get("scale")):
            on_host = [on_the_host(x) if is_array(x) else x for x in call.arguments]
            given = of_numpy.evaluate(self.file.get("scale"), Call(on_host))
        try:
            scales = [np.broadcast_to(s, o.exact.shape) for s, o in zip(given, found, strict=True)]
        except ValueError:
            raise self.file.error("scale", "scale must give an array for each result.") from None
        bounds = []
        for scale, output in zip(scales, found, strict=True):
            finite = np.isfinite(exact := on_the_host(output.exact))
            if not (np.isfinite(scale) & (scale >= 0))[finite].all():
                raise self.file.error("scale", "scale must be finite, and not negative.")
            exact, scale = (np.where(finite, part, 0.0) for part in (exact, scale))
            dtype = output.dtype if is_float(output.dtype) else "float32"
            bound = bounded(exact, scale, dtype, _ULPS, _EPSILONS)[1].reshape(exact.shape)
            bounds.append(beside(output.exact, bound))
        return bounds


def _place(call: Call) -> str:
    return next(map(device_of, filter(is_array, call.arguments)))


def _device(call: Call) -> str:
    """The arguments' device, "cpu" or "cuda", without a GPU's number."""
    return _place(call).partition(":")[0] or "cpu"


def _agrees(output: Measured, exact: Array) -> bool:
    if output.exact.shape != exact.shape:
        return False
    return bool(np.isclose(output.exact, exact, 0, output.bound, equal_nan=True).all())
