"""Time one case for one round. `Probes` checks the results of the timed calls.

A round is several *blocks*. In each block every variant gets one *visit*, in a balanced random
order, and a visit times a few *samples* of back-to-back calls. The *pilot* ran before all rounds:
it checked each variant, and estimated its time.
"""

import time
from dataclasses import replace

from kernelstudy.engine.checks.staleness import check_staleness
from kernelstudy.engine.checks.timed_calls import Probes
from kernelstudy.engine.checks.unearned import check_earned
from kernelstudy.engine.timing.claimed_times import Clocked
from kernelstudy.engine.trial import Trial
from kernelstudy.method import schedule, seeded
from kernelstudy.model.records import Build, GpuState, Outcome
from kernelstudy.model.study import TWIN
from kernelstudy.variants.sampler import Sampler

_RECHECK_ROUNDS = 5  # with `keep_going`, the check for cached work runs again every 5 rounds
_SETTLED = 1.15  # a variant is warm once its time is at most 1.15 x its time in the pilot
_SETTLING_SAMPLES, _SETTLING_LIMIT_S = 100, 1.0
# A variant's process must report at least this share of the time that the engine waited for it: 90%
# if our Python loop makes the calls. It is 60% at `native` and for an outside program, whose timers
# rightly leave out the overhead of each call.
_OUR_LOOPS_SHARE, _ANY_LOOPS_SHARE = 0.9, 0.6


def per_call(sample_us: float, calls: int) -> float:
    """The time of one call, to six digits: finer than any timer here, and small to store."""
    return max(float(f"{sample_us / calls:.6g}"), 1e-6)


def time_case(trial: Trial) -> None:
    record, request = trial.record, trial.request
    live = [outcome.variant for outcome in trial.live()]
    record.twin_of = schedule.twin_of(request.study, request.phase, live)
    if original := record.outcome(record.twin_of):
        twin = replace(original, variant=TWIN, errors={}, findings=list(original.findings))
        record.outcomes.append(twin)
    if live:
        key = schedule.round_key(request.study, request.phase, request.round, record.case)
        _Round(trial, key).run()
    for index, outcome in enumerate(record.outcomes):
        outcome.build, outcome.passed = outcome.build and Build(outcome.build.binary), {}
        # This variant was not timed, so drop the time and checksum that it inherited from the
        # pilot.
        if not record.orders or index not in record.orders[0]:
            outcome.times_us, outcome.output = [], ""


