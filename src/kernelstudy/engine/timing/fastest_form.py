"""Where a baseline was built in several forms, keep the fastest, before any reported round."""

from dataclasses import replace

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.timing.calls_per_sample import times_in_turns
from kernelstudy.engine.trial import Trial
from kernelstudy.model.records import Outcome
from kernelstudy.variants.sampler import Sampler


def choose_form(trial: Trial, outcome: Outcome, buffers: Buffers) -> None:
    if not outcome.build or not outcome.build.others:
        return
    builds = {b.form: replace(b, others=()) for b in (outcome.build, *outcome.build.others)}
    outcome.build = builds[outcome.build.form]
    loaded: dict[str, tuple[Outcome, Sampler]] = {}
    for form, made in builds.items():
        if bind := trial.load(contender := Outcome(outcome.variant, build=made)):
            with trial.attend(contender, slow=True):
                (sampler := bind(buffers)).sample(1)
                trial.inspect(contender, buffers)
                loaded[form] = contender, sampler
    if loaded and outcome.live:
        times_us = times_in_turns(trial, loaded, buffers)
        outcome.build = replace(builds[min(times_us, key=times_us.__getitem__)], forms_us=times_us)
