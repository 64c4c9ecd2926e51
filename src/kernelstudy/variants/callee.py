"""Load a user's Python function. This runs in the variant's own process."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.modules import load_module
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.model.study import Variant, family_of
from kernelstudy.variants.functions import Function
from kernelstudy.variants.launches import Launches, launches_of
from kernelstudy.variants.sampling import Skip

_EXTRAS = ("torch", "triton", "mlx")


@dataclass(frozen=True)
class Callee:
    variant: Variant
    problem: Problem
    boundary: str
    sources: Path

    @property
    def _entry_point(self) -> tuple[str, str]:
        """A file or a module, and the function's name."""
        place, _, name = self.variant.source[self.problem.operator].rpartition(":")
        return place, name

    @property
    def _what(self) -> str:
        return f"variant '{self.variant.name}' ({Path(self._entry_point[0]).name})"

    def load(self) -> Function:
        variant, (place, name) = self.variant, self._entry_point
        if variant.packages and not any(isinstance(f, _Frozen) for f in sys.meta_path):
            folders = {top: (self.sources / path).parent for top, path in variant.packages.items()}
            sys.meta_path.insert(0, _Frozen(folders))
        if variant.arrays in _EXTRAS and not importlib.util.find_spec(variant.arrays):
            raise self._missing(variant.arrays)
        if place.endswith(".py"):
            root = self.sources / "variants" / family_of(variant.name)
            module = load_module(self.sources / place, root)
        else:
            module = importlib.import_module(place)
        function = getattr(module, name, None)
        if not callable(function):
            raise InputError(f"{self._what} has no function {name}. Name one that it defines.")
        return Function(
            partial(function, **variant.params) if variant.params else function,
            variant.arrays,
            self.boundary,
            takes_out=self._takes_out(function),
            scalars=self.problem.scalars,
            changes=variant.may_change(self.problem),
        )

    def build(self, device: str, stand_in: bool, gpu_lock: Path) -> Launches:
        """Import it now, so that a mistake stops the run before any timing."""
        try:
            function = self.load()
        except ModuleNotFoundError as error:
            raise self._missing(str(error.name).partition(".")[0]) from None
        except (InputError, MissingError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [f for f in frames if Path(f.filename).is_relative_to(self.sources)] or frames
            place = f"{Path(own[-1].filename).name}:{own[-1].lineno}"
            problem = f"{type(error).__name__}: {error}"
            raise InputError(
                f"{place}: {self._what} cannot be imported: {problem}. Fix it."
            ) from None
        if self.variant.arrays == "mlx":
            _require_mlx(device, stand_in, self.boundary)
        if self.variant.arrays == "torch" and device == "cuda" and not stand_in:
            return launches_of(function, self.problem, gpu_lock, self.variant.name)
        return Launches()

    def _takes_out(self, function: object) -> bool:
        try:
            signature = inspect.signature(function)  # type: ignore[arg-type]
        except (TypeError, ValueError):  # a built-in
            return False
        problem, params = self.problem, self.variant.params
        takes_out = "out" in signature.parameters and self.variant.arrays != "mlx"
        takes_out &= bool(problem.outputs)
        given = arguments([operand.name for operand in problem.inputs], problem.scalars)
        try:
            signature.bind(*given, **params, **({"out": None} if takes_out else {}))
        except TypeError as error:
            written = ", ".join([*map(str, given), *(f"{param}=..." for param in params)])
            raise InputError(
                f"{self._what} cannot be called as ({written}): {error}. "
                "Fix its arguments, or its params."
            ) from None
        return takes_out

    def _missing(self, module: str) -> MissingError:
        remedy = f"kernelstudy[{module}]" if module in _EXTRAS else "it, or put it beside the file"
        if self.variant.interpreter:
            remedy = "it for the variant's own interpreter"
        return MissingError(
            f"{self._what} needs {module}, which is not installed. Install {remedy}."
        )


def _require_mlx(device: str, stand_in: bool, boundary: str) -> None:
    import mlx.core as mx

    if device == "cuda" and not mx.cuda.is_available():
        raise (Skip if stand_in else MissingError)("MLX finds no CUDA: install mlx[cuda].")
    if boundary == "native":
        raise Skip("MLX has no native boundary")


@dataclass(frozen=True)
class _Frozen(MetaPathFinder):
    """Finds a variant's packages in their frozen copies, whatever it does to sys.path."""

    folders: Mapping[str, Path]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self.folders:
            return None
        spec = PathFinder.find_spec(fullname, [str(self.folders[fullname])])
        if spec and spec.submodule_search_locations:  # a namespace would look at sys.path again
            spec.submodule_search_locations = [str(self.folders[fullname] / fullname)]
        return spec
