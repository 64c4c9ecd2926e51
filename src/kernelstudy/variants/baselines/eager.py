"""`baseline: torch`: eager PyTorch."""

from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function


def load(task: Task, made: Build) -> Function:
    import torch

    return Function(task.op.torch_form(torch, task.case.shape, task.case.dtype), "torch")


KIND = Kind(load, devices=("cpu", "cuda"), native_on=("cuda",), needs=("torch",))
