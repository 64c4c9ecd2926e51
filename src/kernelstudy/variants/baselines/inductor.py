"""`baseline: inductor`: torch.compile, for one static shape, with proof that it compiled."""

import os
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from kernelstudy.evidence.records import Build, Fault
from kernelstudy.measure.lock import holding
from kernelstudy.variants.baselines import inductor_entry
from kernelstudy.variants.definition import Bind, Kind, Misbehaviour, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.libraries import store_binary, stored_binary
from kernelstudy.variants.modules import load_module
from kernelstudy.variants.ptx import example_inputs, with_ptx

# Its CUDA graphs would copy every input, and `native` captures a graph of its own.
_MODES = {"default": None, "max-autotune": "max-autotune-no-cudagraphs"}
_ORDER = "\n# The operator's inputs, in the order that `call` takes them.\nINPUT_ORDER = {}\n"


@dataclass(frozen=True)
class Compiled:
    function: Callable[..., Any]
    wrapper: str  # the source of the module that Inductor generated


def compile_operator(task: Task, inputs: Sequence[Any]) -> Compiled:
    """Compile by calling once, and watch that one generated graph, and no other, answers."""
    import torch
    from torch._inductor.output_code import CompiledFxGraph

    torch.set_num_threads(task.threads)  # the generated code is specialized for the count
    default = "written_out" if task.device == "cpu" else "library"
    written_out = task.variant.params.get("form", default) == "written_out" and task.op.written_out
    form: Any = (written_out or task.op.torch_form)(torch, task.case.shape, task.case.dtype)
    # Dynamo counts recompilations by code object, and past its limit it runs eagerly.
    fresh = types.FunctionType(form.__code__.replace(), form.__globals__, closure=form.__closure__)
    mode = _MODES[str(task.variant.params.get("mode", "default"))]
    function = torch.compile(fresh, fullgraph=True, dynamic=False, mode=mode)
    wrappers, run_graph = [], CompiledFxGraph.__call__

    def watch(graph: Any, arguments: list[Any]) -> Any:
        order = [[x.data_ptr() for x in inputs].index(x.data_ptr()) for x in arguments]
        wrappers.append(graph.source_code + _ORDER.format(order))
        return run_graph(graph, arguments)

    with mock.patch.object(CompiledFxGraph, "__call__", watch):
        function(*inputs)
    if len(wrappers) != 1:
        message = (
            f"torch.compile ran {len(wrappers)} generated graphs, not one: it fell back to eager"
        )
        raise Misbehaviour(Fault("error", message))
    return Compiled(function, wrappers[0])


def build(task: Task) -> Build:
    inputs = example_inputs(task)
    with _tuning_alone(task):
        wrapper = compile_operator(task, inputs).wrapper
    source = store_binary(task, wrapper.encode(), ".py")
    made = Build(code=(task.keep_code(wrapper, ".py.gz"),))
    module = load_module(stored_binary(task, source, ".py"))
    if task.device == "cpu":
        return inductor_entry.build(task, made, module, wrapper, inputs)
    _direct(module)(*inputs)
    return with_ptx(task, Build(source, code=made.code), _chosen_ptx(module))


def load(task: Task, made: Build) -> Bind:
    if task.case.boundary == "e2e":
        return Function(compile_operator(task, example_inputs(task)).function, "torch")
    if task.device == "cpu":
        return inductor_entry.load(task, made)
    return Function(_direct(load_module(stored_binary(task, made.binary, ".py"))), "torch")


def _direct(module: Any) -> Callable[..., Any]:
    return lambda *inputs: module.call([inputs[index] for index in module.INPUT_ORDER])


@contextmanager
def _tuning_alone(task: Task) -> Iterator[None]:
    """Builds run side by side, but a configuration timed on a shared GPU is chosen at random."""
    if task.device != "cuda":
        yield
        return
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bench = CachingAutotuner.bench

    def alone(*arguments: Any, **options: Any) -> Any:
        with holding(task.gpu_lock):
            return bench(*arguments, **options)

    with mock.patch.object(CachingAutotuner, "bench", alone):
        yield


def _chosen_ptx(module: Any) -> list[str]:
    from torch._inductor.runtime.cache_dir_utils import triton_cache_dir

    cache = Path(os.environ.get("TRITON_CACHE_DIR") or triton_cache_dir(0))
    kernels = [kernel for name, kernel in vars(module).items() if name.startswith("triton_")]
    launchers = [x for kernel in kernels for x in getattr(kernel, "launchers", ())]
    return [file.read_text() for x in launchers for file in (cache / x.cache_hash).glob("*.ptx")]


KIND = Kind(
    load,
    build,
    devices=("cpu", "cuda"),
    native_on=("cpu", "cuda"),
    needs=("torch",),
    params={"mode": tuple(_MODES), "form": ("library", "written_out")},
)
