"""`Operator`: an operation's inputs, reference and edge cases, and the `Problem` for each size.

A bound is *derived* if a formula gives it, as for the shipped operators, and otherwise it is
*measured* (oracle/measured/). A *hard class* is an edge case, such as very large inputs.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from kernelstudy.base.frameworks.default_weights import Hardening
from kernelstudy.method.odds import Odds
from kernelstudy.method.ties import Selection, of_inputs
from kernelstudy.model.arrays import beside
from kernelstudy.model.dtypes import Array, dtype_of, stored_as
from kernelstudy.model.problem import Pass, Problem, Scalar, Shape
from kernelstudy.oracle.memory import shortage
from kernelstudy.oracle.passes import differentiated
from kernelstudy.oracle.tensors import Tensor, input_operands, output_operands

# A function that takes (torch or mlx.core, shape, dtype), and returns the operator written in that
# library.
Form: TypeAlias = Callable[[Any, Shape, str], Callable[..., Any]]
Bounded: TypeAlias = tuple[Array, Array]  # exact values, and how far each may be off
Seeded: TypeAlias = Callable[[int], Array]  # an input's position -> all its seeded random values


@dataclass(frozen=True)
class Rows:
    """The inputs of some consecutive rows of a problem, in NumPy or in torch.

    For a derived bound, floats are in float64, and an input that splits by rows is [rows, width].
    Otherwise they have the dtypes and shapes that a variant would get for this many rows.
    """

    problem: Problem
    index: range
    inputs: tuple[Array, ...]
    edited: tuple[int, ...] = ()  # the positions of the inputs that a hard class should edit
    repeats: tuple[range, ...] = ()  # further rows that get the same hard values, in the same call
    unchecked: tuple[int, ...] = ()  # the positions of results that may hold anything in these rows

    @property
    def shape(self) -> Shape:
        return self.problem.dims

    @property
    def dtype(self) -> str:
        return self.problem.dtype

    def scalar(self, name: str, default: float) -> float:
        return next((s.value for s in self.problem.scalars if s.name == name), default)

    def overwrite(self, inputs: Sequence[Array]) -> None:
        """Copy `inputs` into these rows, from any dtype and any device."""
        for target, values in zip(self.inputs, inputs, strict=True):
            target[...] = beside(target, stored_as(values, dtype_of(target))).reshape(target.shape)


class LeftOut(Exception):
    """Raised when a class of hard input does not apply to this case, or is unfair to kernels."""


@dataclass(frozen=True)
class HardClass:
    """An edge case, such as "large": `patterns` kinds of row, each an edit of the timed values."""

    name: str
    patterns: int
    # Edits the rows in place, given each row's pattern. It may raise LeftOut, or return the results
    # that become `Rows.unchecked`.
    edit: Callable[[Rows, Sequence[int]], tuple[int, ...] | None]
    # The class is applied once for each tuple that this returns (a *turn*), which lists the inputs
    # to edit and becomes `Rows.edited`. If it returns none, the class is skipped.
    turns: Callable[[Problem], Sequence[tuple[int, ...]]] = lambda problem: [()]
    everywhere: bool = False  # it edits every row of the input, and not only the checked rows
    words: str = ""  # describes its values in a message, if its name is not an adjective


@dataclass(frozen=True)
class HardWeights:
    """Edge-case weights for a problem's module, and a reference that uses those weights."""

    hardening: Hardening
    factors: Mapping[str, float]  # by each changed tensor's name: its new sum over its old one
    reference: "Reference"


def like_the_first_input(problem: Problem) -> list[Shape]:
    return [problem.inputs[0].shape]


