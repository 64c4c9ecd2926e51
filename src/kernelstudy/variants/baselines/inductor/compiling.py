"""`baseline: inductor`: torch.compile, for one static shape. It fails if torch runs eagerly."""

import types
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from kernelstudy.base.errors import KernelstudyError
from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.modules import load_module
from kernelstudy.model.dtypes import is_float
from kernelstudy.model.problem import Scalar, arguments
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.variants.baselines.inductor import native_cpu, native_cuda
from kernelstudy.variants.baselines.inductor.forms import NAMES, forms_of
from kernelstudy.variants.baselines.inductor.tuning import tuning_alone
from kernelstudy.variants.calls.c_entries import store_binary, stored_binary
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Misbehaviour, Skip, is_full_disk, is_out_of_memory
from kernelstudy.variants.sampler import Bind
from kernelstudy.variants.toolchains.triton_launches import example_inputs

# Inductor's own CUDA graphs are off, since they would copy every input. At the `native` boundary we
# capture a graph ourselves.
_MODES = {"default": None, "max-autotune": "max-autotune-no-cudagraphs"}
# At this device and boundary, timed rounds load the compiled kernels and skip torch.compile.
_PRECOMPILED = "cpu", "native"
_ORDER = "\n# The operator's inputs, in the order that `call` takes them.\nINPUT_ORDER = {}\n"


@dataclass(frozen=True)
class Compiled:
    function: Function
    wrappers: list[str]  # the sources of the modules that Inductor generated, one for each pass
    # One generated module does all the work, and takes no tensor (such as a mask) beyond the
    # inputs.
    stands_alone: bool


def compile_operator(task: Task, name: str, inputs: Sequence[Any]) -> Compiled:
    """Compile by calling once, and check that exactly one generated graph runs for each pass."""
    import torch

    torch.set_num_threads(task.threads)  # Inductor builds the thread count into its code
    problem, form = task.problem, task.placed(forms_of(task)[name]())
    plain = isinstance(form, types.FunctionType) and not (form.__defaults__ or form.__kwdefaults__)
    if problem.scalars or not plain:
        form = _of_tensors(form, problem.scalars)
    # Dynamo counts recompilations for each code object, and runs eagerly past its limit. A copy of
    # the code object starts a new count.
    fresh = types.FunctionType(form.__code__.replace(), form.__globals__, closure=form.__closure__)
    mode = _MODES[str(task.variant.params.get("mode", "default"))]
    compiled = torch.compile(fresh, fullgraph=True, dynamic=False, mode=mode)
    function = for_its_pass(Function(compiled, "torch", task.boundary), problem)
    graphs = 1 if problem.pass_ == "forward" else 2
    addresses, wrappers, stands_alone = [x.data_ptr() for x in inputs], [], graphs == 1

    def watch(source: str, given: list[Any]) -> None:
        nonlocal stands_alone
        wrappers.append(source)
        if stands_alone := stands_alone and all(x.data_ptr() in addresses for x in given):
            wrappers[-1] += _ORDER.format([addresses.index(x.data_ptr()) for x in given])

    with torch_private.watching_graphs(watch):
        function.on(inputs, ())
    if len(wrappers) != graphs:
        message = (
            f"torch.compile ran {len(wrappers)} generated graphs, not {graphs}: "
            "it fell back to eager"
        )
        raise Misbehaviour(Fault("error", message))
    return Compiled(function, wrappers, stands_alone)


def _of_tensors(form: Callable[..., Any], scalars: Sequence[Scalar]) -> Callable[..., Any]:
    """A function of the tensors alone, so that the scalars become constants of the graph."""
    return lambda *inputs: form(*arguments(inputs, scalars))


def _example_inputs(task: Task) -> list[Any]:
    """Make inputs to compile with.

    Integers from a file or the operator get their real values, since the code may validate them.
    """
    import torch

    inputs = example_inputs(task.problem, task.on_cuda)
    read = Inputs(task.problem, task.sources, task.operator).reader("example")
    for index, x in enumerate(task.problem.inputs):
        if x.source.kind in ("operator", "file") and not is_float(x.dtype):
            inputs[index].copy_(torch.tensor(read(index, x.whole)).reshape(x.shape))
    return inputs


def build(task: Task) -> Build:
    if task.problem.pass_ != "forward" and task.boundary == "native" and not task.on_cuda:
        raise Skip("autograd runs Inductor's backward pass, so it has only `boundaries: e2e` here")
    inputs, builds, errors = _example_inputs(task), list[Build](), list[Exception]()
    compiles_as_it_tunes = task.variant.params.get("mode") == "max-autotune"
    with tuning_alone(compiles_as_it_tunes) if task.on_cuda else nullcontext():
        for form in forms_of(task):
            try:
                builds.append(replace(_build_form(task, form, inputs), form=form))
            # Do not go on to the other forms (ways to write the operator) after these errors, since
            # this form might have been the fastest.
            except (KernelstudyError, Skip):
                raise
            except Exception as error:
                if is_full_disk(error) or is_out_of_memory(error):
                    raise
                print(f"Inductor's form {form} is left out: {type(error).__name__}: {error}")
                errors.append(error)
    if not builds and task.operator.own_cases:  # an outside benchmark's code may not compile
        cause = str(errors[0]).strip().partition("\n")[0]
        raise Skip(f"torch.compile cannot make one graph of the reference: {cause}")
    if not builds:
        raise errors[0]
    return replace(builds[0], others=tuple(builds[1:]))


def _build_form(task: Task, form: str, inputs: Sequence[Any]) -> Build:
    compiled = compile_operator(task, form, inputs)
    if not compiled.stands_alone:
        if (task.device, task.boundary) == _PRECOMPILED:
            raise Skip(
                "Inductor's graph takes further tensors, so it has only `boundaries: e2e` here"
            )
        return Build(code=tuple(task.keep_code(x, ".py.gz") for x in compiled.wrappers))
    (wrapper,) = compiled.wrappers
    module = load_module(stored_binary(task, store_binary(task, wrapper.encode(), ".py"), ".py"))
    build_native = native_cuda.build if task.on_cuda else native_cpu.build
    return build_native(task, module, wrapper, inputs)


def load(task: Task, made: Build) -> Bind:
    if task.boundary == "e2e" or not made.binary:
        return compile_operator(task, made.form, _example_inputs(task)).function
    return (native_cuda.load if task.on_cuda else native_cpu.load)(task, made)


def _libraries(variant: Variant, device: str, boundary: str) -> tuple[str, ...]:
    if (device, boundary) == _PRECOMPILED:
        return ("torch",)
    return "torch", torch_private.DYNAMO, torch_private.INDUCTOR


def _warm_up(device: str, boundary: str) -> None:
    if (device, boundary) != _PRECOMPILED:
        torch_private.warm_up_compiler(device == "cpu")


KIND = Kind(
    load,
    build,
    devices=("cpu", "cuda"),
    native_on=("cpu", "cuda"),
    differentiates=True,
    needs=("torch",),
    params={"mode": tuple(_MODES), "form": NAMES},
    libraries=_libraries,
    warm_up=_warm_up,
    needs_compiler=True,
    build_s=4.0,
)
