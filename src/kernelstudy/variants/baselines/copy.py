"""`baseline: copy`: each device's plainest way to move an operator's bytes."""

from collections.abc import Sequence
from functools import reduce
from operator import xor
from typing import Any

from kernelstudy.base.scrub import scrub
from kernelstudy.method.copying import Piece, pieces, why_no_copy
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
using T = uint{bits}_t;

static void move(void *const *buffers, int64_t from, int64_t to) {{
  T *__restrict out = static_cast<T *>(buffers[{output}]);
  auto in = [=](int index) {{ return static_cast<const T *>(buffers[index]); }};
{pieces}}}

extern "C" void copy(void *const *buffers, const int64_t *) {{
{pragma}
  for (int64_t i = 0; i < {threads}; ++i) move(buffers, i * {step}, (i + 1) * {step});
}}
"""


def cpp_source(task: Task) -> str:
    parts, item = pieces(task.problem), task.problem.outputs[0].itemsize
    size = parts[-1].stop
    threads = task.threads if size * item >= _SERIAL_BYTES else 1
    return _SOURCE.format(
        pragma=f"#pragma omp parallel for num_threads({threads})" if threads > 1 else "",
        bits=8 * item,
        output=len(task.problem.inputs),
        pieces="".join(map(_cpp_piece, parts)),
        threads=threads,
        step=-(-size // (64 * threads)) * 64,
    )


def _cpp_piece(piece: Piece) -> str:
    starts = [f"in({index}) + (a + {first - piece.start})" for index, first in piece.sources]
    if len(starts) == 1:
        body = f"memcpy(out + a, {starts[0]}, (b - a) * sizeof(T));"
    elif not starts:
        body = "memset(out + a, 0, (b - a) * sizeof(T));"
    else:
        names = "".join(f"const T *s{k} = {start}; " for k, start in enumerate(starts))
        fold = " ^ ".join(f"s{k}[i]" for k in range(len(starts)))
        body = f"{names}for (int64_t i = 0; i < b - a; ++i) out[a + i] = {fold};"
    a, b = piece.start, piece.stop
    limits = f"int64_t a = from > {a} ? from : {a}, b = to < {b} ? to : {b}"
    return f"  if ({limits}; a < b) {{\n    {body}\n  }}\n"


def build(task: Task) -> Build:
    if reason := why_no_copy(task.problem):
        raise Skip(reason)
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
    parts = pieces(task.problem)
    first, output = task.problem.inputs[0], task.problem.outputs[0]
    alike = (first.shape, first.dtype) == (output.shape, output.dtype)
    if alike and [part.sources for part in parts] == [((0, 0),)]:
        return Function(lambda x, *cached, out: out.copy_(x), "torch", task.boundary, True)
    from kernelstudy.variants.baselines.copy_triton import launcher

    return Function(launcher(parts), "torch", task.boundary, takes_out=True)


def _mlx_copy(task: Task) -> Function:
    """One launch where a piece is the whole output; several pieces also pay for being joined."""
    import mlx.core as mx

    parts, output = pieces(task.problem), task.problem.outputs[0]
    word = getattr(mx, f"int{8 * output.itemsize}")
    zero = mx.array(0, word)

    def move(flat: Sequence[Any], piece: Piece) -> Any:
        size = piece.stop - piece.start
        sources = [flat[index][first : first + size] for index, first in piece.sources]
        if len(sources) == 1 and len(parts) == 1:
            sources.append(zero)  # MLX would share the memory of a plain copy
        return reduce(xor, sources) if sources else mx.zeros(size, word)

    def copy(*inputs: Any) -> Any:
        flat = [array.reshape(-1).view(word) for array in inputs]
        joined = mx.concatenate([move(flat, piece) for piece in parts])
        return joined.view(getattr(mx, output.dtype)).reshape(output.shape)

    return Function(copy, "mlx")


KIND = Kind(
    load,
    build,
    native_on=("cpu", "cuda"),
    libraries=lambda _, device, boundary: ("torch", "triton") if device == "cuda" else (),
    needs_compiler=True,
)
