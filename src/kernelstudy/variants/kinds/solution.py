"""`solution: solution.json`, unpacked and loaded in a process of its own."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.modules import load_module
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.kinds import python
from kernelstudy.variants.kinds.python_loader import Callee
from kernelstudy.variants.kinds.solution_file import Solution, read_solution
from kernelstudy.variants.sampler import Skip

_UNITS = (".c", ".cc", ".cpp", ".cxx", ".cu")


class SolutionCallee(Callee):
    def _load(self) -> Function:
        solution = read_solution(self.sources / self._entry_point[0])
        if solution.needs_gpu and self.device != "cuda" and not _is_interpreted(solution):
            raise Skip(f"{solution.languages[0]} needs a GPU, and `device: cuda`")
        folder = self.builds / "solutions" / self.variant.name / self.problem.operator
        for source in solution.sources:
            file, data = folder / source.path, source.content.encode()
            if not file.exists() or file.read_bytes() != data:  # a new date would mean a new build
                write_bytes(file, data)
        entry, symbol = solution.entry_point
        built = solution.is_compiled
        module = _extension(solution, folder) if built else load_module(folder / entry, folder)
        if not callable(function := getattr(module, symbol, None)):
            raise InputError(f"{self._what} has no function {symbol} in {entry}.")
        fills = solution.spec.destination_passing_style
        return Function(
            _filling(function, len(self.problem.outputs)) if fills else function,
            "torch",
            self.boundary,
            fills,
            self.problem.scalars,
            changes=self.variant.may_change(self.problem),
        )


def _is_interpreted(solution: Solution) -> bool:
    return "TRITON_INTERPRET" in os.environ and set(solution.languages) <= {"triton", "pytorch"}


def _filling(function: Callable[..., Any], outputs: int) -> Callable[..., Any]:
    """Its outputs follow its inputs."""
    if outputs == 1:
        return lambda *inputs, out: function(*inputs, out)
    return lambda *inputs, out: function(*inputs, *out)


def _extension(solution: Solution, folder: Path) -> Any:
    from torch.utils.cpp_extension import load

    options, files = solution.options, [folder / source.path for source in solution.sources]
    return load(
        f"solution_{folder.name}",
        [str(file) for file in files if file.suffix in _UNITS],
        extra_cflags=options.cflags,
        extra_cuda_cflags=options.cuda_cflags,
        extra_ldflags=options.ld_flags + (["-lcublas"] if "cublas" in solution.languages else []),
        extra_include_paths=[str(folder)],
        with_cuda=solution.needs_gpu,
    )


KIND = replace(python.kind(SolutionCallee), devices=("cpu", "cuda"), differentiates=False)
