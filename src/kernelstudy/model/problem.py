"""The tensors that a variant takes and must produce in one case. Runs store these classes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from kernelstudy.model.dtypes import Array, is_float, numpy_dtype

MAX_ELEMENTS = 1 << 40  # in all of a problem's tensors
Shape: TypeAlias = tuple[int, ...]
Pass: TypeAlias = Literal["forward", "backward", "both"]
PASSES: tuple[Pass, ...] = get_args(Pass)
Read: TypeAlias = Callable[[int, range], Array]  # (a tensor's position, flat indices) -> values


@dataclass(frozen=True)
class Source:
    """Where an input's values come from. Only the kind "operator" needs the operator's code."""

    kind: Literal["normal", "uniform", "file", "operator"] = "normal"
    low: int | float | None = None
    high: int | float | None = None  # exclusive
    file: str = ""  # relative to the run's sources/, once it is copied there
    tensor: str = ""  # the tensor's name in that file


@dataclass(frozen=True)
class Operand:
    """A tensor that a variant reads, changes in place, or writes."""

    name: str
    shape: Shape
    dtype: str
    role: Literal["input", "mutated", "output"] = "input"
    source: Source = Source()
    shared: bool = False  # not split by rows: a weight that all rows read, or a sum over all rows
    unread: int = 0  # elements that no result depends on, as behind a mask
    # For an output: the position of the input whose gradient it is. For an input: the position of
    # the forward result whose gradient it is.
    gradient_of: int | None = None
    keeps_layout: bool = False  # no check passes it with other strides
    may_be_weight: bool = False  # it may be a weight, though it is not known to be `shared`

    @property
    def is_weight(self) -> bool:
        """Whether a variant may cache what it derives from this input, until the input changes."""
        return self.shared or self.may_be_weight

    @property
    def may_hold_indices(self) -> bool:
        """Whether it holds integers wider than a byte.

        int8 and uint8 are usually quantized data.
        """
        return self.itemsize > 1 and not is_float(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def size_bytes(self) -> int:
        return self.size * self.itemsize

    @property
    def whole(self) -> range:
        return range(self.size)

    def index(self, flat: int) -> Shape:
        return tuple(map(int, np.unravel_index(flat, self.shape)))

    def flat(self, index: Shape) -> int:
        return int(np.ravel_multi_index(index, self.shape)) if index else 0


@dataclass(frozen=True)
class Scalar:
    name: str
    value: bool | int | float
    place: int  # its position among a call's arguments


@dataclass(frozen=True)
class Foreign:
    """The extra settings of a problem in another tool's format, such as KernelBench's."""

    format: Literal["kernelbench", "definition", "task"]
    # The file's constants that the study's `set` overrides: (name, Python literal) pairs.
    constants: tuple[tuple[str, str], ...] = ()
    training: bool = True  # whether the reference and all variants run in training mode
    # Whether a module that is timed in eval mode is also checked in training mode, without dropout.
    trains_without_dropout: bool = False
    weights_bytes: int = 0  # the size of the weights, of which each module has its own copy
    overwritten: tuple[int, ...] = ()  # inputs that the reference overwrites; any variant may too
    notes: tuple[str, ...] = ()  # sentences on what the checks leave out
    workload: str = ""  # the workload's JSON, which is copied into FlashInfer-Bench traces
    repeat: int = 1  # 1 for a file's first workload with these axes, 2 for its second, and so on
    device: str = "cpu"  # where the reference is first run, if the problem is too large for a CPU
    ignores_inputs: bool = False  # its reference gives the same outputs on other inputs
    samples: bool = False  # its output holds indices that are drawn at random
    allows_16_bits: bool = False  # its tolerance lets a kernel compute a wider result in 16 bits
    packing: str = ""
    modules: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Problem:
    """The tensors and scalars of one case, and how its results are checked.

    Every tensor that is not `shared` splits evenly into `rows` independent rows, so some rows can
    be checked without the others. If no such split is known, `rows` is 1.
    """

    operator: str
    dims: Shape
    dtype: str  # the dtype of every tensor that does not name its own
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scalars: tuple[Scalar, ...] = ()
    rows: int = 1
    hard: tuple[str, ...] = ()  # the names of the edge cases, such as "large", to check on
    moved_bytes: int = 0  # the least that a kernel must read and write
    file: str = ""  # the operator's file, relative to the run's sources/; "" if shipped
    tolerance: tuple[float, float] | None = None  # the rtol and atol that the problem states
    # For "backward" and "both", the gradients of the forward results are appended to `inputs`, and
    # the gradients of the inputs to `outputs`. "backward" drops the forward outputs.
    pass_: Pass = "forward"
    flops: int = 0  # zero where they are not known
    accepts: bool = False  # `accept(...)` in the operator's file judges results, not a bound
    foreign: Foreign | None = None
    # "cuda" if the study runs on a GPU, and then values are also generated and checked there.
    device: str = "cpu"
    choices: tuple[tuple[str, str], ...] = ()  # string options, such as lengths=lognormal
    name: str = ""  # the case's name, if a caller of `bench` gave one

    @property
    def shipped_name(self) -> str:
        """The operator's name if it ships with kernelstudy, or else "".

        Baselines look up their kernel by this name.
        """
        return "" if self.file else self.operator

    @property
    def is_dense(self) -> bool:
        """Whether its tensors are always contiguous and aligned, as in other tools' harnesses."""
        return self.foreign is not None

    @property
    def takes_tolerance(self) -> bool:
        """Whether the user can state a tolerance: in their operator's file, or in `bench`."""
        return bool(self.file) and not self.foreign and not self.accepts

    @property
    def forward_inputs(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.inputs if operand.gradient_of is None)

    @property
    def differentiated(self) -> list[int]:
        """The positions of the inputs whose gradients are outputs."""
        return [x.gradient_of for x in self.outputs if x.gradient_of is not None]

    @property
    def seeded(self) -> list[int]:
        """The positions of the forward results whose gradients are inputs of the backward pass."""
        return [x.gradient_of for x in self.inputs if x.gradient_of is not None]

    @property
    def mutated(self) -> list[int]:
        return [index for index, operand in enumerate(self.inputs) if operand.role == "mutated"]

    @property
    def changeable(self) -> list[int]:
        """The positions of the inputs that any variant may overwrite, and that must be restored."""
        return sorted({*self.mutated, *(self.foreign.overwritten if self.foreign else ())})

    @property
    def weights_bytes(self) -> int:
        """The size of a module's own weights, which are not among `inputs`."""
        return self.foreign.weights_bytes if self.foreign else 0

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on what this problem's checks leave out."""
        return self.foreign.notes if self.foreign else ()

    @property
    def ignores_inputs(self) -> bool:
        return bool(self.foreign and self.foreign.ignores_inputs)

    @property
    def samples(self) -> bool:
        return bool(self.foreign and self.foreign.samples)

    @property
    def packing(self) -> str:
        """If a Python variant takes one packed argument, the expression that builds it.

        `x` in it is the tuple of input tensors, as in "(x[0], x[1], 4)".
        """
        return self.foreign.packing if self.foreign else ""

    @property
    def modules(self) -> dict[str, str]:
        """The modules that a Python variant may import: name -> path from the operator's folder."""
        return dict(self.foreign.modules) if self.foreign else {}

    @property
    def model(self) -> Foreign | None:
        """For a KernelBench problem, the settings with which to build its `Model`. Else None."""
        return self.foreign if self.foreign and self.foreign.format == "kernelbench" else None

    @property
    def has_traces(self) -> bool:
        """Whether its results are also written as FlashInfer-Bench traces."""
        return bool(self.foreign and self.foreign.format == "definition")

    @property
    def repeat_text(self) -> str:
        """A suffix, such as ".2", that tells it from an earlier workload with the same axes."""
        return f".{self.foreign.repeat}" if self.foreign and self.foreign.repeat > 1 else ""

    @property
    def results(self) -> tuple[Operand, ...]:
        """Every tensor that is checked: the outputs, then the final state of each mutated input."""
        return (*self.outputs, *(self.inputs[index] for index in self.mutated))

    @property
    def held_bytes(self) -> int:
        """The size of all its tensors and weights. A call may move far less, as a gather does."""
        return sum(x.size_bytes for x in (*self.inputs, *self.outputs)) + self.weights_bytes

    @property
    def row_width(self) -> int:
        """The elements in one row of the widest tensor that splits by rows."""
        sizes = (operand.size for operand in (*self.inputs, *self.outputs) if not operand.shared)
        return max(1, max(sizes, default=0) // self.rows)

    @property
    def has_training_mode(self) -> bool:
        """Whether its module runs in eval mode, but can be checked in training mode too."""
        return bool(self.foreign and self.foreign.trains_without_dropout)

    def in_training(self) -> "Problem":
        """This problem in training mode. It has one row, since a batch norm couples all rows."""
        assert self.foreign
        inputs = tuple(replace(x, shared=False) for x in self.inputs)
        return replace(self, inputs=inputs, rows=1, foreign=replace(self.foreign, training=True))

    def with_sources(self, sources: Mapping[str, Source]) -> "Problem":
        """Replace the source of each input that `sources` names."""
        inputs = tuple(replace(x, source=sources.get(x.name, x.source)) for x in self.inputs)
        return replace(self, inputs=inputs)

    def cut(self, rows: int) -> "Problem":
        """This problem with only `rows` rows. Rows must be the first axis of each split tensor."""
        if rows == self.rows:
            return self
        inputs, outputs = (
            tuple(x if x.shared else replace(x, shape=(rows, *x.shape[1:])) for x in side)
            for side in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs, rows=rows)

    def span(self, operand: Operand, rows: range) -> range:
        """The flat elements of a tensor that belong to `rows`.

        A shared output is a sum over all rows, so its span is empty unless `rows` is all of them.
        """
        if operand.shared:
            return operand.whole if operand.role != "output" or len(rows) == self.rows else range(0)
        width = operand.size // self.rows
        return range(rows.start * width, rows.stop * width)


# The problem of an imported case, which another tool timed.
UNKNOWN = Problem("", (), "", (), ())


def arguments(tensors: Iterable[Any], scalars: Sequence[Scalar]) -> list[Any]:
    """A call's arguments, in order."""
    found = list(tensors)
    for scalar in scalars:
        found.insert(scalar.place, scalar.value)
    return found


def reader(arrays: Sequence[Array]) -> Read:
    flat = [array.reshape(-1) for array in arrays]
    return lambda index, span: flat[index][span.start : span.stop]
