"""Make an operator of a GPU MODE task."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.seeding import seeded
from kernelstudy.base.modules import load_module, paths_beside
from kernelstudy.model.dtypes import DTYPES, Array, dtype_of
from kernelstudy.model.one_argument import packed
from kernelstudy.model.problem import Foreign, Problem, Shape, Source
from kernelstudy.oracle.operator import Operator, OwnCases, Seeded
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.behaviour import behaviour_of
from kernelstudy.problems.default_hard import DefaultHard
from kernelstudy.problems.files.user_file import UserFile, blamed
from kernelstudy.problems.foreign.task_data import Data, data_of
from kernelstudy.problems.foreign.task_file import SEED, Arguments, Task, read_task
from kernelstudy.problems.foreign.task_tolerance import (
    TaskOracle,
    allows_16_bits,
    tolerance_of,
    within_tolerance,
)

_REMEDY = "Check the task, and `set`."
_SEEDS = 1 << 16  # keeps seeds small, since some tasks add the seed to their values


def operator_of(name: str, path: Path, foreign: Foreign) -> Operator:
    source = _Source(path, read_task(path), foreign)
    hard = DefaultHard(source.oracle, source.generate, draws_in_torch=True).classes()
    return Operator(
        name=name,
        inputs=source.inputs,
        reference=source.oracle.as_reference(),
        outputs=source.outputs,
        hard=tuple(map(within_tolerance, hard)),
        forms={"torch": lambda library, shape, dtype: source.function(shape)},
        refine=source.refine,
        generate=source.generate,
        file=str(path),
        own_cases=OwnCases(lambda: list(source.cases), dtype=source.dtype()),
        how_to_shrink="Give it smaller sizes with `set`, or set cases=tests",
    )


@dataclass(frozen=True)
class _Case:
    """A case's tensors and settings, learned by drawing its inputs and running the reference."""

    inputs: dict[str, Tensor]
    outputs: list[Tensor]
    foreign: Foreign


