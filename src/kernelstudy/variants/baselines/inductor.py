"""`baseline: inductor`: torch.compile, for one static shape, with proof that it compiled."""

import types
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

from kernelstudy.base.modules import load_module
from kernelstudy.model.problem import Scalar, arguments
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.variants.baselines import inductor_entry, inductor_triton
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.launches import example_inputs
from kernelstudy.variants.libraries import store_binary, stored_binary
from kernelstudy.variants.sampling import Bind, Misbehaviour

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
    operator, problem = task.operator, task.problem
    library = operator.forms.get(str(task.variant.params.get("form"))) or operator.form("torch")
    form: Any = library(torch, problem.dims, problem.dtype)
    plain = isinstance(form, types.FunctionType) and not (form.__defaults__ or form.__kwdefaults__)
    if problem.scalars or not plain:
        form = _of_tensors(form, problem.scalars)
    # Dynamo counts recompilations by code object, and past its limit it runs eagerly.
    fresh = types.FunctionType(form.__code__.replace(), form.__globals__, closure=form.__closure__)
    mode = _MODES[str(task.variant.params.get("mode", "default"))]
    function = torch.compile(fresh, fullgraph=True, dynamic=False, mode=mode)
    wrappers, run_graph = [], CompiledFxGraph.__call__

    def watch(graph: Any, given: list[Any]) -> Any:
        order = [[x.data_ptr() for x in inputs].index(x.data_ptr()) for x in given]
        wrappers.append(graph.source_code + _ORDER.format(order))
        return run_graph(graph, given)

    with mock.patch.object(CompiledFxGraph, "__call__", watch):
        function(*inputs)
    if len(wrappers) != 1:
        message = (
            f"torch.compile ran {len(wrappers)} generated graphs, not one: it fell back to eager"
        )
        raise Misbehaviour(Fault("error", message))
    return Compiled(function, wrappers[0])


def _of_tensors(form: Callable[..., Any], scalars: Sequence[Scalar]) -> Callable[..., Any]:
    """The scalars are constants of the graph."""
    return lambda *inputs: form(*arguments(inputs, scalars))


def _example_inputs(task: Task) -> list[Any]:
    return example_inputs(task.problem, task.gpu_lock if task.on_cuda else None)


def build(task: Task) -> Build:
    inputs = _example_inputs(task)
    with inductor_triton.tuning_alone(task) if task.on_cuda else nullcontext():
        wrapper = compile_operator(task, inputs).wrapper
        module = load_module(
            stored_binary(task, store_binary(task, wrapper.encode(), ".py"), ".py")
        )
        build_native = inductor_triton.build if task.on_cuda else inductor_entry.build
        return build_native(task, module, wrapper, inputs)


def load(task: Task, made: Build) -> Bind:
    if task.boundary == "e2e":
        return Function(compile_operator(task, _example_inputs(task)).function, "torch")
    return (inductor_triton.load if task.on_cuda else inductor_entry.load)(task, made)


def _libraries(variant: Variant, device: str, boundary: str) -> tuple[str, ...]:
    if (device, boundary) == ("cpu", "native"):  # whose rounds only load its compiled kernels
        return ("torch",)
    return "torch", "torch._dynamo", "torch._inductor.compile_fx"


KIND = Kind(
    load,
    build,
    devices=("cpu", "cuda"),
    native_on=("cpu", "cuda"),
    needs=("torch",),
    params={"mode": tuple(_MODES), "form": ("library", "written_out")},
    libraries=_libraries,
    needs_compiler=True,
    build_s=4.0,
)