@dataclass(frozen=True)
class Reference:
    """The functions that give a problem's exact results, and say how far off a kernel may be."""

    # Each result's exact values and bounds. For a sum over all rows, these rows' part of it.
    bounded: Callable[[Rows], Sequence[Bounded]]
    # Whether `bounded` is a formula whose bound is known to be tight. Any other bound is measured.
    is_derived: bool = False
    takes_tensors: bool = True  # if False, it takes only NumPy arrays, and so runs on the host
    # The exact values alone, used to repeat a GPU's float64 results on the CPU. Unless the bound is
    # derived, this may be given inputs of other shapes than the problem's.
    exact: Callable[[Rows], Sequence[Array]] | None = None
    # One call of the reference. It is made twice, to find out whether the reference is random.
    evaluate: Callable[[Rows], Sequence[Array]] | None = None
    # If set, this replaces the bounds. It takes (rows, results, exact values), and says whether the
    # results pass.
    accept: Callable[[Rows, Sequence[Array], Sequence[Array]], bool] | None = None
    # The scores from which a top-k, sort or argmax in the reference picks, on the device of the
    # exact values. method/ties.py uses them to accept any index at a tie.
    selections: Callable[[Rows], Iterable[Selection]] = lambda rows: of_inputs(rows.inputs)
    odds: Callable[[Rows], Odds] | None = None  # each index's probability, for a sampler
    # The positions of results that may be too trivial to check, such as a gradient that is always
    # zero. If a constant would pass for one, that is noted, but the case still counts as checked.
    incidental: Sequence[int] = ()
    # Maps a result's name to the largest relative RMS error that passes. This is an extra check,
    # for results whose per-element bounds are loose.
    rms_limits: Mapping[str, float] = field(default_factory=dict)
    forget: Callable[[], None] = lambda: None  # frees the results that `bounded` keeps for reuse


