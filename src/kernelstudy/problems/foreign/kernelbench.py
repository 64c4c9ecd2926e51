"""Make an operator of a problem in KernelBench's format.

The weights of its `Model` are not inputs: each variant, and the reference, builds its own module.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks import kernelbench
from kernelstudy.base.frameworks.default_weights import Moves
from kernelstudy.model.arrays import is_array, is_identical, moved_to
from kernelstudy.model.dtypes import Array, dtype_of
from kernelstudy.model.problem import Foreign, Operand, Problem, Shape, Source
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.memory import chunk_rows, is_quick_on_the_host, shortage
from kernelstudy.oracle.operator import Operator, OwnCases, Seeded
from kernelstudy.oracle.tensors import Tensor, output_operands
from kernelstudy.problems.behaviour import PROBED_ROWS, Behaviour, behaviour_of, dependent_result
from kernelstudy.problems.default_hard import DefaultHard
from kernelstudy.problems.files.reference import FileOracle, call_of
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.foreign.hard_weights import hard_weights
from kernelstudy.problems.foreign.sketch import Sketch, sketch_of

_REMEDY = "Check the problem, its dtype and `set`."
_SMALLER = "Give it smaller sizes with `set`"
_NAMED_BUFFERS = 3
_ONLY_TRAINING = "Every side runs in training mode, as in KernelBench. Eval mode is not judged"
_ALSO_TRAINING = "The scenario training-mode judges that mode too, with dropout switched off"


def read_problem(name: str, path: Path, foreign: Foreign, root: Path | None = None) -> Operator:
    with blamed(path, remedy=_REMEDY):
        module = kernelbench.load_problem(path, dict(foreign.constants), root)
    if missing := [piece for piece in kernelbench.PIECES if not hasattr(module, piece)]:
        raise InputError(f"{path.name}: defines no {missing[0]}. A KernelBench problem needs it.")
    source = _Source(UserFile(path, module), foreign)
    hard = DefaultHard(source.oracle, source.generate, draws_in_torch=True, draws_positives=True)
    return Operator(
        name=name,
        inputs=source.inputs,
        reference=source.oracle.as_reference(),
        outputs=source.outputs,
        hard=hard.classes(),
        hard_weights=partial(hard_weights, source.oracle, source.with_weights),
        forms={"torch": lambda library, shape, dtype: source.model(dtype, foreign.training)},
        refine=source.refine,
        generate=source.generate,
        file=str(path),
        own_cases=OwnCases(source.shapes),
        how_to_shrink=_SMALLER,
    )


@dataclass(frozen=True)
class _Source:
    file: UserFile
    foreign: Foreign
    _tried: dict[str, Problem] = field(default_factory=dict)
    _references: dict[tuple[str, bool, bool, str], Any] = field(default_factory=dict)

    @cached_property
    def oracle(self) -> FileOracle:
        return FileOracle(UserFile(self.file.path, ModuleType("reference")), self._reference)

    def model(
        self, dtype: str, training: bool, dropout: bool = True, moves: Moves | None = None
    ) -> Any:
        with blamed(self.file.path, remedy=_REMEDY):
            built = kernelbench.built(self.file.get("Model"), self.file.module, moves)
            return kernelbench.readied(built, dtype, training, dropout)

    def with_weights(self, problem: Problem, moves: Moves | None = None) -> Any:
        foreign = problem.foreign
        assert foreign
        return self.model(
            problem.dtype, foreign.training, not foreign.trains_without_dropout, moves
        )

    def _reference(self, problem: Problem, device: str) -> Any:
        assert problem.foreign
        mode = problem.foreign.training, not problem.foreign.trains_without_dropout
        if (key := (problem.dtype, *mode, device)) not in self._references:
            self._references[key] = self.with_weights(problem).to(device)
        return self._references[key]

    def _draw(self, dtype: str, seed: int, device: str = "") -> list[Any]:
        with blamed(self.file.path, self.file.get("get_inputs"), _REMEDY):
            return kernelbench.drawn(self.file.module, dtype, seed, device)

    def _device(self, problem: Problem) -> str:
        """Where to draw the inputs and try Model. That is the CPU, if the problem is small."""
        return "cpu" if is_quick_on_the_host(problem) else self.foreign.device

    @cached_property
    def _sketch(self) -> Sketch:
        return sketch_of(partial(self._draw, "float32", 0), partial(self.model, "float32", True))

    @cached_property
    def _declared(self) -> dict[str, Any]:
        given = self._sketch.given or self._draw("float32", 0)
        if not any(map(is_array, given)):
            raise self.file.error("get_inputs", "get_inputs must return a list with a tensor.")
        draws = self._sketch.draws if self._sketch.is_seedable else [None] * len(given)
        declared = (draw or self._declare(x) for x, draw in zip(given, draws, strict=True))
        return dict(zip(self._names(len(given)), declared, strict=True))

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
        """The first input tensor's shape. It is the problem's only shape, and names the case."""
        first = next(x for x in self._declared.values() if isinstance(x, Tensor))
        assert isinstance(first.shape, tuple)
        return [tuple(filter(None, first.shape)) or (1,)]

    def inputs(self, *dims: int) -> dict[str, Any]:
        return self._declared

    def outputs(self, problem: Problem) -> list[Tensor]:
        return [Tensor(x.shape, x.dtype) for x in self._try(problem).outputs]

    def refine(self, problem: Problem) -> Problem:
        tried = self._try(problem)
        problem = replace(problem, inputs=tried.inputs, rows=tried.rows, foreign=tried.foreign)
        return replace(problem, moved_bytes=tried.held_bytes)

    def generate(self, problem: Problem, seeded: Seeded, seed: int) -> dict[int, Array]:
        return dict(enumerate(self._tensors(problem, seed)))

    def _tensors(self, problem: Problem, seed: int) -> list[Array]:
        return list(filter(is_array, self._draw(problem.dtype, seed, self._device(problem))))

    def _try(self, problem: Problem) -> Problem:
        """Complete the problem by running Model: its outputs, rows, mode and weights."""
        if problem.dtype not in self._tried:
            if not self._sketch.is_seedable:
                problem = problem.with_sources({x.name: Source("operator") for x in problem.inputs})
            outputs = _operands([x for x in self._sketch.outputs if hasattr(x, "shape")], problem)
            sketched = replace(problem, outputs=outputs, foreign=self.foreign)
            self._tried[problem.dtype] = self._in_rows(sketched) or self._whole(sketched)
            if self._device(sketched) == "cuda":
                self._references.clear()
                import_module("torch").cuda.empty_cache()  # the study's workers need that memory
        return self._tried[problem.dtype]

    def _whole(self, problem: Problem) -> Problem:
        _require_room(problem)
        return self._behaving(problem)

    def _in_rows(self, problem: Problem) -> Problem | None:
        """The problem split into independent rows. None if it has none, or can be checked whole."""
        for split in _splits(problem) if self._sketch.is_seedable else ():
            _require_room(split)
            few = split.cut(min(split.rows, PROBED_ROWS))
            with suppress(InputError):  # Model may insist on its own batch size
                found = self._behaving(few)
                if [x.shape for x in found.outputs] != [x.shape for x in few.outputs]:
                    continue
                if not dependent_result(self.oracle.exact, found, self._some_inputs(found)):
                    return found.cut(split.rows)
        return None

    def _some_inputs(self, problem: Problem) -> Sequence[Array]:
        device = self._device(problem)
        if self._sketch.is_seedable:
            return Inputs(problem, device=device).arrays("shapes")
        return [moved_to(x, device) for x in self._tensors(problem, 0)]

    def _behaving(self, problem: Problem) -> Problem:
        """Try Model in training mode, as KernelBench does, or in eval mode if its outputs vary."""
        found, behaviour = self._in_mode(problem, training=True, notes=[])
        if why := behaviour.unrepeatable:
            note = f"In training mode Model {why}, so every side runs in eval mode"
            found, behaviour = self._in_mode(problem, training=False, notes=[note])
            found = self._with_training(found)
        if still := behaviour.unrepeatable:
            raise ValueError(
                f"Model {still}, even in eval mode, so no candidate can be checked "
                "against it. Pass its random values and its state in from get_inputs()"
            )
        if not behaviour.outputs:
            raise ValueError("Model returns nothing, so there is nothing to judge")
        with blamed(self.file.path, remedy="Model must return real tensors."):
            return replace(found, outputs=_operands(behaviour.outputs, problem))

    def _with_training(self, problem: Problem) -> Problem:
        """Also check in training mode, if Model is timed in eval mode and has running statistics.

        A batch norm computes something else in training mode, which is the mode that KernelBench
        uses.
        """
        model = self.model(problem.dtype, training=True, dropout=False).to(self._device(problem))
        if not any(getattr(layer, "track_running_stats", False) for layer in model.modules()):
            return problem
        with blamed(self.file.path, model.forward, _REMEDY):
            if behaviour_of(
                model, call_of(problem, self._some_inputs(problem)).arguments
            ).unrepeatable:
                return problem
        assert problem.foreign
        notes = (*problem.foreign.notes, _ALSO_TRAINING)
        foreign = replace(problem.foreign, trains_without_dropout=True, notes=notes)
        return replace(problem, foreign=foreign)

    def _in_mode(
        self, problem: Problem, training: bool, notes: list[str]
    ) -> tuple[Problem, Behaviour]:
        model = self.model(problem.dtype, training).to(self._device(problem))
        given = call_of(problem, self._some_inputs(problem)).arguments
        before = {name: x.clone() for name, x in model.named_buffers()}
        with blamed(self.file.path, model.forward, _REMEDY):
            behaviour = behaviour_of(model, given)
        state = [
            name for name, x in model.named_buffers() if not is_identical(x, before.get(name, x))
        ]
        named = ", ".join(state[:_NAMED_BUFFERS]) + (" and more" if state[_NAMED_BUFFERS:] else "")
        if state:
            notes.append(f"Model updates {named}. No output depends on that, and it is not judged")
        if state and training:
            notes.append(_ONLY_TRAINING)
        foreign = replace(
            self.foreign,
            training=training,
            weights_bytes=sum(x.nbytes for x in (*model.parameters(), *model.buffers())),
            overwritten=behaviour.overwritten,
            notes=tuple(notes),
            ignores_inputs=behaviour.ignores_inputs,
        )
        return replace(problem, foreign=foreign), behaviour


def _require_room(problem: Problem) -> None:
    if lack := shortage(problem, False, problem.device, variants=1):
        raise ValueError(f"{lack}. {_SMALLER}")


def _operands(outputs: Sequence[Any], problem: Problem) -> tuple[Operand, ...]:
    declared = [Tensor(tuple(x.shape), dtype_of(x)) for x in outputs]
    return tuple(output_operands(declared, problem.dtype))


def _splits(problem: Problem) -> Iterator[Problem]:
    """Yield ways to split the problem into rows, along the outputs' common first axis.

    One way splits every input that has that axis. The other splits only the first such input.
    """
    counts = {x.shape[0] if x.shape else 0 for x in problem.outputs}
    if len(counts) != 1 or not (rows := counts.pop()):
        return
    names = [x.name for x in problem.inputs if x.shape[:1] == (rows,)]
    for split in dict.fromkeys(map(tuple, (names, names[:1])) if names else ()):
        inputs = tuple(replace(x, shared=x.name not in split) for x in problem.inputs)
        found = replace(problem, inputs=inputs, rows=rows)
        if chunk_rows(found, problem.device) < rows:
            yield found
