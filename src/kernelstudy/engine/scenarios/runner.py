"""Run each variant through its scenarios (untimed checks on edge cases), and record what ran."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kernelstudy.base.errors import KernelstudyError
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks.whole_results import check_identical
from kernelstudy.engine.scenarios.definition import PLAIN, Lines, Scenario, Stage, Step
from kernelstudy.engine.scenarios.reproduction import reproduction
from kernelstudy.engine.scenarios.table import NEW_TENSORS, USES, scenarios_of
from kernelstudy.engine.trial import Stopped, Trial
from kernelstudy.method.checksum import checksum
from kernelstudy.method.judging import Finding
from kernelstudy.model.arrays import is_identical
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem
from kernelstudy.model.records import TIMED, Fault, Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.operator import Operator, Rows
from kernelstudy.variants.calls import uses
from kernelstudy.variants.failures import (
    Misbehaviour,
    declines,
    is_full_disk,
    is_out_of_memory,
    raised_of,
)
from kernelstudy.variants.sampler import Bind, Sampler

_MOST_BUILD_BYTES = 256 << 20
# On reordered memory, a pairwise sum may become a serial one, as in torch's channels_last batch
# norm. So there a result passes at up to 16 times its error bound, if its RMS error is at most
# 2^-10, which is far less than a wrong stride would cause.
_REORDERED_BOUNDS, _REORDERED_ERROR = 16, 2.0**-10


def run_on_first_buffers(
    trial: Trial, oracle: Oracle, buffers: Buffers, samplers: Mapping[str, Sampler]
) -> None:
    """Run the scenario that needs the buffers on which the variants were first called."""
    stage = Stage(trial, oracle, {}, _right_checksums(trial))
    stage.take_over(buffers, samplers)
    _run(stage, [NEW_TENSORS])


def run_scenarios(trial: Trial, oracle: Oracle, binds: Mapping[str, Bind]) -> None:
    """Run all scenarios but `NEW_TENSORS`. `oracle` must read the inputs of the protocol's seed."""
    for outcome in trial.record.outcomes:
        if (fault := outcome.fault) and fault.tensor and fault.input_class == TIMED:
            outcome.fault = replace(fault, reproduction=reproduction(trial.problem, Lines()))
    _run(Stage(trial, oracle, binds, _right_checksums(trial)), scenarios_of(trial))


def _right_checksums(trial: Trial) -> set[str]:
    return {o.output for o in trial.live() if o.errors.get(TIMED, 0) <= 1 and not trial.is_copy(o)}


def _run(stage: Stage, scenarios: Iterable[Scenario]) -> None:
    trial, start_s = stage.trial, time.monotonic()
    for scenario in scenarios:
        for step, outcomes in _steps(stage, scenario):
            passed = {o.variant: _take(stage, scenario, step, o) for o in outcomes}
            if step.rows:
                answers = {name: results for name, results in passed.items() if results}
                check_identical(trial, answers, step.rows.index, scenario.name)
                del answers
            del step, passed  # free their tensors, which may fill much of the device's memory
    earlier_s = trial.record.scenarios_s or 0
    trial.record.scenarios_s = round(earlier_s + time.monotonic() - start_s, 3)


def compile_for_layouts(trial: Trial) -> None:
    """Call each variant on each layout, so that Triton compiles for it now. Nothing is judged."""
    layouts = [scenario for scenario in USES if scenario.is_layout]
    met = [o for o in trial.live() if any(scenario.meets(trial, o) for scenario in layouts)]
    if not met or not (problem := _problem_for_a_build(trial.operator, trial.problem)):
        return
    binds = {outcome.variant: bind for outcome in met if (bind := trial.load(outcome))}
    few = replace(trial, case=replace(trial.case, problem=problem))
    stage = Stage(few, few.oracle(few.inputs.reader(trial.protocol.seed)), binds)
    for scenario in layouts:
        for step, outcomes in _steps(stage, scenario):
            # A build reserves memory for one set of buffers, so free those of the previous step.
            for process in trial.worker.processes.values():
                process.tidy(caches=False)
            for outcome in outcomes:
                with _attended(stage, scenario, step, outcome):
                    stage.sampler(outcome).call(step.use)
                outcome.refused, outcome.lacked_memory = [], False


