"""`baseline: copy`: each device's fastest known way to move an operator's bytes."""

from collections.abc import Sequence
from functools import reduce
from operator import xor
from typing import Any

from kernelstudy.base.scrub import scrub
from kernelstudy.method.copying import Piece, pieces, target
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.libraries import Entry, load_library, store_binary, stored_binary
from kernelstudy.variants.ptx import launched_ptx
from kernelstudy.variants.sampling import Bind, Skip
from kernelstudy.variants.toolchain import compile_text

_SERIAL_BYTES = 256 << 10  # less than this is moved sooner than threads wake
_SOURCE = """\
#include <stdint.h>
#include <string.h>

// One thread's share of each piece.
static void move(void *const *buffers, int64_t share) {{
  auto at = [=](int index) {{ return static_cast<uint8_t *>(buffers[index]); }};
{pieces}}}

extern "C" void copy(void *const *buffers, const int64_t *) {{
{pragma}
  for (int64_t i = 0; i < {threads}; ++i) move(buffers, i);
}}
"""


def cpp_source(task: Task) -> str:
    parts = pieces(task.problem)
    size_bytes = sum(part.stop - part.start for part in parts)
    threads = task.threads if size_bytes >= _SERIAL_BYTES else 1
    return _SOURCE.format(
        pragma=f"#pragma omp parallel for num_threads({threads})" if threads > 1 else "",
        pieces="".join(_cpp_piece(task.problem, part, threads) for part in parts),
        threads=threads,
    )


def _cpp_piece(problem: Problem, piece: Piece, threads: int) -> str:
    size = piece.stop - piece.start
    step = -(-size // (64 * threads)) * 64
    lines = [f"const int64_t n = {size} - a < {step} ? {size} - a : {step};"]
    if piece.result is not None:
        place = f"at({target(problem, piece.result)}) + {piece.start} + a"
        lines.append(f"uint8_t *__restrict out = {place};")
    starts = [f"at({index}) + {first} + a" for index, first in piece.sources]
    each = "for (int64_t i = 0; i < n; ++i)"
    if piece.inverted:
        lines.append(f"{each} out[i] = ~out[i];")
    elif piece.result is None:
        lines += [f"const uint8_t *in = {starts[0]};", "uint8_t fold = 0;"]
        lines += [f"{each} fold ^= in[i];", "[[maybe_unused]] volatile uint8_t kept = fold;"]
    elif len(starts) == 1:
        lines.append(f"memcpy(out, {starts[0]}, n);")
    elif not starts:
        lines.append("memset(out, 0, n);")
    else:
        lines += [f"const uint8_t *in{k} = {start};" for k, start in enumerate(starts)]
        lines.append(f"{each} out[i] = {' ^ '.join(f'in{k}[i]' for k in range(len(starts)))};")
    body = "".join(f"    {line}\n" for line in lines)
    return f"  if (const int64_t a = share * {step}; a < {size}) {{\n{body}  }}\n"


def build(task: Task) -> Build:
    if not pieces(task.problem):
        raise Skip("this case writes nothing, so it has no copy")
    if task.device == "cuda":
        return launched_ptx(task, _cuda_copy(task))
    if task.device == "metal":
        return Build()
    source = cpp_source(task)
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
    """One launch where a piece is the whole output; several pieces also pay for being joined."""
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
            sources.append(zero)  # MLX would share the memory of a plain copy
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
