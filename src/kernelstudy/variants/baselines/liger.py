"""`baseline: liger`: Liger-Kernel's forward kernels alone, or its autograd functions."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelstudy.model.problem import Problem
from kernelstudy.model.records import Build
from kernelstudy.problems.shipped.cross_entropy import IGNORED
from kernelstudy.problems.shipped.rmsnorm import EPSILON
from kernelstudy.variants.baselines import liger_loss
from kernelstudy.variants.baselines.build_by_calling import built_or_skipped
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip

_OVERWRITTEN = {"rmsnorm": ("grad_output",), "swiglu": ("x", "u")}


@contextmanager
def _as_if_missing(*packages: str) -> Iterator[None]:
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in packages if name not in modules]
    modules.update(dict.fromkeys(hidden))  # None makes an import fail
    try:
        yield
    finally:
        for name in hidden:
            del modules[name]


def load(task: Task, made: Build) -> Function:
    # Liger imports these if they are installed, which costs seconds in every round.
    with _as_if_missing("peft", "transformers"):
        from liger_kernel.ops import cross_entropy, layer_norm, rms_norm, softmax, swiglu

    problem = task.problem
    if problem.shipped_name in liger_loss.OPERATORS:
        return for_its_pass(liger_loss.function(cross_entropy, problem, task.boundary), problem)

    if problem.shipped_name == "linear_cross_entropy":
        return for_its_pass(_linear_loss(task.boundary), problem)

    kernels: dict[str, Callable[..., Any]] = {
        "rmsnorm": lambda x, w, e=EPSILON: rms_norm.rms_norm_forward(x, w, e, 0.0, "llama", None)[
            0
        ],
        "layernorm": lambda x, w, b, e=EPSILON: layer_norm.layer_norm_forward(x, w, b, e)[0],
        "softmax": lambda x: softmax._softmax_forward(x)[0],
        "swiglu": lambda x, u: swiglu.swiglu_forward(x, u)[2],
    }
    functions: dict[str, Callable[..., Any]] = {
        "rmsnorm": lambda x, w, e=EPSILON: rms_norm.LigerRMSNormFunction.apply(x, w, e),
        "layernorm": lambda x, w, b, e=EPSILON: layer_norm.LigerLayerNormFunction.apply(x, w, b, e),
        "softmax": lambda x: softmax.LigerSoftmaxFunction.apply(x),
        "swiglu": lambda x, u: swiglu.LigerSiLUMulFunction.apply(x, u),
    }
    if not (
        form := (kernels if problem.pass_ == "forward" else functions).get(problem.shipped_name)
    ):
        raise Skip(f"kernelstudy has no adapter to Liger-Kernel for {problem.operator}")
    changes = overwrites(problem)
    forward = Function(form, "torch", task.boundary, scalars=problem.scalars, changes=changes)
    return for_its_pass(forward, problem)


def _linear_loss(boundary: str) -> Function:
    if boundary == "native":
        raise Skip("Liger-Kernel waits for the GPU to count the labels, so it has only `e2e`")
    with _as_if_missing("peft", "transformers"):
        from liger_kernel.ops import fused_linear_cross_entropy

    apply = fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction.apply
    options = None, None, IGNORED, 0.0, 0.0, "sum"
    return Function(lambda x, w, labels: apply(x, w, labels, *options)[0], "torch", boundary)


def overwrites(problem: Problem) -> tuple[int, ...]:
    """The inputs that Liger overwrites with gradients, to save memory."""
    names = _OVERWRITTEN.get(problem.shipped_name, ()) if problem.pass_ != "forward" else ()
    own = (index for index, operand in enumerate(problem.inputs) if operand.name in names)
    return (*own, *liger_loss.overwrites(problem))


def build(task: Task) -> Build:
    return built_or_skipped(task, load(task, Build()), "Liger-Kernel")


KIND = Kind(
    load,
    build,
    devices=("cuda",),
    native_on=("cuda",),
    needs=("liger_kernel", "triton"),
    overwrites=overwrites,
    differentiates=True,
    libraries=lambda *_: ("torch", "triton"),
)
