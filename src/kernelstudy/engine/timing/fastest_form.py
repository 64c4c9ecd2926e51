"""Where a baseline can be written in several ways (*forms*), keep the fastest correct one."""

from collections.abc import Mapping
from dataclasses import replace

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks.evidence import expected_stretches
from kernelstudy.engine.timing.calls_per_sample import times_in_turns
from kernelstudy.engine.trial import Trial
from kernelstudy.method.judging import leeway_of
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.variants.sampler import Sampler


def choose_form(trial: Trial, oracle: Oracle, outcome: Outcome, buffers: Buffers) -> None:
    """Set `outcome.build` to the fastest correct form.

    If no form is correct, the first one stays, and the later checks fail it.
    """
    if not outcome.build or not outcome.build.others:
        return
    builds = {b.form: replace(b, others=()) for b in (outcome.build, *outcome.build.others)}
    outcome.build = builds[outcome.build.form]
    loaded: dict[str, tuple[Outcome, Sampler]] = {}
    answers: dict[str, list[Array]] = {}
    for form, made in builds.items():
        if bind := trial.load(contender := Outcome(outcome.variant, build=made)):
            with trial.attend(contender, slow=True):
                (sampler := bind(buffers)).sample(1)
                trial.release(contender, sampler, buffers)
                buffers.poison()
                sampler.call()
                answers[form], loaded[form] = trial.read(sampler), (contender, sampler)
                trial.release(contender, sampler, buffers)
    right = {form: loaded[form] for form in _right_forms(oracle, outcome, answers)}
    if right and outcome.live:
        times_us = times_in_turns(trial, right, buffers)
        outcome.build = replace(builds[min(times_us, key=times_us.__getitem__)], forms_us=times_us)


def _right_forms(oracle: Oracle, outcome: Outcome, answers: Mapping[str, list[Array]]) -> list[str]:
    """The forms whose results are correct, or miss their bounds by no more than `leeway_of`."""
    findings = dict(zip(answers, oracle.verify(list(answers.values())), strict=True))
    all_pass = all(finding.ok for finding in findings.values())
    leeway = {} if all_pass else leeway_of(expected_stretches(oracle))
    right = [form for form, finding in findings.items() if finding.is_within(leeway)]
    for form in findings.keys() - right:
        print(f"{outcome.variant}'s form {form} is left out: {findings[form].fault()}")
    return right
