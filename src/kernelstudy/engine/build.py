"""Compile or import each variant of one case, and skip those that cannot run it."""

import importlib.util

from kernelstudy.base.errors import CompileError, KernelstudyError
from kernelstudy.engine.scenarios.runner import compile_for_layouts
from kernelstudy.engine.trial import Trial
from kernelstudy.model.records import BUILD, Build, Fault, Outcome
from kernelstudy.variants.definition import Task
from kernelstudy.variants.failures import Skip, raised_of
from kernelstudy.variants.registry import kind_of

_MESSAGE_CHARACTERS = 1000


def build_case(trial: Trial) -> None:
    for outcome in trial.live():
        build(trial, outcome)
    if any(trial.task(o).on_cuda and trial.kind(o).reloads for o in trial.live()):
        # Compile for other strides now: builds run in parallel, but the later checks do not.
        compile_for_layouts(trial)


def build(trial: Trial, outcome: Outcome) -> None:
    if missing := trial.variant(outcome).missing:
        outcome.fault = Fault(BUILD, f"this commit has no {missing}")
        return
    task = trial.task(outcome)
    with trial.attend(outcome, doing="building", slow=True):
        _require_a_place(task, trial.is_copy(outcome))
        try:
            made = trial.kind(outcome).build(task)
            outcome.build = made if task.keeps_code else Build(made.binary)
        except Exception as error:
            if not _fails_alone(trial, task, error):
                raise
            output = error.output if isinstance(error, CompileError) else ""
            if task.variant.is_setting:  # drop the log: a sweep may have hundreds of settings
                output = ""
            outcome.fault = Fault(BUILD, str(error)[:_MESSAGE_CHARACTERS], output=output)


def _fails_alone(trial: Trial, task: Task, error: Exception) -> bool:
    """Whether a build error fails only this variant, instead of stopping the whole study."""
    if task.variant.is_setting:
        return raised_of(error).refused
    own_mistake = isinstance(error, KernelstudyError) and not task.variant.is_baseline
    return trial.protocol.keep_going and own_mistake


def _require_a_place(task: Task, is_copy: bool) -> None:
    """Raise Skip, with the reason, if the variant cannot run in this case."""
    variant, op = task.variant, task.problem.operator
    if op not in variant.source:
        raise Skip(f"it has no source for {op}")
    kind = kind_of(variant, op)
    name = variant.source[op] if variant.is_baseline else f"a {variant.kind} variant"
    if task.device not in kind.devices:
        raise Skip(f"{name} does not run on {task.device}")
    if task.boundary == "native" and task.device not in kind.native_on:
        raise Skip(f"{name} has no native boundary on {task.device}")
    if task.problem.pass_ != "forward" and not (kind.differentiates or is_copy):
        raise Skip(f"{name} has no autograd, so it has only a forward pass")
    if task.problem.weights_bytes and not (variant.is_baseline or kind.is_function):
        raise Skip(f"{name} cannot get the weights of Model; a module class can")
    if task.stand_in and variant.is_baseline:
        raise Skip(f"{name} is checked only on the real device")
    for module in kind.needs:
        if not importlib.util.find_spec(module):
            raise Skip(f"{module} is not installed")