@dataclass(frozen=True)
class OwnCases:
    """The sizes and dtype of a problem from another benchmark, which sets them itself."""

    shapes: Callable[[], list[Shape]]  # its sizes, for a study without `shapes`
    axes: tuple[str, ...] = ()  # the names of the sizes that a study may choose
    dtype: str = ""  # empty if the study may choose
    has_workloads: bool = False  # it has workloads and solutions in FlashInfer-Bench's JSON
    # Runs the reference on the given inputs, and returns the problem with what that run showed,
    # such as which inputs the reference overwrites.
    tried: Callable[[Problem, Sequence[Array]], Problem] | None = None


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator's inputs, reference and edge cases, in one form for every source of problems."""

    name: str
    # Takes the dims; gives tensors and scalars in call order.
    inputs: Callable[..., Mapping[str, Any]]
    reference: Reference
    # Takes a problem without outputs, and gives their shapes or `Tensor`s, in a list or by name.
    outputs: Callable[[Problem], Mapping[str, Any] | Sequence[Any]] = like_the_first_input
    # The baselines' implementations, by name: "torch", "mlx" and any others.
    forms: Mapping[str, Form] = field(default_factory=dict)
    file: str = ""

    # Sizes
    rows: Callable[[Problem], int] = lambda problem: 1
    shared: tuple[str, ...] = ()  # the inputs that every row reads
    # Maps a requested shape to the one to use. If none is possible, it raises a ValueError that
    # states the rule.
    fit: Callable[[Shape], Shape] = lambda shape: shape
    # Takes (shape, rows), and gives a shape with that many rows (attention ignores `rows`), whose
    # other axes leave the same remainders when a kernel splits them into blocks.
    resize: Callable[[Shape, int], Shape] | None = None
    # Fills in any other fields of a new problem, such as its flops or its unread elements.
    refine: Callable[[Problem], Problem] = lambda problem: problem
    own_cases: OwnCases | None = None
    how_to_shrink: str = "Use a smaller shape"  # for a case that does not fit in memory

    # Values
    hard: tuple[HardClass, ...] = ()
    # Takes (rows, apart), and gives edge-case weights for a module. With `apart`, weights that were
    # equal are made different. Without it, weights are scaled.
    hard_weights: Callable[[Rows, bool], Iterable[HardWeights]] = lambda rows, apart: ()
    # Takes (problem, seeded values, seed), and makes the inputs whose source is "operator".
    generate: Callable[[Problem, Seeded, int], Mapping[int, Array]] | None = None
    given: Mapping[int, Array] = field(default_factory=dict)  # the caller's own inputs
    may_rearrange: bool = True  # a check may put given values in another order
    # Optional positive scalars, such as eps, and their defaults. One is passed to variants, after
    # the inputs, only if the study sets it.
    optional: Mapping[str, float] = field(default_factory=dict)
    # String options that `inputs` takes by keyword, and that variants never see. Each maps to its
    # allowed values, of which the first is the default.
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    # The study's choices, which apply to every problem of this operator
    pass_: Pass = "forward"
    scalars: Mapping[str, bool | int | float] = field(default_factory=dict)
    chosen: Mapping[str, str] = field(default_factory=dict)
    device: str = "cpu"  # "cuda" only if the study's GPU is present

    @property
    def dims(self) -> tuple[str, ...]:
        if self.own_cases:
            return self.own_cases.axes
        return tuple(x for x in inspect.signature(self.inputs).parameters if x not in self.choices)

    @property
    def own_dtype(self) -> str:
        return self.own_cases.dtype if self.own_cases else ""

    @property
    def has_workloads(self) -> bool:
        return bool(self.own_cases and self.own_cases.has_workloads)

    def own_shapes(self) -> list[Shape]:
        return self.own_cases.shapes() if self.own_cases else []

    def form(self, library: str) -> Form:
        if library not in self.forms:
            raise NotImplementedError(f"{self.name} defines no {library}_form")
        return self.forms[library]

    def states(self, problem: Problem) -> bool:
        """Whether a stored problem has the tensors and rows that this operator would give it."""
        try:
            if len(problem.dims) != len(self.dims) or self.fit(problem.dims) != problem.dims:
                return False
            return _layout(self.problem(problem.dims, problem.dtype)) == _layout(problem)
        except ValueError:
            return False

    def require_room(self, problem: Problem, variants: int = 1) -> None:
        """Raise ValueError, with advice on what to change, if the case cannot fit in memory."""
        device = problem.device if self.reference.takes_tensors else ""
        if lack := shortage(problem, self.reference.is_derived, device, variants):
            raise ValueError(f"{lack}. {self.how_to_shrink}")

    def problem(self, dims: Shape, dtype: str) -> Problem:
        """The problem for these sizes and dtype. Invalid declarations raise ValueError."""
        choices = {name: self.chosen.get(name, words[0]) for name, words in self.choices.items()}
        declared = self.inputs(*dims, **choices)
        operands, own = input_operands(declared, dtype)
        scalars = tuple(replace(s, value=self.scalars.get(s.name, s.value)) for s in own)
        further = enumerate((name for name in self.optional if name in self.scalars), len(declared))
        scalars += tuple(Scalar(name, self.scalars[name], place) for place, name in further)
        inputs = tuple(replace(x, shared=x.name in self.shared) for x in operands)
        problem = Problem(self.name, dims, dtype, inputs, (), scalars, file=self.file)
        problem = replace(problem, choices=tuple(choices.items()), device=self.device)
        problem = replace(problem, outputs=tuple(output_operands(self.outputs(problem), dtype)))
        if self.pass_ != "forward":
            wanted = [name for name, x in declared.items() if isinstance(x, Tensor) and x.grad]
            problem = differentiated(problem, self.pass_, wanted)
        problem = self.refine(replace(problem, rows=self.rows(problem)))
        hard = dict.fromkeys(hard.name for hard in self.hard if hard.turns(problem))
        problem = replace(problem, hard=tuple(hard))
        read_bytes = sum((x.size - x.unread) * x.itemsize for x in problem.inputs)
        written_bytes = sum(result.size_bytes for result in problem.results)
        return replace(problem, moved_bytes=problem.moved_bytes or read_bytes + written_bytes)


def _layout(problem: Problem) -> object:
    operands = (*problem.inputs, *problem.outputs)
    tensors = [(x.shape, x.dtype, x.role, x.shared, x.gradient_of) for x in operands]
    return problem.rows, problem.scalars, tensors
