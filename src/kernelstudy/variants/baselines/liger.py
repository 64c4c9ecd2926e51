"""`baseline: liger`: the forward kernels of Liger-Kernel, without their autograd wrappers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelstudy.model.records import Build
from kernelstudy.operators.shipped.rmsnorm import EPSILON
from kernelstudy.variants.baselines import liger_loss
from kernelstudy.variants.baselines.first_call import built_or_skipped
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.sampling import Skip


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
    # Liger imports these where they are installed: seconds of every round, for no kernel's sake.
    with _as_if_missing("peft", "transformers"):
        from liger_kernel.ops import cross_entropy, layer_norm, rms_norm, softmax, swiglu

    if task.problem.operator in liger_loss.OPERATORS:
        return liger_loss.function(cross_entropy, task.problem, task.boundary)

    forms: dict[str, Callable[..., Any]] = {
        "rmsnorm": lambda x, w: rms_norm.rms_norm_forward(x, w, EPSILON, 0.0, "llama", None)[0],
        "layernorm": lambda x, w, b: layer_norm.layer_norm_forward(x, w, b, EPSILON)[0],
        "softmax": lambda x: softmax._softmax_forward(x)[0],
        "swiglu": lambda x, u: swiglu.swiglu_forward(x, u)[2],
    }
    if task.problem.operator not in forms:
        raise Skip(f"kernelstudy has no adapter to Liger-Kernel for {task.problem.operator}")
    return Function(forms[task.problem.operator], "torch", task.boundary)


def build(task: Task) -> Build:
    return built_or_skipped(task, load(task, Build()), "Liger-Kernel")


KIND = Kind(
    load,
    build,
    devices=("cuda",),
    native_on=("cuda",),
    needs=("liger_kernel", "triton"),
    overwrites=liger_loss.overwrites,
    libraries=lambda *_: ("torch", "triton"),
)
