"""`baseline: torch`: eager PyTorch."""

from kernelstudy.model.records import Build
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Kind, Task

LIBRARY = "library"
OTHER_FORMS = ("scatter", "nested")


def build(task: Task) -> Build:
    """List the ways (*forms*) to write the operator in torch. The engine keeps the fastest."""
    others = tuple(Build(form=name) for name in OTHER_FORMS if name in task.operator.forms)
    return Build(form=LIBRARY, others=others) if others else Build()


def load(task: Task, made: Build) -> Function:
    import torch

    problem, name = task.problem, made.form if made.form in OTHER_FORMS else "torch"
    form = task.placed(task.operator.form(name)(torch, problem.dims, problem.dtype))
    return for_its_pass(Function(form, "torch", task.boundary, scalars=problem.scalars), problem)


KIND = Kind(
    load,
    build,
    devices=("cpu", "cuda"),
    native_on=("cuda",),
    differentiates=True,
    needs=("torch",),
    libraries=lambda *_: ("torch",),
)
