"""Make an operator of a problem in KernelBench's format.

Its weights are no inputs: every side builds a module that holds its own copy of them.
"""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base import kernelbench
from kernelstudy.base.errors import InputError
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import LARGE_ELEMENTS, Foreign, Problem, Shape, Source
from kernelstudy.oracle.operator import Operator
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.default_hard import DefaultHard, has_room_for_hard_inputs
from kernelstudy.problems.files.reference import FileOracle
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.foreign.drawing import arrays_of, free_input, with_hard_draw
from kernelstudy.problems.foreign.large import (
    Sketch,
    independent_split,
    require_gpu_room,
    sketch_of,
)
from kernelstudy.problems.foreign.trying import (
    Behaviour,
    behaviour_of,
    dtype_of,
    require_room,
    same,
)

_REMEDY = "Check the problem, its dtype and `set`."
_NAMED_BUFFERS = 3
_SEEDED = "At this size the inputs are seeded values from the distributions that get_inputs draws"
_NOT_HARD = "No hard inputs were tried at this size, so judge a smaller one too"


def read_problem(name: str, path: Path, foreign: Foreign, root: Path | None = None) -> Operator:
    with blamed(path, remedy=_REMEDY):
        module = kernelbench.load_problem(path, dict(foreign.constants), root)
    if missing := [piece for piece in kernelbench.PIECES if not hasattr(module, piece)]:
        raise InputError(f"{path.name}: defines no {missing[0]}. A KernelBench problem needs it.")
    source = _Source(UserFile(path, module), foreign)
    oracle = FileOracle(UserFile(path, ModuleType(name)), source.reference)
    return Operator(
        name=name,
        inputs=source.inputs,
        reference=oracle.reference,
        moves_to_a_gpu=oracle.moves_to_a_gpu,
        on_the_cpu=oracle.on_the_cpu,
        outputs=source.outputs,
        hard=DefaultHard(oracle, free_input, source.harden).classes(),
        forms={"torch": lambda library, shape, dtype: source.model(dtype, foreign.training)},
        refine=source.refine,
        generate=source.generate,
        file=str(path),
        axes=(),
        own_shapes=source.shapes,
    )


@dataclass(frozen=True)
class _Tried:
    behaviour: Behaviour
    foreign: Foreign
    split: list[int]  # the places of the arguments whose rows are independent


