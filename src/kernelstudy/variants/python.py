"""`python: file.py:function`."""

import importlib.util
import inspect
import traceback
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.modules import load_module
from kernelstudy.model.records import Build
from kernelstudy.model.study import family_of
from kernelstudy.variants.definition import Kind, Skip, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.ptx import launched_ptx

_EXTRAS = ("torch", "triton", "mlx")


def load(task: Task, made: Build) -> Function:
    file, name = task.entry_point
    variant = task.variant
    if variant.arrays in _EXTRAS and not importlib.util.find_spec(variant.arrays):
        raise _missing(task, variant.arrays)
    module = load_module(task.sources / file, task.sources / "variants" / family_of(variant.name))
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{_what(task)} has no function {name}. Name one that it defines.")
    takes_out = _takes_out(task, function)
    bound = partial(function, **variant.params) if variant.params else function
    return Function(bound, variant.arrays, takes_out, variant.inplace)


def build(task: Task) -> Build:
    """Import it now, so that a mistake stops the run before any timing."""
    try:
        function = load(task, Build())
    except ModuleNotFoundError as error:
        raise _missing(task, str(error.name).partition(".")[0]) from None
    except (InputError, MissingError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if Path(f.filename).is_relative_to(task.sources)] or frames
        place = f"{Path(own[-1].filename).name}:{own[-1].lineno}"
        problem = f"{type(error).__name__}: {error}"
        raise InputError(
            f"{place}: {_what(task)} cannot be imported: {problem}. Mend it."
        ) from None
    if task.variant.arrays == "mlx" and task.device == "cuda":
        import mlx.core as mx

        if not mx.cuda.is_available():
            raise (Skip if task.stand_in else MissingError)("MLX finds no CUDA: install mlx[cuda].")
    if task.variant.arrays == "mlx" and task.case.boundary == "native":
        raise Skip("MLX has no native boundary")
    return launched_ptx(task, function) if task.variant.arrays == "torch" else Build()


def _takes_out(task: Task, function: object) -> bool:
    try:
        signature = inspect.signature(function)  # type: ignore[arg-type]
    except (TypeError, ValueError):  # a built-in
        return False
    takes_out = "out" in signature.parameters and task.variant.arrays != "mlx"
    names = [operand.name for operand in task.op.operands]
    try:
        signature.bind(*names, **task.variant.params, **({"out": None} if takes_out else {}))
    except TypeError as error:
        arguments = ", ".join([*names, *(f"{param}=..." for param in task.variant.params)])
        raise InputError(
            f"{_what(task)} cannot be called as ({arguments}): {error}. "
            "Mend its arguments, or its params."
        ) from None
    return takes_out


def _what(task: Task) -> str:
    return f"variant '{task.variant.name}' ({Path(task.entry_point[0]).name})"


def _missing(task: Task, module: str) -> MissingError:
    remedy = f"kernelstudy[{module}]" if module in _EXTRAS else "it, or put it beside the file"
    return MissingError(f"{_what(task)} needs {module}, which is not installed. Install {remedy}.")


KIND = Kind(load, build, native_on=("cuda",))
