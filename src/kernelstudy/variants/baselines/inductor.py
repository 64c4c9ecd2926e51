"""`baseline: inductor`: torch.compile, for one static shape, with proof that it compiled."""

import types
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kernelstudy.base import torch_private
from kernelstudy.base.modules import load_module
from kernelstudy.model.problem import Scalar, arguments
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.variants.baselines import inductor_entry, inductor_triton
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.gradients import for_its_pass
from kernelstudy.variants.launches import example_inputs
from kernelstudy.variants.libraries import store_binary, stored_binary
from kernelstudy.variants.sampling import Bind, Misbehaviour, Skip

# Its CUDA graphs would copy every input, and `native` captures a graph of its own.
_MODES = {"default": None, "max-autotune": "max-autotune-no-cudagraphs"}
_ORDER = "\n# The operator's inputs, in the order that `call` takes them.\nINPUT_ORDER = {}\n"


@dataclass(frozen=True)
class Compiled:
    function: Function
    wrappers: list[str]  # the sources of the modules that Inductor generated, one for each pass


def compile_operator(task: Task, inputs: Sequence[Any]) -> Compiled:
    """Compile by calling once, and watch that one generated graph answers for each pass."""
    import torch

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
    compiled = torch.compile(fresh, fullgraph=True, dynamic=False, mode=mode)
    function = for_its_pass(Function(compiled, "torch", task.boundary), problem)
    graphs = 1 if problem.pass_ == "forward" else 2
    wrappers = []

    def watch(source: str, given: list[Any]) -> None:
        wrappers.append(source)
        if problem.pass_ == "forward":
            addresses = [x.data_ptr() for x in inputs]
            wrappers[-1] += _ORDER.format([addresses.index(x.data_ptr()) for x in given])

    with torch_private.watching_graphs(watch):
        function.on(inputs, ())
    if len(wrappers) != graphs:
        message = (
            f"torch.compile ran {len(wrappers)} generated graphs, not {graphs}: "
            "it fell back to eager"
        )
        raise Misbehaviour(Fault("error", message))
    return Compiled(function, wrappers)


def _of_tensors(form: Callable[..., Any], scalars: Sequence[Scalar]) -> Callable[..., Any]:
    """The scalars are constants of the graph."""
    return lambda *inputs: form(*arguments(inputs, scalars))


def _example_inputs(task: Task) -> list[Any]:
    return example_inputs(task.problem, task.gpu_lock if task.on_cuda else None)


def build(task: Task) -> Build:
    if task.problem.pass_ != "forward" and task.boundary == "native" and not task.on_cuda:
        raise Skip("autograd runs Inductor's backward pass, so it has only `boundaries: e2e` here")
    inputs = _example_inputs(task)
    with inductor_triton.tuning_alone(task) if task.on_cuda else nullcontext():
        wrapper, *backward = compile_operator(task, inputs).wrappers
        if backward:
            return Build(code=tuple(task.keep_code(x, ".py.gz") for x in (wrapper, *backward)))
        module = load_module(
            stored_binary(task, store_binary(task, wrapper.encode(), ".py"), ".py")
        )
        build_native = inductor_triton.build if task.on_cuda else inductor_entry.build
        return build_native(task, module, wrapper, inputs)


def load(task: Task, made: Build) -> Bind:
    if task.boundary == "e2e" or task.problem.pass_ != "forward":
        return compile_operator(task, _example_inputs(task)).function
    return (inductor_triton.load if task.on_cuda else inductor_entry.load)(task, made)


def _libraries(variant: Variant, device: str, boundary: str) -> tuple[str, ...]:
    if (device, boundary) == ("cpu", "native"):  # whose rounds only load its compiled kernels
        return ("torch",)
    return "torch", torch_private.DYNAMO, torch_private.INDUCTOR


KIND = Kind(
    load,
    build,
    devices=("cpu", "cuda"),
    native_on=("cpu", "cuda"),
    differentiates=True,
    needs=("torch",),
    params={"mode": tuple(_MODES), "form": ("library", "written_out")},
    libraries=_libraries,
    needs_compiler=True,
    build_s=4.0,
)