@dataclass(frozen=True)
class _Source:
    path: Path
    task: Task
    foreign: Foreign
    _tried: dict[Shape, _Case] = field(default_factory=dict)
    _modules: dict[tuple[str, bool], ModuleType] = field(default_factory=dict)

    @cached_property
    def cases(self) -> dict[Shape, Arguments]:
        return self.task.cases({name: ast.literal_eval(x) for name, x in self.foreign.constants})

    @cached_property
    def _file(self) -> Path:
        return self.path.parent / self.task.modules["reference"]

    @cached_property
    def oracle(self) -> TaskOracle:
        file = UserFile(self._file, ModuleType("reference"))

        def form_of(problem: Problem, device: str) -> Callable[..., Any]:
            return self._judging(device, problem.packing, (x.dtype for x in problem.inputs))

        return TaskOracle(file, form_of)

    def _module(self, device: str, narrowed: bool = False) -> ModuleType:
        if (key := (device, narrowed)) not in self._modules:
            imports = paths_beside(self.path, self.task.modules)
            with blamed(self._file, remedy=_REMEDY):
                module = load_module(self._file, edit=partial(_edit, *key), imports=imports)
            _require_a_reference(self._file, module)
            self._modules[key] = module
        return self._modules[key]

    def _draw(self, dims: Shape, seed: int, device: str = "") -> Data:
        given, device = self.cases[dims], device or self.foreign.device
        given = given | ({SEED: seed % _SEEDS} if SEED in given else {})
        generate = self._module(device).generate_input
        with blamed(self._file, generate, _REMEDY), seeded(seed, device):
            return data_of(partial(generate, **given))

    def dtype(self) -> str:
        """The dtype of the first case's first float input. It is used only to name the cases."""
        dtypes = map(dtype_of, self._draw(next(iter(self.cases)), 0).tensors)
        return next((dtype for dtype in dtypes if dtype in DTYPES), DTYPES[0])

    def function(self, dims: Shape) -> Callable[..., Any]:
        """`ref_kernel` as it is written, on whichever device its inputs are."""
        case = self._try(dims)
        call = case.foreign.packing, [str(x.dtype) for x in case.outputs]
        kernels = {on: packed(self._module(on).ref_kernel, *call) for on in ("cpu", "cuda")}
        return lambda *tensors: kernels[tensors[0].device.type](*tensors)

    def _judging(self, device: str, packing: str, dtypes: Iterable[str]) -> Callable[..., Any]:
        """`ref_kernel` for checking, with float64 replaced by float32 unless an input is float64.

        A reference may sum in float64, which is not asked of a kernel. The exact results are
        computed in float64 anyway, so the replacement only widens the bound by float32's roundings.
        """
        return packed(self._module(device, "float64" not in dtypes).ref_kernel, packing, ())

    def _try(self, dims: Shape) -> _Case:
        if dims not in self._tried:
            data = self._draw(dims, 0)
            function = self._judging(self.foreign.device, data.packing, map(dtype_of, data.tensors))
            with blamed(self._file, remedy=_REMEDY):
                found = behaviour_of(function, data.tensors)
            # Random draws alone are no fault: ref_kernel may build layers, then replace their
            # weights.
            if not found.repeats:
                raise ValueError(f"ref_kernel {found.unrepeatable}, so nothing can be checked")
            foreign = replace(
                self.foreign,
                packing=data.packing,
                modules=tuple(self.task.modules.items()),
                overwritten=found.overwritten,
                ignores_inputs=found.ignores_inputs,
            )
            inputs = {f"input{at}": _declared(x) for at, x in enumerate(data.tensors)}
            outputs = [Tensor(tuple(x.shape), dtype_of(x)) for x in found.outputs]
            self._tried[dims] = _Case(inputs, outputs, foreign)
        return self._tried[dims]

    def inputs(self, *dims: int) -> dict[str, Tensor]:
        return self._try(dims).inputs

    def outputs(self, problem: Problem) -> list[Tensor]:
        return self._try(problem.dims).outputs

    def refine(self, problem: Problem) -> Problem:
        problem = problem.with_sources({x.name: Source("operator") for x in problem.inputs})
        tolerance, is_loose = self._tolerance(problem.dims)
        foreign = replace(self._try(problem.dims).foreign, allows_16_bits=is_loose)
        return replace(problem, foreign=foreign, tolerance=tolerance)

    def _tolerance(self, dims: Shape) -> tuple[tuple[float, float] | None, bool]:
        """The task's `rtol` and `atol`, and whether they let a kernel round a result to 16 bits."""
        module = self._module(self.foreign.device)
        if not hasattr(module, "check_implementation"):
            return None, False
        with blamed(self._file, remedy=_REMEDY), seeded(0, self.foreign.device):
            data = module.generate_input(**self.cases[dims])
            result = module.ref_kernel(data)
            tolerance = tolerance_of(partial(module.check_implementation, data, result))
        return tolerance, tolerance is not None and allows_16_bits(*tolerance, result)

    def generate(self, problem: Problem, seeded: Seeded, seed: int) -> dict[int, Array]:
        data = self._draw(problem.dims, seed)
        shapes = [tuple(x.shape) for x in data.tensors]
        if (data.packing, shapes) != (problem.packing, [x.shape for x in problem.inputs]):
            raise InputError(
                f"{self._file.name}: generate_input gives other shapes or numbers for another "
                "seed. Only its tensors' values may depend on the seed."
            )
        return dict(enumerate(data.tensors))


def _declared(tensor: Any) -> Tensor:
    """Declare an input. Its range is a placeholder, since generate_input makes the values."""
    return Tensor(tuple(tensor.shape), dtype_of(tensor), low=0, high=1)


def _edit(device: str, narrowed: bool, tree: ast.Module) -> None:
    """Rewrite a task's source: "cuda" to "cpu" for a CPU, and float64 to float32 if `narrowed`."""
    names = {"float64": "float32", "double": "float"} if narrowed else {}
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value="cuda" | "cuda:0") if device == "cpu":
                node.value = device
            case ast.Call(func=ast.Attribute(attr="cuda") as method):
                method.attr = device
            case ast.Attribute(attr=name) if name in names:
                node.attr = names[name]


def _require_a_reference(file: Path, module: ModuleType) -> None:
    for name in ("generate_input", "ref_kernel"):
        if not hasattr(module, name):
            raise InputError(f"{file.name}: defines no {name}. A task needs it.")
    if _checks_properties(ast.parse(file.read_bytes())):
        raise InputError(
            f"{file.name}: check_implementation does not compare with ref_kernel, so several "
            "answers may be right. Write an operator with accept(...) for this task."
        )


def _checks_properties(tree: ast.Module) -> bool:
    """Whether the task's check never calls `ref_kernel`, as for a QR, which has several answers."""
    return any(
        isinstance(x, ast.FunctionDef)
        and x.name == "check_implementation"
        and not any(isinstance(n, ast.Name) and n.id == "ref_kernel" for n in ast.walk(x))
        for x in tree.body
    )