@dataclass(frozen=True)
class _Source:
    file: UserFile
    foreign: Foreign
    _tried: dict[str, _Tried] = field(default_factory=dict)
    _references: dict[tuple[str, str], Any] = field(default_factory=dict)

    def model(self, dtype: str, training: bool) -> Any:
        with blamed(self.file.path, remedy=_REMEDY):
            built = kernelbench.built(self.file.get("Model"), self.file.module)
            return kernelbench.readied(built, dtype, training)

    def reference(self, problem: Problem) -> Any:
        assert problem.foreign
        if (key := (problem.dtype, problem.oracle_device)) not in self._references:
            model = self.model(problem.dtype, problem.foreign.training)
            self._references[key] = model.to(problem.oracle_device)
        return self._references[key]

    def _draw(self, dtype: str, seed: int) -> list[Any]:
        with blamed(self.file.path, self.file.get("get_inputs"), _REMEDY):
            return kernelbench.drawn(self.file.module, dtype, seed)

    @cached_property
    def _large(self) -> Sketch | None:
        """If the problem is to get seeded values, and to be tried on the GPU."""
        if self.foreign.device == "cpu":
            return None
        sketch = sketch_of(partial(self._draw, "float32", 0), partial(self.model, "float32", True))
        return sketch if sketch.is_seedable and max(sketch.sizes) > LARGE_ELEMENTS else None

    @cached_property
    def _declared(self) -> dict[str, Any]:
        import torch

        if self._large:
            given = self._large.declared()
            declared = (x if isinstance(x, Tensor) else self._declare(x) for x in given)
            return dict(zip(self._names(len(given)), declared, strict=True))
        sizes: list[int] = []
        with suppress(Exception), torch.device("meta"):  # which holds no values to ask about
            sizes += [x.numel() for x in self._draw("float32", 0) if torch.is_tensor(x)]
            sizes += [x.numel() for x in self.model("float32", True).parameters()]
        require_room(sizes)
        given = self._draw("float32", 0)
        if not any(map(torch.is_tensor, given)):
            raise self.file.error("get_inputs", "get_inputs must return a list with a tensor.")
        return dict(zip(self._names(len(given)), map(self._declare, given), strict=True))

    def _names(self, count: int) -> list[str]:
        _, *named = inspect.signature(self.file.get("Model").forward).parameters
        return named[:count] if len(named) >= count else [f"input{n}" for n in range(count)]

    def _declare(self, value: Any) -> Any:
        import torch

        if isinstance(value, bool | int | float):
            return value
        if not torch.is_tensor(value):
            message = (
                f"get_inputs returns a {type(value).__name__}. It must return tensors and numbers."
            )
            raise self.file.error("get_inputs", message)
        if value.is_floating_point():
            return Tensor(tuple(value.shape))
        return Tensor(tuple(value.shape), dtype_of(value), low=0, high=1)

    def shapes(self) -> list[Shape]:
        """A case is named after its first tensor."""
        first = next(x for x in self._declared.values() if isinstance(x, Tensor))
        assert isinstance(first.shape, tuple)
        return [tuple(filter(None, first.shape)) or (1,)]

    def inputs(self, *dims: int) -> dict[str, Any]:
        return self._declared

    def outputs(self, problem: Problem) -> list[Tensor]:
        found = self._try(problem.dtype).behaviour.outputs
        if not found:
            raise ValueError("Model returns nothing, so there is nothing to judge")
        with blamed(self.file.path, remedy="Model must return real tensors."):
            return [Tensor(tuple(x.shape), dtype_of(x)) for x in found]

    def refine(self, problem: Problem) -> Problem:
        tried, tensors = self._try(problem.dtype), (*problem.inputs, *problem.outputs)
        moved_bytes = tried.foreign.weights_bytes + sum(x.size_bytes for x in tensors)
        problem = replace(problem, foreign=tried.foreign, moved_bytes=moved_bytes)
        if not self._large:
            return problem.with_sources({x.name: Source("operator") for x in problem.inputs})
        names = [list(self._declared)[place] for place in tried.split]
        if names:
            inputs = tuple(replace(x, shared=x.name not in names) for x in problem.inputs)
            problem = replace(problem, inputs=inputs, rows=problem.outputs[0].shape[0])
        if has_room_for_hard_inputs(problem):
            return problem
        notes = (*tried.foreign.notes, _NOT_HARD)
        return replace(problem, hard=(), foreign=replace(tried.foreign, notes=notes))

    def generate(self, problem: Problem, normal: Sequence[Array], seed: int) -> list[Array]:
        return arrays_of(self._draw(problem.dtype, seed))

    def harden(self, problem: Problem, normal: Sequence[Array], seed: int) -> list[Array]:
        if self._large:
            return list(normal)
        draw = partial(self._draw, problem.dtype, seed)
        return with_hard_draw(draw, normal[free_input(problem) or 0])

    def _try(self, dtype: str) -> _Tried:
        """In training mode, as its own harness runs it, unless that cannot be repeated."""
        if dtype not in self._tried:
            tried = self._in_mode(dtype, training=True)
            if why := tried.behaviour.unrepeatable:
                tried = self._in_mode(dtype, training=False)
                if still := tried.behaviour.unrepeatable:
                    raise ValueError(
                        f"Model {still}, even in eval mode, so no candidate can be checked "
                        "against it. Draw the random values in get_inputs()"
                    )
                note = f"In training mode Model {why}, so every side runs in eval mode"
                notes = (note, *tried.foreign.notes)
                tried = replace(tried, foreign=replace(tried.foreign, notes=notes))
            self._tried[dtype] = tried
        return self._tried[dtype]

    def _in_mode(self, dtype: str, training: bool) -> _Tried:
        from kernelstudy.oracle.measured.lending import Lending

        model, split = self.model(dtype, training), list[int]()
        if self._large:
            model, (split, given) = model.to(self.foreign.device), self._cut(dtype, training)
        else:
            given = self._draw(dtype, 0)
        before = {name: x.clone() for name, x in model.named_buffers()}
        with blamed(self.file.path, model.forward, _REMEDY), Lending():
            behaviour = behaviour_of(model, given)
        if self._large:
            pairs = zip(self._large.outputs, behaviour.outputs, strict=True)
            behaviour = replace(behaviour, outputs=[whole.to(x.dtype) for whole, x in pairs])
        state = [name for name, x in model.named_buffers() if not same(x, before.get(name, x))]
        named = ", ".join(state[:_NAMED_BUFFERS]) + (" and more" if state[_NAMED_BUFFERS:] else "")
        notes = []
        if state:
            notes.append(f"Model updates {named}. No output depends on that, and it is not judged")
        if self._large:
            notes.append(_SEEDED)
        foreign = replace(
            self.foreign,
            training=training,
            weights_bytes=sum(x.nbytes for x in (*model.parameters(), *model.buffers())),
            overwritten=behaviour.overwritten,
            notes=tuple(notes),
            ignores_inputs=behaviour.ignores_inputs,
        )
        return _Tried(behaviour, foreign, split)

    def _cut(self, dtype: str, training: bool) -> tuple[list[int], list[Any]]:
        """The arguments that split into independent rows, and all with only a few of those."""
        import torch

        assert self._large
        device = self.foreign.device
        split = independent_split(self._large, self.model("float64", training).to(device), device)
        rows = self._large.outputs[0].shape[0] if split else 1
        tensors = [self._large.given[at] for at in split] if split else self._large.tensors
        row_elements = max(x.numel() for x in (*tensors, *self._large.outputs)) // rows
        require_gpu_room(row_elements, device, "Give it smaller sizes with `set`")
        return split, self._large.drawn(split, getattr(torch, dtype), device)
