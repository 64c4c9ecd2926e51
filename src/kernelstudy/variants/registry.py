"""The kinds of variant and the baselines, by name. Importing this imports no baseline's library."""

from dataclasses import replace
from functools import partial

from kernelstudy.model.records import Build
from kernelstudy.model.study import Variant
from kernelstudy.variants.baselines import (
    copy,
    eager,
    liger,
    mlx,
    onnx_runtime,
    quack,
    sdpa,
    torch_chunked,
)
from kernelstudy.variants.baselines.inductor import compiling
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.kinds import command, cpp, cuda, python, solution
from kernelstudy.variants.sampler import Bind

KINDS: dict[str, Kind] = {
    "cpp": cpp.KIND,
    "cuda": cuda.KIND,
    "python": python.KIND,
    "solution": solution.KIND,
    "command": command.KIND,
}
BASELINES: dict[str, Kind] = {
    "inductor": compiling.KIND,
    "torch": eager.KIND,
    "torch-chunked": torch_chunked.KIND,
    "mlx": mlx.KIND,
    "mlx-compile": mlx.COMPILED_KIND,
    "liger": liger.KIND,
    "quack": quack.KIND,
    "cudnn": sdpa.kind(sdpa.CUDNN),
    "flash": sdpa.kind(sdpa.FLASH),
    "efficient": sdpa.kind(sdpa.EFFICIENT),
    "onnxruntime": onnx_runtime.KIND,
    "copy": copy.KIND,
}


def kind_of(variant: Variant, op: str) -> Kind:
    return BASELINES[variant.source[op]] if variant.is_baseline else KINDS[variant.kind]


def in_own_process(kind: Kind) -> Kind:
    """Wrap `kind` so that it builds and loads in the variant's own process, `Task.process`."""

    def build(task: Task) -> Build:
        assert task.process
        return task.process.run(kind.build, replace(task, process=None))

    def load(task: Task, made: Build) -> Bind:
        assert task.process
        return task.process.load(partial(kind.load, replace(task, process=None), made))

    return kind if kind.own_process else replace(kind, build=build, load=load, own_process=True)


def kinds_of(variant: Variant) -> list[Kind]:
    """The variant's kind for each of its operators."""
    return [kind_of(variant, op) for op in variant.source]
