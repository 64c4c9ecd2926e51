"""The pilot, which runs once for each case before its timed rounds.

It checks every variant, and chooses how many calls make a sample and how many blocks make a round.
"""

from dataclasses import replace

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.build import build
from kernelstudy.engine.checks.first_call import check_first_calls
from kernelstudy.engine.checks.staleness import check_staleness
from kernelstudy.engine.checks.timed_calls import rehearse
from kernelstudy.engine.checks.unearned import check_earned
from kernelstudy.engine.scenarios.runner import run_on_first_buffers, run_scenarios
from kernelstudy.engine.timing.calls_per_sample import fix_calls
from kernelstudy.engine.timing.fastest_form import choose_form
from kernelstudy.engine.timing.rounds import time_case
from kernelstudy.engine.timing.stalls import lone_calls
from kernelstudy.engine.trial import Trial
from kernelstudy.method import schedule
from kernelstudy.model.records import Build, Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.variants.calls.gpu_kernels import with_local_bytes
from kernelstudy.variants.own_share import own_share_of
from kernelstudy.variants.sampler import Bind, Sampler


def pilot_case(trial: Trial) -> None:
    for outcome in trial.live():
        # A sweep does not store its settings' generated code, so build the winning one again to
        # store it.
        if outcome.setting:
            build(trial, outcome)
    _skip_unless_compared(trial)
    oracle = trial.oracle(trial.inputs.reader(trial.protocol.seed))
    # The scenarios (untimed checks on edge cases) allocate their own buffers, so they run after the
    # timed buffers are freed.
    run_scenarios(trial, oracle, _on_timed_buffers(trial, oracle))
    _skip_unless_compared(trial)
    if not trial.request.stand_in:
        trial.record.blocks = schedule.blocks_for(trial.protocol, trial.record)
    # Measure the roofline's ceilings, except for a CPU case without a flop count. Its only ceiling
    # would be main memory's bandwidth, which does not limit calls whose data stays in the caches.
    on_a_gpu = any(o.kernels and trial.kind(o).reloads for o in trial.live())
    if (trial.problem.flops or on_a_gpu) and trial.request.phase == "pilot" and trial.live():
        # Empty torch's cache first. cuBLAS never frees its workspace, which could otherwise be
        # placed in a large cached block and keep all of it allocated.
        trial.shrink()
        with trial.threads(trial.case.threads):
            trial.record.ceilings = trial.device.ceilings(trial.case.dtype, trial.case.threads)


def _skip_unless_compared(trial: Trial) -> None:
    """With `keep_going`, skip the remaining variants once every comparison has a failed side."""
    study, failed = trial.request.study, {o.variant for o in trial.record.outcomes if o.fault}
    if trial.protocol.keep_going and all(failed.intersection(pair) for pair in study.compare):
        for outcome in trial.live():
            outcome.skipped = "no comparison is left"


def _on_timed_buffers(trial: Trial, oracle: Oracle) -> dict[str, Bind]:
    """Load and check each variant on the buffers used for timing, and set its calls per sample.

    Returns the variants that loaded, by name.
    """
    buffers = trial.timed_buffers()
    trial.fill(buffers, trial.protocol.seed)
    for outcome in trial.live():
        choose_form(trial, oracle, outcome, buffers)
    binds = {outcome.variant: bind for outcome in trial.live() if (bind := trial.load(outcome))}
    samplers = _check(trial, oracle, buffers, binds)
    if not trial.request.stand_in:
        fix_calls(trial, samplers, buffers)
        for outcome in trial.live() if trial.request.phase == "pilot" else ():
            _profile(trial, outcome, samplers[outcome.variant], buffers)
        check_earned(trial, samplers, buffers)
    run_on_first_buffers(trial, oracle, buffers, samplers)
    return binds


def pace_case(trial: Trial) -> None:
    """Choose the calls per sample again, if the pilots ran separately or on a busy device.

    On a shared GPU, a pilot may measure a short call as a hundred times slower than it is, and so
    plan one call per sample. That call would bear the timer's whole overhead, while another variant
    spreads it over many calls. A pilot also mistakes delays from other work for the variant's own
    stalls (rare slow calls), so stalls are measured again.
    """
    buffers = trial.timed_buffers()
    trial.fill(buffers, trial.protocol.seed)
    samplers = {}
    for outcome in trial.live():
        bind = trial.load(outcome)
        assert bind, "only the pilot lets a variant decline a case"
        with trial.attend(outcome, slow=trial.kind(outcome).compiles_late):
            sampler = samplers[outcome.variant] = bind(buffers)
            sampler.sample(1)
            if outcome.stall_us:
                list(lone_calls(outcome, sampler, buffers, trial.protocol.sample_ms))
            trial.end_visit(outcome, sampler, buffers)
    fix_calls(trial, samplers, buffers)
    trial.record.blocks = schedule.blocks_for(trial.protocol, trial.record)


def check_case(trial: Trial) -> None:
    """Run a pilot and a round of one block, to find any failure that a full run would."""
    pilot_case(trial)
    if not trial.request.stand_in:
        trial.record.blocks = 1
        trial.shrink()
        time_case(trial)


def _check(
    trial: Trial, oracle: Oracle, buffers: Buffers, binds: dict[str, Bind]
) -> dict[str, Sampler]:
    samplers = check_first_calls(trial, oracle, buffers, binds)
    # A screening, which only ranks a sweep's settings, skips this check. The winning setting gets
    # it later, in the pilot.
    if trial.request.phase != "screening" and not trial.request.stand_in:
        check_staleness(trial, samplers, buffers)
    if trial.request.phase == "pilot":
        rehearse(trial, samplers, buffers)
    return samplers


def _profile(trial: Trial, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> None:
    with trial.attend(outcome, slow=True):
        outcome.peak_bytes, outcome.breakdown = sampler.peak_bytes(), sampler.breakdown()
        if (found := outcome.breakdown) and buffers.device == "cuda":
            built = outcome.build or Build()
            known = {(k, built.registers[k]): size for k, size in built.local_bytes.items()}
            outcome.kernels = list(with_local_bytes(found.operators, known))
            outcome.breakdown = replace(found, operators=())
        if outcome in trial.studied() and trial.kind(outcome).reloads:
            share = own_share_of(trial.task(outcome), sampler, outcome.kernels)
            outcome.own_share = share and float(f"{share:.3g}")
        trial.inspect(outcome, buffers)
