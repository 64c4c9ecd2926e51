"""`baseline: torch`: eager PyTorch."""

from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function


def load(task: Task, made: Build) -> Function:
    import torch

    problem = task.problem
    form = task.operator.form("torch")(torch, problem.dims, problem.dtype)
    return Function(form, "torch", task.boundary, scalars=problem.scalars)


KIND = Kind(
    load,
    devices=("cpu", "cuda"),
    native_on=("cuda",),
    needs=("torch",),
    libraries=lambda *_: ("torch",),
)
