"""Load a user's Python function. This runs in the variant's own process."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelstudy.base.errors import CompileError, InputError, MissingError
from kernelstudy.base.modules import load_module, paths_beside
from kernelstudy.model.one_argument import packed
from kernelstudy.model.problem import Problem, Scalar, arguments
from kernelstudy.model.study import Param, Variant, family_of
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.failures import Raised, Skip, is_compilers, is_out_of_memory
from kernelstudy.variants.kinds.module_classes import model_problem
from kernelstudy.variants.toolchains.torch_extensions import (
    compiler_lines,
    forget_failed_builds,
    noting_output,
    own_extensions,
)
from kernelstudy.variants.toolchains.triton_launches import Launches, launches_of

_EXTRAS = ("torch", "triton", "mlx")
_IMMUTABLE = ("mlx", "jax")
_modules: dict[tuple[Path, str], ModuleType] = {}  # each file's latest import, for each operator
_streams: list[object] = []


@dataclass(frozen=True)
class Callee:
    variant: Variant
    problem: Problem
    boundary: str
    sources: Path
    builds: Path
    device: str  # where the function's tensors are: "cpu" or "cuda"

    @property
    def _entry_point(self) -> tuple[str, str]:
        """A file or a module, and the function's name."""
        place, _, name = self.variant.source[self.problem.operator].rpartition(":")
        return place, name

    @property
    def _what(self) -> str:
        return f"variant '{self.variant.name}' ({Path(self._entry_point[0]).name})"

    @property
    def _extensions(self) -> Path:
        return self.builds / "extensions" / family_of(self.variant.name)

    def load(self) -> Function:
        # With `cache=True`, Numba would otherwise write among the run's stored sources. No other
        # process may read that cache, since it names modules that exist only in this one.
        os.environ["NUMBA_CACHE_DIR"] = str(self.builds / "numba" / uuid.uuid4().hex)
        with own_extensions(self._extensions):
            return self._load()

    def _load(self) -> Function:
        variant, (place, name) = self.variant, self._entry_point
        if variant.packages and not any(isinstance(f, _Frozen) for f in sys.meta_path):
            folders = {top: (self.sources / path).parent for top, path in variant.packages.items()}
            sys.meta_path.insert(0, _Frozen(folders))
        if not importlib.util.find_spec(variant.arrays):
            raise self._missing(variant.arrays)
        model = model_problem(self.problem, self.sources)
        if place.endswith(".py"):
            root = self.sources / "variants" / family_of(variant.name)
            imports = paths_beside(self.sources / self.problem.file, self.problem.modules)
            load = model.load if model else partial(load_module, imports=imports)
            module = self._imported(load, self.sources / place, root)
        else:
            module = importlib.import_module(place)
        function = getattr(module, name, None)
        if not callable(function):
            raise InputError(
                f"{self._what} has no function or class {name}. "
                "Define it, or name another after the colon, as in FILE:NAME."
            )
        hardened = None
        if isinstance(function, type) and hasattr(function, "forward"):
            if not model:
                raise InputError(
                    f"{self._what} is a module class, which only a KernelBench problem can "
                    "build. Name a function."
                )
            function, hardened = model.instance(function, self.device)
        elif model and model.foreign.weights_bytes:
            raise Skip("a function cannot get the weights of Model; a module class can")
        changes = variant.may_change(self.problem)
        if self.problem.packing:
            call_for = partial(_with_one_argument, partial(function, **variant.params))
            call = call_for(self.problem)
            return Function(call, "torch", self.boundary, changes=changes, call_for=call_for)
        scalars, named, takes_out = self._arguments(function)
        keywords = named | variant.params
        forward = Function(
            partial(function, **keywords) if keywords else function,
            variant.arrays,
            self.boundary,
            takes_out,
            scalars,
            changes=changes,
            hardened=hardened and (lambda hardening: partial(hardened(hardening), **keywords)),
        )
        return for_its_pass(forward, self.problem)

    def _imported(
        self, load: Callable[[Path, Path], ModuleType], file: Path, root: Path
    ) -> ModuleType:
        """Import a new copy of the module. If that raises, return the previous copy, if any.

        Some modules can be imported only once in a process: a second `torch.library.define` raises,
        as does a second `set_start_method`.
        """
        # Keep the current streams alive. The file may replace sys.stdout by a new wrapper of its
        # buffer, and the old wrapper would close that buffer when garbage-collected.
        _streams.extend((sys.stdout, sys.stderr))
        key = file, self.problem.operator
        try:
            _modules[key] = load(file, root)
        except Exception:
            if key not in _modules:
                raise
        return _modules[key]

    def build(self, device: str, stand_in: bool) -> Launches:
        """Import the variant now, so that a mistake stops the run before any timing."""
        try:
            return self._build(device, stand_in)
        except BaseException:
            # The user may install what was missing, and then try again.
            forget_failed_builds(self._extensions)
            raise

    def _build(self, device: str, stand_in: bool) -> Launches:
        with noting_output() as printed:
            try:
                function = self.load()
            except ModuleNotFoundError as error:
                raise self._missing(str(error.name).partition(".")[0]) from None
            except (InputError, MissingError, Raised, Skip):
                raise
            except (Exception, SystemExit) as error:  # a script may end in sys.exit()
                if is_out_of_memory(error) and not is_compilers(error):
                    raise
                raise self._not_imported(error, printed()) from None
        if self.variant.arrays == "mlx":
            _require_mlx(device, stand_in, self.boundary)
        if self.variant.arrays == "jax":
            _require_jax(self.problem, stand_in, self.boundary)
        if self.variant.arrays == "torch" and device == "cuda" and not stand_in:
            return launches_of(function, self.problem, self.variant.name)
        return Launches()

    def _not_imported(self, error: BaseException, printed: str) -> CompileError:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if self._is_own(Path(f.filename))] or frames
        place = f"{Path(own[-1].filename).name}:{own[-1].lineno}"
        if isinstance(error, SyntaxError):  # it has no file name or line if the file is UTF-16
            place = f"{Path(error.filename or self._entry_point[0]).name}:{error.lineno or 1}"
        said = printed + str(error) if is_compilers(error) else str(error)
        problem = f"{type(error).__name__}: {compiler_lines(said)}"
        output = printed + "".join(traceback.format_exception_only(error))
        return CompileError(f"{place}: {self._what} cannot be imported: {problem}. Fix it.", output)

    def _is_own(self, file: Path) -> bool:
        return file.is_relative_to(self.sources) or file.is_relative_to(self.builds)

    def _arguments(self, function: object) -> tuple[Sequence[Scalar], dict[str, Param], bool]:
        """The function's positional scalars, its keyword scalars, and whether it takes `out`."""
        problem, params = self.problem, self.variant.params
        try:
            signature = inspect.signature(getattr(function, "forward", function))  # type: ignore[arg-type]
        except (TypeError, ValueError):  # a built-in
            return problem.scalars, {}, False
        out = signature.parameters.get("out")
        takes_out = bool(out and problem.outputs) and self.variant.arrays not in _IMMUTABLE
        if out and problem.pass_ != "forward":
            if out.default is out.empty:
                raise Skip("autograd needs it to return its output, and it only fills `out`")
            takes_out = False
        names = [operand.name for operand in problem.forward_inputs]
        # Scalars after the last tensor are passed by keyword if the function names them, since the
        # variant's `params` may come before them. A kernel for a shipped operator may also leave
        # them out, and hard-code their values.
        leading = [s for count, s in enumerate(problem.scalars) if s.place - count < len(names)]
        last: dict[str, Param] = {s.name: s.value for s in problem.scalars[len(leading) :]}
        ways: list[tuple[Sequence[Scalar], dict[str, Param]]] = [(problem.scalars, {})]
        if last and last.keys() <= signature.parameters.keys():
            ways.insert(0, (leading, last))
        if problem.shipped_name:
            ways.append((leading, {}))
        errors = []
        for scalars, named in ways:
            keywords = named | params | ({"out": ""} if takes_out else {})
            try:
                signature.bind(*arguments(names, scalars), **keywords)
                return scalars, named, takes_out
            except TypeError as error:
                errors.append(error)
        given = arguments(names, problem.scalars)
        written = ", ".join([*map(str, given), *(f"{param}=..." for param in params)])
        raise InputError(
            f"{self._what} cannot be called as ({written}): {errors[0]}. "
            "Fix its arguments, or its params."
        )

    def _missing(self, module: str) -> MissingError:
        remedy = f"kernelstudy[{module}]" if module in _EXTRAS else "it, or put it beside the file"
        if module == "jax":
            remedy = "it"
        if self.variant.interpreter:
            remedy = "it for the variant's own interpreter"
        return MissingError(
            f"{self._what} needs {module}, which is not installed. Install {remedy}."
        )


