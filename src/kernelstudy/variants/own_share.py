"""How much of a call's time goes to kernels that the variant itself defines."""

import re
import stat
from collections.abc import Iterable, Iterator, Sequence

from kernelstudy.model.kinds import capabilities
from kernelstudy.model.records import Kernel
from kernelstudy.model.study import family_of
from kernelstudy.variants.calls.native_calls import NativeShare
from kernelstudy.variants.definition import Task
from kernelstudy.variants.sampler import Sampler

_CODE = (".py", ".json", ".cu", ".cuh", ".h")


def own_share_of(task: Task, sampler: Sampler, kernels: Sequence[Kernel]) -> float | None:
    """The share of a call's time in the variant's own kernels, or None if it cannot be measured.

    On CUDA, `kernels` lists what one call launched.
    """
    if task.device == "cuda":
        return on_a_gpu(kernels, _code_of(task))
    if capabilities(task.variant.kind).compiled:
        return 1.0
    return sampler.probe(NativeShare()) if task.device == "cpu" else None


def _code_of(task: Task) -> Iterator[str]:
    """The text of the variant's source files.

    Read-only files are spares: they were copied in case the variant needs them, and the run stores
    each one that gets opened. To keep unused ones out of the run, a spare is opened here only if a
    build names it.
    """
    name = family_of(task.variant.name)
    recipes = (task.builds / "extensions" / name).glob("*/build.ninja")
    built = "".join(recipe.read_text(errors="replace") for recipe in recipes)
    for file in (task.sources / "variants" / name).rglob("*"):
        is_needed = file.lstat().st_mode & stat.S_IWUSR and not file.is_symlink()
        if file.suffix in _CODE and file.is_file() and (is_needed or file.name in built):
            yield file.read_text(errors="replace")


def on_a_gpu(kernels: Sequence[Kernel], sources: Iterable[str]) -> float | None:
    """The share of the GPU's busy time in kernels whose names one of `sources` defines."""
    defined: set[str] = set()
    for text in sources:
        defined.update(re.findall(r"def\s+(\w+)\s*\(", text))
        for head in re.findall(r"__global__[^;{]*", text):
            defined.update(re.findall(r"(\w+)\s*\(", head))
    outside_torch = (k for k in kernels if not k.name.removeprefix("void ").startswith("at::"))
    own_us = sum(kernel.time_us for kernel in outside_torch if kernel.function in defined)
    total_us = sum(kernel.time_us for kernel in kernels)
    return own_us / total_us if total_us else None
