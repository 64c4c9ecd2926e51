"""The first check of a case: each variant's whole results on the timed inputs."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.system import usable_cores
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks import evidence
from kernelstudy.engine.checks.whole_results import (
    Answer,
    check_identical,
    judge_whole,
    keep_answer,
)
from kernelstudy.engine.trial import Trial
from kernelstudy.method.checksum import checksum
from kernelstudy.method.judging import Expected, in_order
from kernelstudy.model.dtypes import numpy_dtype
from kernelstudy.model.records import Outcome
from kernelstudy.oracle.blind_spots import blind_spots
from kernelstudy.oracle.exact import Oracle
from kernelstudy.variants.sampler import Bind, Sampler


def check_first_calls(
    trial: Trial, oracle: Oracle, buffers: Buffers, binds: Mapping[str, Bind]
) -> dict[str, Sampler]:
    """Call and check each variant, and keep the evidence. Return their samplers on `buffers`."""
    problem = trial.problem
    held = map(buffers.held, range(len(problem.inputs)))
    trial.record.inputs = list(map(checksum, held))
    evidence.keep_inputs(trial, buffers.read)
    samplers, answers = {}, []
    for outcome in trial.live():
        with trial.attend(outcome, slow=trial.kind(outcome).compiles_late):
            sampler = samplers[outcome.variant] = binds[outcome.variant](buffers)
            outcome.guarded = sampler.guarded
            answers += _answers(trial, outcome, sampler, buffers)
        trial.shrink()
    _require_confirmation(trial, oracle)
    results = problem.results if evidence.has_room(trial) else ()
    limits = [np.empty((2, result.size), numpy_dtype(result.dtype)) for result in results]
    judge_whole(trial, oracle, answers, limits)
    expected = evidence.expected_stretches(oracle)
    evidence.keep_limits(trial, expected, limits)
    with trial.threads(1):
        blind = blind_spots(oracle)
    trial.record.doubts, trial.record.cannot_tell = blind.doubts, blind.cannot_tell
    if problem.has_traces:
        _keep_distances(oracle, answers)
    for answer in answers:
        if not answer[0].output:
            keep_answer(trial, expected, answer)
    check_identical(trial, {outcome.variant: results for outcome, results, _ in answers})
    return samplers


def _require_confirmation(trial: Trial, oracle: Oracle) -> None:
    """Raise if the float64 reference gives other results on the GPU than on the CPU.

    A worker checks each case only once, so all of a `Judge`'s candidates share the check.
    """
    if trial.case.id in trial.worker.confirmed:
        return
    with trial.threads(usable_cores()):
        is_contradicted = oracle.is_contradicted_by_the_host()
    if is_contradicted:
        raise InputError(
            f"{trial.problem.operator}: in float64, its reference gives other results on the GPU "
            "than on the CPU, so neither can be trusted. Try another size, or another torch."
        )
    trial.worker.confirmed.add(trial.case.id)


def _keep_distances(oracle: Oracle, answers: list[Answer]) -> None:
    expected = oracle.expect(oracle.rows(range(oracle.problem.rows)))
    for outcome, results, _ in answers:
        distances = map(Expected.distances, *in_order(expected, results))
        absolute, relative = zip(*distances, strict=True)
        outcome.distances = max(absolute), max(relative)


def _answers(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> list[Answer]:
    """Call the variant, and return its results.

    If it takes output buffers, it first writes into ours, which have guard bytes around them. At
    `e2e` its timed calls allocate their own outputs, so one such call is checked too.
    """
    steps: list[Callable[[], object]] = [sampler.call]
    if sampler.guarded and trial.case.boundary == "e2e":
        steps.append(partial(sampler.sample, 1))
    answers = []
    for step in steps:
        buffers.poison()
        step()
        results = trial.read(sampler)
        trial.release(outcome, sampler, buffers)
        answers.append((outcome, trial.held(results), checksum(*results)))
        # The variant has failed, perhaps by writing out of bounds. Skip the unguarded call, in
        # which such a write would damage the heap.
        if not outcome.live:
            break
    return answers
