"""`solution: solution.json`: unpack a benchmark's solution file, and load it in its own process."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.modules import load_module
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.kinds import python
from kernelstudy.variants.kinds.python_loader import Callee
from kernelstudy.variants.kinds.solution_file import Solution, read_solution

_UNITS = (".c", ".cc", ".cpp", ".cxx", ".cu")


class SolutionCallee(Callee):
    def _load(self) -> Function:
        solution = read_solution(self.sources / self._entry_point[0])
        if solution.needs_gpu and self.device != "cuda" and not _is_interpreted(solution):
            raise Skip(f"{solution.languages[0]} needs a GPU, and `device: cuda`")
        folder = self.builds / "solutions" / self.variant.name / self.problem.operator
        for source in solution.sources:
            file, data = folder / source.path, source.content.encode()
            if not file.exists() or file.read_bytes() != data:  # a new mtime would force a rebuild
                write_bytes(file, data)
        entry, symbol = solution.entry_point
        if solution.is_compiled:
            module = _extension(solution, folder)
        else:
            module = self._imported(load_module, folder / entry, folder)
        if not callable(function := getattr(module, symbol, None)):
            raise InputError(f"{self._what} has no function {symbol} in {entry}.")
        if fills := solution.spec.destination_passing_style:
            count = len(self.problem.outputs)
            zeroed = solution.is_sol_execbench
            function = _filling(_given_zeros(function, count) if zeroed else function, count)
        return Function(
            function,
            "torch",
            self.boundary,
            fills,
            self.problem.scalars,
            changes=self.variant.may_change(self.problem),
        )


def _is_interpreted(solution: Solution) -> bool:
    return "TRITON_INTERPRET" in os.environ and set(solution.languages) <= {"triton", "pytorch"}


def _filling(function: Callable[..., Any], outputs: int) -> Callable[..., Any]:
    """Adapt a function that takes its outputs after its inputs to one that takes `out`."""
    if outputs == 1:
        return lambda *inputs, out: function(*inputs, out)
    return lambda *inputs, out: function(*inputs, *out)


def _given_zeros(function: Callable[..., Any], outputs: int) -> Callable[..., Any]:
    """Zero the outputs before a call, as SOL-ExecBench does, since a solution may add to them.

    The first call also runs on outputs full of NaN, to see whether this solution needs zeros. If
    so, later calls zero the outputs inside the timer, just as the reference pays for any zeroing of
    its own. If not, later calls skip that.
    """
    import torch

    needs_zeros: bool | None = None

    def call(*given: Any) -> None:
        nonlocal needs_zeros
        if needs_zeros is False:
            function(*given)
            return
        if needs_zeros is None:
            copies = [x.clone() if torch.is_tensor(x) else x for x in given]
            for x in copies[-outputs:]:
                x.fill_(torch.nan if x.is_floating_point() else 1)
            function(*copies)
        for x in given[-outputs:]:
            x.zero_()
        function(*given)
        if needs_zeros is None:
            needs_zeros = not all(map(_agree, given[-outputs:], copies[-outputs:]))

    return call


def _agree(one: Any, other: Any) -> bool:
    if not one.is_floating_point():
        return bool(one.equal(other))
    one, other = one.float(), other.float()  # allow 1%, since atomics add in any order
    alike = one.isnan().equal(other.isnan())
    return bool(
        alike and (one - other).nan_to_num(0).norm() <= one.nan_to_num(0, 0, 0).norm() / 100
    )


def _extension(solution: Solution, folder: Path) -> Any:
    import torch
    from torch.utils.cpp_extension import load

    options = solution.options(torch.cuda.get_device_capability() if solution.needs_gpu else None)
    files = [folder / source.path for source in solution.sources]
    return load(
        f"solution_{folder.name}",
        [str(file) for file in files if file.suffix in _UNITS],
        extra_cflags=options.cflags,
        extra_cuda_cflags=options.cuda_cflags,
        extra_ldflags=options.ld_flags + (["-lcublas"] if "cublas" in solution.languages else []),
        extra_include_paths=[str(folder)],
        with_cuda=solution.needs_gpu,
    )


KIND = replace(python.kind(SolutionCallee), differentiates=False)
