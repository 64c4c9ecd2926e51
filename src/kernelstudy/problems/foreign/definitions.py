"""Make an operator of a FlashInfer-Bench or SOL-ExecBench definition."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.seeding import seeded
from kernelstudy.base.hashing import document_hash
from kernelstudy.base.json_files import read_as
from kernelstudy.method.seeded import draw
from kernelstudy.model.arrays import is_array
from kernelstudy.model.dtypes import (
    DTYPES,
    INTEGERS,
    TENSOR_DTYPES,
    Array,
    for_numpy_code,
    is_float,
)
from kernelstudy.model.problem import Foreign, Problem, Shape, Source
from kernelstudy.oracle.memory import shortage
from kernelstudy.oracle.operator import Operator, OwnCases, Seeded
from kernelstudy.oracle.tensors import Tensor, input_operands
from kernelstudy.problems.behaviour import RANDOM, behaviour_of
from kernelstudy.problems.default_hard import DefaultHard
from kernelstudy.problems.files.reference import FileOracle, call_of
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.foreign.domains import domain_of
from kernelstudy.problems.foreign.indices import Indices
from kernelstudy.problems.foreign.sampling import Sampling, chances_of
from kernelstudy.problems.foreign.schema import Declared, Definition

# Integers are drawn from [-1024, 1024), as in these benchmarks' harnesses, if their dtype allows.
_INTEGER_LIMIT = 1024
_TOP_K = 1, 101  # a typical range in LLM servers. A k below 1 would filter nothing
_REMEDY = "Check the definition's reference, and that the workload gives it valid inputs."


def read_definition(path: Path) -> Definition:
    definition = read_as(path, Definition)
    for name, declared in (definition.inputs | definition.outputs).items():
        if declared.dtype not in TENSOR_DTYPES:
            raise InputError(f"{path.name}: {name} is {declared.dtype}, which is not supported.")
        for axis in declared.shape or ():
            if axis not in definition.axes and not axis.isdecimal():
                raise InputError(f"{path.name}: {name} has the axis {axis}, which is not defined.")
    if not definition.outputs or all(x.shape is None for x in definition.inputs.values()):
        raise InputError(f"{path.name}: a definition needs a tensor as input, and an output.")
    return definition


def operator_of(name: str, path: Path, foreign: Foreign) -> Operator:
    source = _Source(path, read_definition(path), foreign)
    oracle = FileOracle(UserFile(path, ModuleType(name)), lambda problem, device: source.in_order)
    tensors = (*source.definition.inputs.values(), *source.definition.outputs.values())
    floats = (x.dtype for x in tensors if x.dtype in DTYPES and x.shape is not None)
    is_custom = bool(source.definition.custom_inputs_entrypoint)
    return Operator(
        name=name,
        inputs=source.inputs,
        reference=Sampling(source.in_order, oracle.as_reference()).as_reference(),
        outputs=source.outputs,
        hard=DefaultHard(oracle, source.generate, draws_in_torch=is_custom).classes(),
        forms={"torch": lambda library, shape, dtype: source.function("run")},
        refine=source.refine,
        generate=source.generate,
        file=str(path),
        own_cases=OwnCases(
            source.shapes,
            axes=source.variable,
            dtype=next(floats, DTYPES[0]),
            has_workloads=True,
            tried=source.tried,
        ),
        how_to_shrink="Give it smaller axes",
    )


@dataclass(frozen=True)
class _Source:
    """One definition. Its methods become the functions of an `Operator`."""

    path: Path
    definition: Definition
    foreign: Foreign

    @cached_property
    def variable(self) -> tuple[str, ...]:
        return tuple(name for name, axis in self.definition.axes.items() if axis.type == "var")

    @cached_property
    def _set(self) -> dict[str, int]:
        """The axes whose sizes the user gave with `set`."""
        return {name: int(literal) for name, literal in self.foreign.constants}

    @cached_property
    def _reference(self) -> dict[str, Any]:
        text = self.definition.reference
        # Register the code as a module: torch.compile imports the module of each inlined function.
        name = f"kernelstudy_reference_{document_hash(text)[:12]}"
        names = vars(sys.modules.setdefault(name, ModuleType(name)))
        with blamed(self.path, remedy=_REMEDY):
            exec(compile(text, "<reference>", "exec", dont_inherit=True), names)
        return names

    def function(self, name: str) -> Callable[..., Any]:
        if not callable(function := self._reference.get(name)):
            raise InputError(f"{self.path.name}: its reference defines no function {name}.")
        return function  # type: ignore[no-any-return]

    def in_order(self, *given: Any) -> Any:
        """Call the reference. If it returns a dict, list its outputs in the declared order."""
        returned = self.function("run")(*given)
        named = isinstance(returned, dict)
        return [returned[name] for name in self.definition.outputs] if named else returned

    def shapes(self) -> list[Shape]:
        """The one shape that the study's `set` gives, or [] if `set` omits a variable axis.

        If no axis is variable, this is the first input tensor's shape, which only names the case.
        """
        if not self._set.keys() >= set(self.variable):
            return []
        return [tuple(self._set[name] for name in self.variable) or self._first_shape(())]

    def _first_shape(self, dims: Shape) -> Shape:
        first = next(x for x in self.definition.inputs.values() if x.shape is not None)
        return first.sized(self._sizes(dims)) or (1,)

    def _sizes(self, dims: Shape) -> dict[str, int]:
        return self.definition.sizes(self._set | dict(zip(self.variable, dims, strict=False)))

    def inputs(self, *dims: int) -> dict[str, Any]:
        sizes, declared = self._sizes(dims), self.definition.inputs
        width = self._first_shape(dims)[-1]
        scalars = {n: _scalar(n, x.dtype, width) for n, x in declared.items() if x.shape is None}
        # The definition's input function gives the scalars, but it makes the tensors too. So first
        # check that those fit in memory.
        if scalars and self.definition.custom_inputs_entrypoint:
            tensors = {n: _input(n, x, sizes) for n, x in declared.items() if n not in scalars}
            operands = tuple(input_operands(tensors, DTYPES[0])[0])
            if lack := shortage(Problem("", dims, "", operands, ()), False, "", variants=0):
                raise ValueError(f"{lack}. Give it smaller axes")
            made = dict(zip(declared, self._custom(dims, 0), strict=True))
            scalars = {name: type(own)(made[name]) for name, own in scalars.items()}
        return {n: scalars[n] if n in scalars else _input(n, x, sizes) for n, x in declared.items()}

    def outputs(self, problem: Problem) -> dict[str, Tensor]:
        sizes = self._sizes(problem.dims)
        return {n: Tensor(x.sized(sizes), x.dtype) for n, x in self.definition.outputs.items()}

    def refine(self, problem: Problem) -> Problem:
        declared = self.definition.inputs
        made = list(declared)
        if not self.definition.custom_inputs_entrypoint:
            made = [x.name for x in problem.inputs if domain_of(x, declared)]
            made += self._indices(problem, 0)
        sources = dict.fromkeys(made, Source("operator"))
        return replace(problem.with_sources(sources), foreign=self.foreign)

    def _indices(self, problem: Problem, seed: int) -> dict[str, Array]:
        return Indices(self.definition, self._sizes(problem.dims)).draw(seed)

    def generate(self, problem: Problem, seeded: Seeded, seed: int) -> dict[int, Array]:
        if self.definition.custom_inputs_entrypoint:
            return dict(enumerate(self._custom_tensors(problem, seed)))
        indices, made = self._indices(problem, seed), {}
        for place, operand in enumerate(problem.inputs):
            if operand.name in indices:
                made[place] = indices[operand.name]
            elif domain := domain_of(operand, self.definition.inputs):
                made[place] = domain(for_numpy_code(seeded(place)))
        return made

    def _custom(self, dims: Shape, seed: int) -> list[Any]:
        import torch

        function = self.function(str(self.definition.custom_inputs_entrypoint))
        with blamed(self.path, remedy=_REMEDY), seeded(seed):
            made = function(self._sizes(dims), torch.device("cpu"))
            return [made[name] for name in self.definition.inputs]

    def _custom_tensors(self, problem: Problem, seed: int) -> list[Array]:
        pairs = zip(self._custom(problem.dims, seed), self.definition.inputs.values(), strict=True)
        made = [x for x, declared in pairs if declared.shape is not None and is_array(x)]
        if (shapes := [tuple(x.shape) for x in made]) != [x.shape for x in problem.inputs]:
            raise InputError(
                f"{self.path.name}: {self.definition.custom_inputs_entrypoint} makes tensors of "
                f"the shapes {shapes}, which are not those that the definition declares."
            )
        return made

    def tried(self, problem: Problem, inputs: Sequence[Array]) -> Problem:
        """Run the reference, and record how it behaves. Raises ValueError if it is unusable."""
        from kernelstudy.oracle.measured.of_torch import tensors

        packed = Indices(self.definition, {}).packed
        for x in () if self.definition.custom_inputs_entrypoint else problem.inputs:
            if x.name in packed and x.source.kind != "file":
                raise ValueError(
                    f"{x.name} packs several values into each element, so it cannot be drawn. "
                    "Let a workload take it from a safetensors file"
                )
        given = tensors(call_of(problem, inputs))
        self._require_constraints(problem, given)
        with blamed(self.path, remedy=_REMEDY):
            found = behaviour_of(self.in_order, given)
            samples = found.unrepeatable == RANDOM and chances_of(self.in_order, given) is not None
        if found.unrepeatable and not samples:
            raise ValueError(
                f"its reference {found.unrepeatable}, so no solution can be checked against it"
            )
        shapes = [tuple(x.shape) for x in found.outputs]
        if shapes != (declared := [x.shape for x in problem.outputs]):
            raise ValueError(f"its reference gives the shapes {shapes}, but it declares {declared}")
        assert problem.foreign
        foreign = replace(
            problem.foreign,
            overwritten=found.overwritten,
            ignores_inputs=found.ignores_inputs,
            samples=samples,
        )
        # A sampler gets no edge cases: they are chosen by an error bound, and a sampler has none.
        return replace(problem, foreign=foreign, hard=() if samples else problem.hard)

    def _require_constraints(self, problem: Problem, given: Sequence[Any]) -> None:
        names = self._sizes(problem.dims) | dict(zip(self.definition.inputs, given, strict=True))
        for constraint in self.definition.constraints or ():
            try:
                holds = bool(eval(constraint, self._reference | names))
            except Exception:  # the benchmarks never evaluate constraints, so some are prose
                continue
            if not holds:
                raise ValueError(
                    f"the constraint `{constraint}` does not hold. Change the axes, or let a "
                    "workload take those inputs from a safetensors file"
                )


def _input(name: str, declared: Declared, sizes: Mapping[str, int]) -> Tensor:
    if declared.dtype in INTEGERS:
        low, high = _TOP_K if name == "top_k" else (-_INTEGER_LIMIT, _INTEGER_LIMIT)
        fits = np.iinfo(declared.dtype)
        low, high = max(low, fits.min), min(high, fits.max + 1)
        return Tensor(declared.sized(sizes), declared.dtype, low=low, high=high)
    return Tensor(declared.sized(sizes), declared.dtype)


def _scalar(name: str, dtype: str, width: int) -> bool | int | float:
    """A default for a scalar that nothing sets. A float in (0, 1] suits a scale or an epsilon."""
    if is_float(dtype) and name in ("sm_scale", "softmax_scale"):
        return 1 / math.sqrt(max(1, width))
    if is_float(dtype):
        return (1 + draw(64, name)) / 64
    return False if dtype == "bool" else 0
