"""`baseline: torch-chunked`: torch's own linear_cross_entropy, with its default chunks."""

from dataclasses import replace

from kernelstudy.model.records import Build
from kernelstudy.variants.baselines import eager
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Task
from kernelstudy.variants.failures import Skip


def load(task: Task, made: Build) -> Function:
    import torch

    problem = task.problem
    if "chunked" not in task.operator.forms:
        raise Skip("torch takes only the shipped linear_cross_entropy in chunks")
    form = task.operator.form("chunked")(torch, problem.dims, problem.dtype)
    return for_its_pass(Function(form, "torch", task.boundary), problem)


KIND = replace(eager.KIND, load=load)
