"""`baseline: torch`: eager PyTorch."""

from kernelstudy.model.records import Build
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task


def load(task: Task, made: Build) -> Function:
    import torch

    problem = task.problem
    form = task.placed(task.operator.form("torch")(torch, problem.dims, problem.dtype))
    return for_its_pass(Function(form, "torch", task.boundary, scalars=problem.scalars), problem)


KIND = Kind(
    load,
    devices=("cpu", "cuda"),
    native_on=("cuda",),
    differentiates=True,
    needs=("torch",),
    libraries=lambda *_: ("torch",),
)