def _problem_for_a_build(operator: Operator, problem: Problem) -> Problem | None:
    """The problem, with its rows halved until it takes at most 256 MiB. None if it never does.

    The limit is needed because several builds share the GPU. But as many rows as possible are kept,
    since a launcher may choose another kernel for a few rows, and the later checks would then
    compile again.
    """
    dims, rows = problem.dims, max(problem.dims[:1], default=1)
    while problem.held_bytes > _MOST_BUILD_BYTES:
        if not operator.resize or not (rows := rows // 2):
            return None
        problem = operator.problem(operator.resize(dims, rows), problem.dtype)
    return problem


def _steps(stage: Stage, scenario: Scenario) -> Iterator[tuple[Step, list[Outcome]]]:
    """Yield each of the scenario's steps, with the variants that have not failed so far."""
    trial = stage.trial
    met = [o for o in trial.live() if not trial.is_copy(o) and scenario.meets(trial, o)]
    if scenario in USES:  # a scenario that the variant waives may well crash it, so skip it
        met = [o for o in met if scenario.name not in trial.variant(o).waive]
    stage.move_to(PLAIN)
    for step in scenario.steps(stage, met) if met else ():
        if live := [outcome for outcome in met if outcome.live]:
            stage.move_to(step.placement)
            yield step, live
        del step


def _take(stage: Stage, scenario: Scenario, step: Step, outcome: Outcome) -> list[Array]:
    """Run one step on one variant, and check the results.

    If they are right and `step.rows` is set, they are returned, for comparison with variants that
    must be bit-for-bit identical. Otherwise the list is empty.
    """
    trial, right = stage.trial, list[Array]()
    with _attended(stage, scenario, step, outcome):
        for sampler, rows in _answers(stage, step, outcome):
            results = trial.read(sampler, rows.index if rows else None)
            if right and all(map(is_identical, results, right)):
                continue
            trial.judge(outcome, finding := _judge(stage, step, rows, results), scenario.name)
            if not finding.ok:
                right = []
                break
            right = right or results
        trial.release(outcome, sampler, stage.buffers, scenario.name)
    return right if step.rows else []


def _answers(stage: Stage, step: Step, outcome: Outcome) -> Iterator[tuple[Sampler, Rows | None]]:
    """After each call, yield the sampler and the rows to judge. None stands for all rows."""
    for sampler in step.calls(outcome) if step.calls else _one_call(stage, step, outcome):
        yield sampler, step.rows
        if step.rows:
            yield from ((sampler, replace(step.rows, index=index)) for index in step.rows.repeats)


def _one_call(stage: Stage, step: Step, outcome: Outcome) -> Iterator[Sampler]:
    yield stage.called(stage.sampler(outcome), step.use)


def _judge(stage: Stage, step: Step, rows: Rows | None, results: list[Array]) -> Finding:
    if rows:
        expected = step.expected if rows is step.rows else stage.oracle.expect(rows)
        return stage.oracle.judge(rows, expected, results)
    if step.oracle:
        return step.oracle.verify([results])[0]
    if (digest := checksum(*results)) in stage.right:
        return Finding()
    (finding,) = stage.oracle.verify([results])
    if finding.ok:
        stage.right.add(digest)
    elif step.reorders_memory and finding.worst <= _REORDERED_BOUNDS:
        (measured,) = stage.oracle.verify([results], with_accuracy=True)
        if (error := measured.accuracy.error) is not None and error <= _REORDERED_ERROR:
            return Finding(finding.worst / _REORDERED_BOUNDS, finding.checked)
    return finding


@contextmanager
def _attended(stage: Stage, scenario: Scenario, step: Step, outcome: Outcome) -> Iterator[None]:
    """Run the body inside `trial.attend`, and add the step's description to any fault."""
    trial, name, buffers = stage.trial, scenario.name, stage.buffers
    known = len(outcome.findings)
    # Allow a longer time limit if the variant may compile or load again, or the oracle may have to
    # compute whole results.
    slow = trial.kind(outcome).compiles_late or not step.rows or bool(step.use)
    try:
        with trial.attend(outcome, name, f"running {step.words}".strip(), slow):
            try:
                yield
            except (KernelstudyError, Misbehaviour, Stopped):
                raise
            except Exception as error:
                if is_full_disk(error) or not _is_excused(stage, scenario, step, outcome, error):
                    raise
                trial.inspect(outcome, buffers, name)
    except Stopped as stop:
        raise Stopped(stop.variant, _explained(trial, scenario, step, stop.fault)) from None
    if step.use:
        trial.shrink()
    outcome.fault = outcome.fault and _explained(trial, scenario, step, outcome.fault)
    new = outcome.findings[known:]
    outcome.findings[known:] = [_explained(trial, scenario, step, finding) for finding in new]


def _is_excused(
    stage: Stage, scenario: Scenario, step: Step, outcome: Outcome, error: Exception
) -> bool:
    """Whether the variant may still be timed after it raised `error` in this scenario.

    If so, record that it refused the scenario, or a fault that is reported but not fatal.
    """
    trial, name = stage.trial, scenario.name
    if scenario.is_layout:
        refuses = not trial.variant(outcome).strided
    else:
        refuses = scenario in USES and declines(error)
    # Running out of memory is excused if the step made its own copies of the inputs.
    is_short = is_out_of_memory(error)
    if refuses or (step.use and is_short):
        outcome.lacked_memory |= is_short
        stage.sampler(outcome).call(uses.wait)  # this raises if the error was a GPU crash
        outcome.refused = sorted({*outcome.refused, name})
    elif trial.variant(outcome).tolerates(name):
        trial.wrong(outcome, replace(raised_of(error).fault, input_class=name))
    else:
        return False
    return True


def _explained(trial: Trial, scenario: Scenario, step: Step, fault: Fault) -> Fault:
    if fault.input_class != scenario.name:
        return fault
    message = fault.message
    if step.words not in message:
        is_exception = fault.cause == "error"  # then the exception's text goes last
        message = f"{step.words}, {message}" if is_exception else f"{message} {step.words}"
    lines = step.lines(fault) if callable(step.lines) else step.lines
    text = reproduction(trial.problem, lines) if lines else ""
    return replace(fault, message=message, reproduction=text)
