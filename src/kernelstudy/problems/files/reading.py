"""Make an operator of a user's file. docs/own-operator.md says what the file may define."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numpy as np

from kernelstudy.base.modules import load_module
from kernelstudy.model.dtypes import (
    TENSOR_DTYPES,
    Array,
    for_numpy_code,
    is_float,
    numpy_dtype,
    widened,
)
from kernelstudy.model.problem import Operand, Problem, arguments
from kernelstudy.model.records import TIMED
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.memory import shortage
from kernelstudy.oracle.operator import Form, HardClass, Operator, Rows, Seeded
from kernelstudy.oracle.tensors import Tensor, input_operands, output_operands, shape_of
from kernelstudy.problems.behaviour import PROBED_ROWS
from kernelstudy.problems.default_hard import DefaultHard
from kernelstudy.problems.files.independent_rows import KEY as ROWS_KEY
from kernelstudy.problems.files.independent_rows import require_independence, with_rows
from kernelstudy.problems.files.reference import FileOracle, call_of
from kernelstudy.problems.files.user_file import UserFile, blamed

# An input declared as mutated is an error if the reference leaves it unchanged on this many draws
# of the inputs. One draw is too few, since a random flag may skip the update.
_PROBES = 16


def is_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 30


def read_operator(path: Path, root: Path | None = None) -> Operator:
    """Run the file. Raise ValueError, with the remedy, if it defines no operator."""
    with blamed(path):
        file = UserFile(path, load_module(path, root))
    if not callable(file.get("inputs")):
        raise ValueError(
            f"{path.name} defines no inputs(...), as an operator does, and no get_inputs(), as a "
            "KernelBench problem does. Add one, or name the problem's file in its place"
        )
    if not (callable(file.get("reference")) or callable(file.get("torch_form"))):
        raise ValueError(
            f"{path.name} defines no reference(...) and no torch_form(...). An operator needs one"
        )
    oracle = FileOracle(file)
    declared = _Declared(file, oracle)
    forms = {library: file.get(f"{library}_form") for library in ("torch", "mlx")}
    return Operator(
        name=path.stem,
        inputs=wraps(file.get("inputs"))(partial(declared.inputs)),
        reference=oracle.as_reference(),
        outputs=declared.outputs,
        hard=declared.hard(),
        forms={library: _form(function) for library, function in forms.items() if function},
        refine=declared.refine,
        generate=declared.generate,
        file=str(path),
        how_to_shrink="Use a smaller shape"
        + ("" if file.get(ROWS_KEY) else f", or list {ROWS_KEY} in the operator's file"),
    )


def _form(function: Callable[..., Any]) -> Form:
    return lambda library, shape, dtype: function


@dataclass(frozen=True)
class _Declared:
    """Reads and validates the tensors, values and edge cases that the user's file declares."""

    file: UserFile
    oracle: FileOracle

    def inputs(self, *dims: int) -> Mapping[str, Any]:
        given = self.file.call(self.file.get("inputs"), *dims)
        if not isinstance(given, dict) or not given or not all(map(is_name, given)):
            raise self.file.error("inputs", "inputs must return a dict, such as {'x': (M, N)}.")
        self._validate("inputs", input_operands, given)
        return given

    def outputs(self, problem: Problem) -> Mapping[str, Any] | Sequence[Any]:
        if self.file.get("outputs"):
            given = self.file.call(self.file.get("outputs"), *problem.dims)
            if not isinstance(given, list | dict) or not (given or problem.mutated):
                message = "outputs must return a list of shapes, such as [(M, N)]."
                raise self.file.error("outputs", message)
            self._validate("outputs", output_operands, given)
            return given
        name, whole = self.oracle.name(problem), self._described(problem)
        few = whole.cut(min(whole.rows, PROBED_ROWS))
        if lack := shortage(replace(few, device="cpu"), False, "", variants=0):
            raise self.file.error(name, f"{lack}. Use a smaller shape, or list {ROWS_KEY}.")
        returned = self._probe(few)
        if not returned and not problem.mutated:
            raise self.file.error(name, f"{name} returns nothing, and no input is mutated.")
        if any(part.dtype.name not in TENSOR_DTYPES for part in returned):
            raise self.file.error(
                name, f"{name} must return real tensors: one, or a tuple of them."
            )
        # `reference` returns every float as float64, so those outputs get the case's dtype.
        return [
            Tensor(shape, None if name == "reference" and is_float(dtype) else dtype)
            for part in returned
            for has_rows in [whole.rows > 1 and part.shape[:1] == (few.rows,)]
            for shape in [(whole.rows, *part.shape[1:]) if has_rows else part.shape]
            for dtype in [part.dtype.name]
        ]

    def hard(self) -> tuple[HardClass, ...]:
        given = self.file.get("HARD")
        if given is None:
            hard = DefaultHard(self.oracle, self.generate, self._free_inputs, is_own=True)
            return hard.classes()
        if not isinstance(given, dict) or not all(is_name(n) and n != TIMED for n in given):
            raise self.file.error(
                "HARD", "HARD must map identifiers, but not 'timed', to functions."
            )
        return tuple(HardClass(name, 1, partial(self._edit, name)) for name in given)

    def refine(self, problem: Problem) -> Problem:
        if problem.pass_ != "forward" and not self.file.get("torch_form"):
            message = "the exact gradients come from torch_form(...). Define it beside reference."
            raise self.file.error("reference", message)
        problem = self._described(problem)
        if problem.rows > 1:
            few = problem.cut(min(problem.rows, PROBED_ROWS))
            require_independence(self.oracle, few, self._some_inputs(few))
        if problem.pass_ != "forward":  # the file's flops and bytes describe only the forward pass
            return problem
        if function := self.file.get("flops"):
            with blamed(self.file.path, function):
                problem = replace(problem, flops=int(function(*problem.dims)))
            if not 0 <= problem.flops < 1 << 63:
                raise self.file.error("flops", "flops must return a count, such as 2 * M * N * K.")
        if function := self.file.get("bytes_moved"):
            with blamed(self.file.path, function):
                moved_bytes = int(function(numpy_dtype(problem.dtype).itemsize, *problem.dims))
            problem = replace(problem, moved_bytes=moved_bytes)
        return problem

    def _described(self, problem: Problem) -> Problem:
        """Apply the file's `domain`, `accept`, TOLERANCE and INDEPENDENT_ROWS to the problem."""
        if self.file.get("domain"):
            problem = replace(problem, inputs=tuple(map(_from_operator, problem.inputs)))
        accepts = bool(self.file.get("accept")) and problem.pass_ == "forward"
        problem = replace(problem, tolerance=self.oracle.tolerance, accepts=accepts)
        return with_rows(self.file, problem)

    def _some_inputs(self, problem: Problem, draw: int = 0) -> list[Array]:
        operator = Operator("", self.inputs, self.oracle.as_reference(), generate=self.generate)
        return Inputs(problem, operator=operator).arrays(draw or "shapes")

    def generate(self, problem: Problem, seeded: Seeded, seed: int) -> dict[int, Array]:
        declared, inputs = self.inputs(*problem.dims), dict[int, Array]()
        for index, operand in enumerate(problem.forward_inputs):
            if values := getattr(declared[operand.name], "values", None):
                made = self.file.call(values, np.random.default_rng([seed, index]))
                found, own = np.asarray(made), shape_of(declared[operand.name].shape, least=0)
                if found.shape != own:
                    shapes = f"the shape {found.shape}, and not its own, {own}"
                    raise self.file.error("inputs", f"the values of {operand.name} have {shapes}.")
                inputs[index] = widened(found if own == operand.shape else found[: problem.rows])
        if self.file.get("domain"):
            whole = [
                inputs[i] if i in inputs else for_numpy_code(seeded(i))
                for i in range(len(problem.inputs))
            ]
            return dict(enumerate(self._changed(problem, "domain", self.file.get("domain"), whole)))
        return inputs

    def _validate(self, name: str, operands: Callable[[Any, str], object], given: Any) -> None:
        try:
            operands(given, "float32")
        except ValueError as error:
            raise self.file.error(name, f"{error}.") from None

    def _probe(self, problem: Problem) -> list[Array]:
        """Call the reference, check which inputs it mutates, and return its outputs."""
        name, unchanged = self.oracle.name(problem), set(problem.mutated)
        for draw in range(_PROBES):
            outputs, changed = self._called(problem, self._some_inputs(problem, draw))
            for operand in (problem.inputs[at] for at in sorted(changed)):
                if operand.role == "input" and name == "torch_form":
                    message = f"torch_form changes {operand.name}. Declare it as a Tensor with"
                    raise self.file.error(name, f"{message} mutated=True, or work on a copy.")
            unchanged = {at for at in unchanged - changed if problem.inputs[at].size}
            if not unchanged:
                return outputs
        own = problem.inputs[min(unchanged)].name
        message = f"{own} is mutated, but {name} leaves it as it was. Change it"
        raise self.file.error(name, f"{message} in place, as in {own}[...] = y.")

    def _called(self, problem: Problem, given: Sequence[Array]) -> tuple[list[Array], set[int]]:
        """The reference's outputs, and the positions of the inputs that it changes."""
        call = call_of(problem, given)
        places = [place for place, x in enumerate(call.arguments) if isinstance(x, np.ndarray)]
        results = self.oracle.evaluate(problem, Call(call.arguments, places))
        count = len(results) - len(places)
        return results[:count], {
            at
            for at, (before, after) in enumerate(zip(given, results[count:], strict=True))
            if not np.array_equal(widened(before), widened(after), equal_nan=True)
        }

    def _free_inputs(self, problem: Problem) -> list[int]:
        """The float inputs that edge cases may overwrite: those with no range, `values` or file."""
        declared = input_operands(self.inputs(*problem.dims), problem.dtype)[0]
        pairs = enumerate(zip(declared, problem.forward_inputs, strict=True))
        return [
            place
            for place, (operand, used) in pairs
            if operand.source.kind == "normal" and operand.size and used.source.kind != "file"
        ]

    def _edit(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        problem = rows.problem.cut(len(rows.index))
        inputs = list(map(for_numpy_code, rows.inputs))
        rows.overwrite(self._changed(problem, "HARD", self.file.get("HARD")[name], inputs))

    def _changed(
        self, problem: Problem, name: str, function: Callable[..., Any], inputs: Sequence[Array]
    ) -> list[Array]:
        """Apply the file's `domain`, or a function of `HARD`, to the inputs.

        That function also gets the scalars, and need not return them.
        """
        count = len(problem.forward_inputs)
        given = arguments((array.copy() for array in inputs[:count]), problem.scalars)
        with blamed(self.file.path, function):
            changed = [widened(np.asarray(part)) for part in Call(given).results(function, given)]
        if len(changed) == len(given):
            places = {scalar.place for scalar in problem.scalars}
            changed = [array for place, array in enumerate(changed) if place not in places]
        changed += inputs[count:]
        if [array.shape for array in changed] != [array.shape for array in inputs]:
            raise self.file.error(name, f"{name} must return every input, in its own shape.")
        return changed


def _from_operator(operand: Operand) -> Operand:
    return replace(operand, source=replace(operand.source, kind="operator"))
