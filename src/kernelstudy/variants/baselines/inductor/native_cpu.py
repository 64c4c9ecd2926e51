"""Inductor's `native` boundary on a CPU: its own compiled kernels, behind one C entry point.

`native` times the kernels without Python. So Inductor's Python wrapper is run once, with its
kernels replaced by functions that record their order and arguments. From that record we generate a
C function that makes the same calls, and takes buffers as any `cpp` variant does.
"""

import ctypes
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernelstudy.model.records import Build
from kernelstudy.variants.calls.c_entries import Entry, load_library, store_binary, stored_binary
from kernelstudy.variants.definition import Task
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.sampler import Bind
from kernelstudy.variants.toolchains.cxx import compile_text
from kernelstudy.variants.toolchains.disassembly import with_disassembly

_OUTSIDE_CALL = re.compile(r"^\s+(?:\w+ = )?((?:extern_kernels|torch\.ops|aten)\.[\w.]+)\(", re.M)
_SOURCE = """\
#include <stdint.h>
void *kernels[{count}];  // Inductor's own, set when this is loaded
extern "C" int64_t entry_scratch_bytes(const int64_t *) {{ return {scratch_bytes}; }}
extern "C" void entry(void *const *buffers, const int64_t *) {{
  auto at = [=](int index, int64_t offset) {{ return (char *)buffers[index] + offset; }};
{calls}}}
"""


def build(task: Task, module: Any, wrapper: str, inputs: Sequence[Any]) -> Build:
    kernels = {name: k for name, k in vars(module).items() if name.startswith("cpp_fused")}
    files = [Path(kernel.__self__.__file__) for kernel in kernels.values()]
    made = with_disassembly(task, Build(code=(task.keep_code(wrapper, ".py.gz"),)), files, "kernel")
    if task.boundary == "e2e":
        return made
    if outside := _OUTSIDE_CALL.search(wrapper):
        raise Skip(
            f"Inductor calls {outside[1]} from Python, so it has only `boundaries: e2e` here"
        )
    calls: list[tuple[int, Sequence[Any]]] = []
    for index, name in enumerate(kernels):
        setattr(module, name, partial(lambda index, *given: calls.append((index, given)), index))
    outputs = module.call([inputs[index] for index in module.INPUT_ORDER])
    whole = len(outputs) == len(task.problem.outputs)
    if not (calls and whole and all(output.is_contiguous() for output in outputs)):
        raise Skip("Inductor's kernels do not write a contiguous output for this case")
    source = _entry_source(calls, [*inputs, *outputs], len(kernels))
    libraries = [compile_text(source, task.builds)[0], *files]
    parts = [store_binary(task, library.read_bytes()) for library in libraries]
    binary = store_binary(task, json.dumps(parts).encode(), ".json")
    return replace(made, binary=binary, code=(*made.code, task.keep_code(source, ".cpp")))


def _entry_source(
    calls: Sequence[tuple[int, Sequence[Any]]], buffers: Sequence[Any], count: int
) -> str:
    places = {x.untyped_storage().data_ptr(): (index, 0) for index, x in enumerate(buffers)}
    scratch_bytes, lines = 0, []
    for index, tensors in calls:
        arguments = []
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in places:
                places[storage.data_ptr()] = len(buffers), scratch_bytes
                scratch_bytes += -(-storage.nbytes() // 64) * 64
            buffer, offset = places[storage.data_ptr()]
            arguments.append(f"at({buffer}, {offset + tensor.data_ptr() - storage.data_ptr()})")
        pointer = f"void (*)({', '.join(['void *'] * len(tensors))})"
        lines.append(f"  reinterpret_cast<{pointer}>(kernels[{index}])({', '.join(arguments)});\n")
    return _SOURCE.format(count=count, scratch_bytes=scratch_bytes, calls="".join(lines))


def load(task: Task, made: Build) -> Bind:
    import torch  # noqa: F401  # its kernels link against torch's libraries

    parts = json.loads(stored_binary(task, made.binary, ".json").read_bytes())
    entry, *kernels = (load_library(stored_binary(task, part)) for part in parts)
    table = (ctypes.c_void_p * len(kernels)).in_dll(entry, "kernels")
    table[:] = [ctypes.cast(library.kernel, ctypes.c_void_p).value for library in kernels]
    return Entry(task, entry, "entry")
