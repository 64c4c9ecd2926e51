"""The build phase of one case."""

import importlib.util

from kernelstudy.measure.bench import Bench
from kernelstudy.measure.strides import check_strides
from kernelstudy.variants import kind_of
from kernelstudy.variants.definition import Skip, Task


def build_case(bench: Bench) -> None:
    for outcome in bench.live():
        task = bench.task(outcome)
        with bench.attend(outcome, doing="building", slow=True):
            _require_a_place(task)
            outcome.build = kind_of(task.variant, task.case.op).build(task)
        if task.on_cuda and outcome.live:  # it compiles again, which here is done side by side
            check_strides(bench, outcome)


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
