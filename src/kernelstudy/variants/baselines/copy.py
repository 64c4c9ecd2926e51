"""`baseline: copy`: move an operator's bytes as fast as we know how, and compute nothing.

`method/copying.py` splits that work into *pieces*: ranges of a result's bytes, each of which gets
the XOR of some ranges of the inputs.
"""

from collections.abc import Sequence
from functools import reduce
from operator import xor
from typing import Any

from kernelstudy.base.scrub import scrub
from kernelstudy.method.copying import Piece, pieces
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import Build
from kernelstudy.variants.baselines.copy_cpu import cpp_source
from kernelstudy.variants.calls.c_entries import Entry, load_library, store_binary, stored_binary
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.sampler import Bind
from kernelstudy.variants.toolchains.cxx import compile_text
from kernelstudy.variants.toolchains.ptx import launched_ptx


def build(task: Task) -> Build:
    if not pieces(task.problem):
        raise Skip("this case writes nothing, so it has no copy")
    if task.device == "cuda":
        return launched_ptx(task, _cuda_copy(task))
    if task.device == "metal":
        return Build()
    source = cpp_source(task.problem, task.threads)
    library, command = compile_text(source, task.builds)
    binary = store_binary(task, library.read_bytes())
    return Build(binary, tuple(map(scrub, command)), (task.keep_code(source, ".cpp"),))


def load(task: Task, made: Build) -> Bind:
    if task.device == "cpu":
        return Entry(task, load_library(stored_binary(task, made.binary)), "copy")
    return _cuda_copy(task) if task.device == "cuda" else _mlx_copy(task)


def _cuda_copy(task: Task) -> Function:
    from kernelstudy.variants.baselines.copy_triton import launcher, new_sink

    copy = launcher(task.problem, new_sink("cuda"))
    return Function(copy, "torch", task.boundary, takes_out=True)


def _mlx_copy(task: Task) -> Function:
    """Write the copy in MLX. An output that is made of several pieces needs a concatenation."""
    import mlx.core as mx

    problem, parts = task.problem, pieces(task.problem)
    item = min(operand.itemsize for operand in (*problem.inputs, *problem.outputs))
    word = getattr(mx, f"int{8 * item}")
    zero = mx.array(0, word)

    def move(flat: Sequence[Any], piece: Piece, alone: bool) -> Any:
        size = (piece.stop - piece.start) // item
        sources = [flat[index][first // item :][:size] for index, first in piece.sources]
        if piece.inverted:
            return ~sources[0]
        if len(sources) == 1 and alone:
            sources.append(zero)  # XOR with zero, or MLX would alias the input and move nothing
        return reduce(xor, sources) if sources else mx.zeros(size, word)

    def filled(flat: Sequence[Any], at: int, result: Operand) -> Any:
        own = [piece for piece in parts if piece.result == at]
        moved = [move(flat, piece, len(own) == 1) for piece in own] or [mx.zeros(0, word)]
        dtype = getattr(mx, "bool_" if result.dtype == "bool" else result.dtype)
        return mx.concatenate(moved).view(dtype).reshape(result.shape)

    def copy(*inputs: Any) -> Any:
        flat = [array.reshape(-1).view(word) for array in inputs]
        results = [filled(flat, at, result) for at, result in enumerate(problem.results)]
        if read := [move(flat, piece, False).max() for piece in parts if piece.result is None]:
            results = mx.depends(results, read)
        for index, final in zip(problem.mutated, results[len(problem.outputs) :], strict=True):
            inputs[index][...] = final
        return results[: len(problem.outputs)]

    return Function(copy, "mlx")


KIND = Kind(
    load,
    build,
    native_on=("cpu", "cuda"),
    libraries=lambda _, device, boundary: ("torch", "triton") if device == "cuda" else (),
    needs_compiler=True,
)
