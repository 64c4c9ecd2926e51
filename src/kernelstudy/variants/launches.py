"""Compile a function's Triton kernels by calling it once, and see which ones it launches."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from kernelstudy.base.errors import InputError
from kernelstudy.base.locks import holding
from kernelstudy.base.scrub import scrub
from kernelstudy.model.dtypes import is_float
from kernelstudy.model.problem import Problem
from kernelstudy.model.study import Param
from kernelstudy.variants.functions import Function


@dataclass(frozen=True)
class Launches:
    ptx: list[str] = field(default_factory=list)  # of each kernel
    autotuned: dict[str, Param] = field(default_factory=dict)


def example_inputs(problem: Problem, gpu_lock: Path | None) -> list[Any]:
    """With `gpu_lock` they are on the GPU, and random, since a peer may tune itself on them."""
    import torch

    def example(shape: tuple[int, ...], dtype: str, low: float | None) -> Any:
        if gpu_lock and is_float(dtype):
            return torch.randn(shape, device="cuda").to(getattr(torch, dtype))
        value, device = 0.5 if is_float(dtype) else low or 0, "cuda" if gpu_lock else "cpu"
        return torch.full(shape, value, dtype=getattr(torch, dtype), device=device)

    if not gpu_lock:
        return [example(x.shape, x.dtype, x.source.low) for x in problem.inputs]
    torch.cuda.empty_cache()  # other builds share the card
    with holding(gpu_lock):
        inputs = [example(x.shape, x.dtype, x.source.low) for x in problem.inputs]
        torch.cuda.synchronize()
    return inputs


def launches_of(function: Function, problem: Problem, gpu_lock: Path, name: str) -> Launches:
    """`name` is the variant's."""
    if not importlib.util.find_spec("triton"):
        return Launches()
    import torch
    from triton.compiler import CompilationError, CompiledKernel

    inputs, launched = example_inputs(problem, gpu_lock), list[str]()
    outputs = [
        torch.empty(x.shape, dtype=getattr(torch, x.dtype), device="cuda") for x in problem.outputs
    ]
    announce = CompiledKernel.launch_metadata  # called for every launch

    def record(kernel: Any, *arguments: Any) -> Any:
        launched.append(kernel.asm["ptx"])
        return announce(kernel, *arguments)

    try:
        with (
            mock.patch.object(CompiledKernel, "launch_metadata", record),
            autotuning(gpu_lock) as chosen,
        ):
            for _ in range(2):  # the first call may try many configurations
                launched.clear()
                function.on(inputs, outputs)
    except CompilationError as error:
        raise InputError(f"variant '{name}' does not compile. Fix it:\n{error}") from None
    torch.cuda.synchronize()
    return Launches(launched, chosen)


@contextmanager
def autotuning(gpu_lock: Path) -> Iterator[dict[str, Param]]:
    """Gives triton.autotune the card while it times a config, and gathers what it chooses."""
    from triton.runtime.autotuner import Autotuner

    chosen: dict[str, Param] = {}
    bench, run = Autotuner._bench, Autotuner.run

    def time_alone(timer: Any, call: Callable[[], object], **options: Any) -> Any:
        call()  # which compiles, and need keep no other build waiting
        with holding(gpu_lock):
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
