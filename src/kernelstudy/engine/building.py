"""The build phase of one case."""

import importlib.util

from kernelstudy.base.errors import InputError
from kernelstudy.engine.bench import Bench
from kernelstudy.engine.strides import check_strides
from kernelstudy.model.records import BUILD, Build, Fault, Outcome
from kernelstudy.variants import kind_of
from kernelstudy.variants.definition import Skip, Task

_MESSAGE_CHARACTERS = 1000


def build_case(bench: Bench) -> None:
    for outcome in bench.live():
        build(bench, outcome)
        if bench.task(outcome).on_cuda and outcome.live:
            check_strides(bench, outcome)  # it compiles again, which here is done side by side


def build(bench: Bench, outcome: Outcome) -> None:
    task = bench.task(outcome)
    with bench.attend(outcome, doing="building", slow=True):
        _require_a_place(task)
        try:
            made = kind_of(task.variant, task.case.op).build(task)
            outcome.build = made if task.keeps_code else Build(made.binary)
        except Exception as error:
            if not task.variant.is_setting or not _is_refusal(error):
                raise
            outcome.fault = Fault(BUILD, str(error)[:_MESSAGE_CHARACTERS])


def _is_refusal(error: Exception) -> bool:
    """By the compiler, or by a launcher's check of its params: the process is still fit."""
    from_triton = type(error).__module__.partition(".")[0] == "triton"
    return from_triton or isinstance(error, InputError | ValueError | AssertionError)


def _require_a_place(task: Task) -> None:
    variant, case = task.variant, task.case
    if case.op not in variant.source:
        raise Skip(f"it has no source for {case.op}")
    kind = kind_of(variant, case.op)
    name = variant.source[case.op] if variant.kind == "baseline" else f"a {variant.kind} variant"
    if task.device not in kind.devices:
        raise Skip(f"{name} does not run on {task.device}")
    if case.boundary == "native" and task.device not in kind.native_on:
        raise Skip(f"{name} has no native boundary on {task.device}")
    if task.stand_in and variant.kind == "baseline":
        raise Skip(f"{name} is checked only on the real device")
    for module in kind.needs:
        if not importlib.util.find_spec(module):
            raise Skip(f"{module} is not installed")
