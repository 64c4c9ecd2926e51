"""Compile a function's Triton kernels by calling it once, and keep their PTX."""

import importlib.util
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import document_hash
from kernelstudy.base.locks import holding
from kernelstudy.base.scrub import scrub
from kernelstudy.model.records import Accesses, Build
from kernelstudy.model.study import Param
from kernelstudy.variants.definition import Task
from kernelstudy.variants.functions import Function

_DEBUG = re.compile(r"^\s*(\.loc|\.file|\$L__(tmp|func_\w+?)\d+:).*\n", re.MULTILINE)
_ACCESS = re.compile(r"\b(?:ld|st)\.global(\S*)")


def example_inputs(task: Task) -> list[Any]:
    """On a GPU they are random, since a peer may tune itself on them."""
    import torch

    dtype = getattr(torch, task.case.dtype)
    shapes = task.op.input_shapes(task.case.shape)
    if not task.on_cuda:
        return [torch.empty(shape, dtype=dtype).fill_(0.5) for shape in shapes]
    torch.cuda.empty_cache()  # other builds share the card
    with holding(task.gpu_lock):
        inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
        torch.cuda.synchronize()
    return inputs


def launched_ptx(task: Task, function: Function) -> Build:
    if not task.on_cuda or not importlib.util.find_spec("triton"):
        return Build()
    import torch
    from triton.compiler import CompilationError, CompiledKernel

    inputs, launched = example_inputs(task), []
    outputs = [inputs[0].new_empty(shape) for shape in task.op.output_shapes(task.case.shape)]
    announce = CompiledKernel.launch_metadata  # called for every launch

    def record(kernel: Any, *arguments: Any) -> Any:
        launched.append(kernel.asm["ptx"])
        return announce(kernel, *arguments)

    try:
        with (
            mock.patch.object(CompiledKernel, "launch_metadata", record),
            autotuning(task) as chosen,
        ):
            for _ in range(2):  # the first call may try many configurations
                launched.clear()
                function.on(inputs, outputs)
    except CompilationError as error:
        raise InputError(
            f"variant '{task.variant.name}' does not compile. Mend it:\n{error}"
        ) from None
    torch.cuda.synchronize()
    return with_ptx(task, Build(autotuned=chosen), launched)


@contextmanager
def autotuning(task: Task) -> Iterator[dict[str, Param]]:
    """Gives triton.autotune the card while it times a config, and gathers what it chooses."""
    from triton.runtime.autotuner import Autotuner

    chosen: dict[str, Param] = {}
    bench, run = Autotuner._bench, Autotuner.run

    def time_alone(timer: Any, call: Callable[[], object], **options: Any) -> Any:
        call()  # which compiles, and need keep no other build waiting
        with holding(task.gpu_lock):
            return timer(call, **options)

    def alone(tuner: Any, *arguments: Any, **options: Any) -> Any:
        with mock.patch.object(tuner, "do_bench", partial(time_alone, tuner.do_bench)):
            return bench(tuner, *arguments, **options)

    def watched(tuner: Any, *arguments: Any, **options: Any) -> Any:
        result = run(tuner, *arguments, **options)
        config = tuner.best_config
        values = config.kwargs | {"num_warps": config.num_warps}
        chosen.update({k: v if isinstance(v, int) else scrub(str(v)) for k, v in values.items()})
        return result

    with mock.patch.multiple(Autotuner, _bench=alone, run=watched):
        yield chosen


def with_ptx(task: Task, build: Build, kernels: Sequence[str]) -> Build:
    if not kernels:
        return build
    # The debug sections come last, and spell out this machine's paths.
    text = "\n".join(_DEBUG.sub("", ptx).partition("\t.section\t.debug")[0] for ptx in kernels)
    text = re.sub(r"[ \t]*//.*", "", text)
    wide = Counter(".v" in suffix for suffix in _ACCESS.findall(text))
    return replace(
        build,
        code=(*build.code, task.keep_code(text, ".ptx.gz")),
        machine_code=document_hash(text),
        accesses=Accesses(vector=wide[True], gather=0, scalar=wide[False]),
    )