def _with_one_argument(function: Callable[[Any], Any], problem: Problem) -> Callable[..., Any]:
    return packed(function, problem.packing, [output.dtype for output in problem.outputs])


def _require_mlx(device: str, stand_in: bool, boundary: str) -> None:
    import mlx.core as mx

    if device == "cuda" and not mx.cuda.is_available():
        raise (Skip if stand_in else MissingError)("MLX finds no CUDA: install mlx[cuda].")
    if boundary == "native":
        raise Skip("MLX has no native boundary")


def _require_jax(problem: Problem, stand_in: bool, boundary: str) -> None:
    if stand_in:
        raise Skip("JAX is checked only on the real device")
    if boundary == "native":
        raise Skip("JAX has no native boundary")
    if problem.mutated:
        raise Skip("JAX cannot update an input in place")


@dataclass(frozen=True)
class _Frozen(MetaPathFinder):
    """Imports a variant's packages from the run's stored copies, whatever sys.path holds."""

    folders: Mapping[str, Path]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self.folders:
            return None
        spec = PathFinder.find_spec(fullname, [str(self.folders[fullname])])
        if spec and spec.submodule_search_locations:  # a namespace package would search sys.path
            spec.submodule_search_locations = [str(self.folders[fullname] / fullname)]
        return spec