class _Round:
    def __init__(self, trial: Trial, key: str) -> None:
        self._trial, self._key = trial, key
        self._buffers = trial.timed_buffers(key)
        self._probes = Probes(trial, self._buffers, key)
        self._samplers: dict[str, Sampler] = {}
        self._shadows: dict[str, Sampler] = {}
        self._pilot_us = {outcome.variant: outcome.times_us[-1] for outcome in trial.live()}
        self._is_short = schedule.is_short_round(trial.request.study, trial.record.blocks)

    def run(self) -> None:
        trial, record, request = self._trial, self._trial.record, self._trial.request
        live = [index for index, outcome in enumerate(record.outcomes) if outcome.live]
        record.orders = schedule.orders_in(
            request.study, request.phase, live, record.blocks, self._key
        )
        blocks = [[record.outcomes[index] for index in order] for order in record.orders]
        self._settle(blocks[-1], [self._load(outcome) for outcome in blocks[-1]])
        for block, outcomes in enumerate(blocks):
            if block == len(blocks) - 1:
                for outcome in outcomes:
                    self._probes.call_singly(outcome, self._samplers[outcome.variant])
                self._probes.begin_last_block()
            for outcome, is_timed in self._with_shadows(outcomes, block):
                if is_timed:
                    self._visit(outcome, block)
                else:
                    self._visit_shadow(outcome)
            record.gpu = _worse_state(record.gpu, trial.device.state())
            self._probes.end_block()
        if trial.is_short_of_memory():  # the oracle cannot use what other processes have cached
            trial.shrink()
        self._probes.judge()
        # For very slow calls, `bench` shortens the rounds, and runs this check only in the pilot.
        if not self._is_short:
            check_staleness(trial, self._samplers, self._buffers)
        if trial.protocol.keep_going and trial.request.round % _RECHECK_ROUNDS == 0:
            # A judged candidate may behave in the pilot, and begin to cheat only in the rounds.
            check_earned(trial, self._samplers, self._buffers)

    def _with_shadows(self, outcomes: list[Outcome], block: int) -> list[tuple[Outcome, bool]]:
        """A block's visits, each with whether it is timed.

        The twin is a variant that is timed a second time, as a control. In `bench` on a CPU, the
        twin and its original use the same data, which is thus visited twice in a block and stays in
        cache. To be fair, every other variant with calls of up to 20 ms gets an untimed second
        visit, a *shadow*, at a random place.
        """
        visits = [(outcome, True) for outcome in outcomes]
        if self._trial.shares_memory:
            twins = (TWIN, self._trial.record.twin_of)
            for outcome in outcomes:
                if outcome.variant not in twins and not self._is_long(outcome):
                    place = seeded.draw(len(visits) + 1, self._key, block, outcome.variant)
                    visits.insert(place, (outcome, False))
        return visits

    def _visit_shadow(self, outcome: Outcome) -> None:
        trial = self._trial
        if outcome.variant not in self._shadows:
            bind = trial.load(outcome)
            assert bind
            self._shadows[outcome.variant] = bind(self._buffers)
        with trial.attend(outcome, timed=True):
            sampler = self._shadows[outcome.variant]
            sampler.sample(1 + trial.protocol.samples * outcome.calls)
            trial.end_visit(outcome, sampler, self._buffers)

    def _is_long(self, outcome: Outcome) -> bool:
        return schedule.is_long(self._pilot_us[outcome.variant])

    def _load(self, outcome: Outcome) -> float:
        """Load and warm up a variant. Return the time of one call in its latest sample."""
        trial, start_ns = self._trial, time.perf_counter_ns()
        bind = trial.load(outcome)
        # The first call's time includes compiling. A user's function compiles in that call, but a
        # baseline does so as it loads, so its loading time is added.
        loading_us = (time.perf_counter_ns() - start_ns) / 1000
        compiling_us = loading_us if trial.variant(outcome).is_baseline else 0
        assert bind, "only the pilot lets a variant decline a case"
        kind, turns = trial.kind(outcome), trial.turns(outcome)
        outcome.times_us = []
        with trial.attend(outcome, slow=kind.compiles_late):
            sampler = self._samplers[outcome.variant] = bind(self._buffers)
            outcome.guarded = sampler.guarded
            if self._is_short and self._is_long(outcome):  # skip a slow warm-up: the pilot did it
                return self._pilot_us[outcome.variant]
            turns.watch()
            sample_us = sampler.sample(1)
            usage = turns.usage()
            if trial.case.boundary == "e2e":
                outcome.first_call_us = per_call(compiling_us + sample_us, 1)
            if not self._is_long(outcome):
                sampler.sample(outcome.calls)
            trial.end_visit(outcome, sampler, self._buffers)
        if not self._is_long(outcome):  # count its threads again, now that its pools have started
            with trial.attend(outcome, timed=True):
                turns.watch()
                sample_us, usage = sampler.sample(outcome.calls), turns.usage()
                if kind.times_itself:
                    confirm_clock(trial, outcome, sampler, self._buffers.max_calls)
                trial.end_visit(outcome, sampler, self._buffers)
        if not kind.times_itself:
            outcome.threads_used, outcome.busy_cores = usage
        return sample_us / (1 if self._is_long(outcome) else outcome.calls)

    def _settle(self, outcomes: list[Outcome], first_us: list[float]) -> None:
        """Warm up each variant that is over 15% slower than in the pilot.

        A slowdown that all variants share comes from the machine, so each variant's slowdown is
        first divided by the smallest one.
        """
        behind = {
            outcome.variant: call_us / self._pilot_us[outcome.variant]
            for outcome, call_us in zip(outcomes, first_us, strict=True)
        }
        limit = _SETTLED * max(1, min(behind.values()))
        for outcome in (outcome for outcome in outcomes if behind[outcome.variant] > limit):
            sampler, deadline = (
                self._samplers[outcome.variant],
                time.monotonic() + _SETTLING_LIMIT_S,
            )
            settled_us = limit * self._pilot_us[outcome.variant] * outcome.calls
            with self._trial.attend(outcome, slow=True, timed=True):
                for _ in range(_SETTLING_SAMPLES):
                    if sampler.sample(outcome.calls) <= settled_us or time.monotonic() > deadline:
                        break
                self._trial.end_visit(outcome, sampler, self._buffers)

    def _visit(self, outcome: Outcome, block: int) -> None:
        sampler = self._samplers[outcome.variant]
        with self._trial.attend(outcome, timed=True):
            if not self._is_long(outcome):
                sampler.sample(1)
            self._probes.before(outcome, block)
            for _ in range(self._trial.protocol.samples):
                outcome.times_us.append(per_call(sampler.sample(outcome.calls), outcome.calls))
            self._probes.after(outcome, sampler)


def confirm_clock(trial: Trial, outcome: Outcome, sampler: Sampler, max_calls: int) -> None:
    if isinstance(sampler, Clocked) and not prepares_calls(trial, outcome):
        is_ours = trial.case.boundary == "e2e" and not trial.kind(outcome).times_itself
        sampler.confirm(max_calls, _OUR_LOOPS_SHARE if is_ours else _ANY_LOOPS_SHARE)


def prepares_calls(trial: Trial, outcome: Outcome) -> bool:
    """Whether each call needs untimed work first: restoring its inputs, or a forward pass."""
    undoes = bool(trial.may_change(outcome)) or trial.kind(outcome).undoes_calls
    return undoes or trial.problem.pass_ == "backward"


def _worse_state(earlier: GpuState | None, now: GpuState | None) -> GpuState | None:
    """Merge two GPU readings: the lowest clocks, highest temperature and all throttling causes."""
    if not earlier or not now:
        return now
    return GpuState(
        min(earlier.sm_mhz, now.sm_mhz),
        min(earlier.memory_mhz, now.memory_mhz),
        max(earlier.celsius, now.celsius),
        tuple(dict.fromkeys(earlier.throttled_by + now.throttled_by)),
        earlier.tells_throttling and now.tells_throttling,
    )
