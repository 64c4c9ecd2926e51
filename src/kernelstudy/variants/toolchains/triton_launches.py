"""Compile a function's Triton kernels by calling it once, and see which ones it launches."""

import importlib.util
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernelstudy.base.errors import CompileError
from kernelstudy.base.frameworks import triton_private
from kernelstudy.base.scrub import scrub
from kernelstudy.model.dtypes import is_float
from kernelstudy.model.problem import Problem
from kernelstudy.model.study import Param
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.gpu_lock import holding_the_gpu


@dataclass(frozen=True)
class Launches:
    ptx: list[str] = field(default_factory=list)  # the PTX of each launched kernel
    autotuned: dict[str, Param] = field(default_factory=dict)


def example_inputs(problem: Problem, on_cuda: bool) -> list[Any]:
    """Make inputs to compile with: constants on the CPU, or on the GPU with `on_cuda`.

    On the GPU, floats are random, since an autotuner times its configs on them.
    """
    import torch

    def example(shape: tuple[int, ...], dtype: str, low: float | None) -> Any:
        if on_cuda and is_float(dtype):
            return torch.randn(shape, device="cuda").to(getattr(torch, dtype))
        value, device = 0.5 if is_float(dtype) else low or 0, "cuda" if on_cuda else "cpu"
        return torch.full(shape, value, dtype=getattr(torch, dtype), device=device)

    if not on_cuda:
        return [example(x.shape, x.dtype, x.source.low) for x in problem.inputs]
    torch.cuda.empty_cache()  # other builds share the GPU
    with holding_the_gpu(alone=False):
        inputs = [example(x.shape, x.dtype, x.source.low) for x in problem.inputs]
        torch.cuda.synchronize()
    return inputs


def launches_of(function: Function, problem: Problem, name: str) -> Launches:
    """Call the function twice, and return the second call's kernels. `name` is the variant's."""
    if not importlib.util.find_spec("triton"):
        return Launches()
    import torch
    from triton import CompilationError

    inputs, launched = example_inputs(problem, on_cuda=True), list[Any]()
    outputs = [
        torch.empty(x.shape, dtype=getattr(torch, x.dtype), device="cuda") for x in problem.outputs
    ]
    try:
        with triton_private.watching_launches(launched.append), autotuning() as chosen:
            for _ in range(2):  # the first call may try many configurations
                launched.clear()
                function.on(inputs, outputs)
    except CompilationError as error:
        message = f"variant '{name}' does not compile. Fix it:\n{error}"
        raise CompileError(message, "".join(traceback.format_exception(error, limit=0))) from None
    torch.cuda.synchronize()
    return Launches(list(map(triton_private.ptx_of, launched)), chosen)


@contextmanager
def autotuning() -> Iterator[dict[str, Param]]:
    """Hold the GPU's lock while triton.autotune times a config, and collect what it chooses."""
    chosen: dict[str, Param] = {}

    def time_alone(timer: Any, call: Callable[[], object], **options: Any) -> Any:
        call()  # compile first, without the lock
        with holding_the_gpu(alone=True):
            return timer(call, **options)

    def keep(values: dict[str, Any]) -> None:
        chosen.update({k: v if isinstance(v, int) else scrub(str(v)) for k, v in values.items()})

    with triton_private.watching_autotune(time_alone, keep):
        yield chosen
