"""Check that a variant does all its work in each call, and has done it when the call returns.

A sample repeats one call on the same values, so a variant that caches results between calls would
look fast. The checks here change the inputs, and compare the first call on the new values with a
later one. An honest variant gives the same answer in the same time. It may still cache what does
not depend on those inputs: constants, compiled plans, and work on the problem's weights, which are
never changed here.

Each check is repeated, and one repetition is a *turn*. A *burst* is a series of back-to-back calls
whose inputs change just before the last ones.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, TypeAlias

import numpy as np

from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.checks import altered_inputs
from kernelstudy.engine.checks.altered_inputs import Change
from kernelstudy.engine.checks.staleness import tolerating
from kernelstudy.engine.trial import Trial
from kernelstudy.method import schedule
from kernelstudy.method.sign_test import is_systematic
from kernelstudy.model.arrays import finite_part, largest
from kernelstudy.model.dtypes import Array, is_float, numpy_dtype, on_the_host, spacing_at_one
from kernelstudy.model.records import LATE, REPEATS, Fault, Outcome
from kernelstudy.variants.calls.bursts import Burst, LastCall, Patch
from kernelstudy.variants.sampler import Sampler

# A call on new values may take 1.04 times as long as a call on the same values again, plus 1 us of
# timer noise. If the values changed by more than an ulp, the factor is 3, since branch prediction
# may then differ: a Zen 5 sorts a few hundred keys 1.7 times as fast the second time.
_GAIN_AT_AN_ULP, _GAIN_OTHERWISE, _TIMER_US = 1.04, 3, 1
# On a CPU with 16-bit inputs, a call on new values may take 100 us more. A change of one ulp there
# alters which sums are equal, and so which branches are taken. The allowance is a fixed time, since
# a branch predictor's capacity is limited: it saved a Zen 5 at most 31 us a call.
_PREDICTED_US = 100
_MOST_BURST_CALLS = 256
_ROUNDING_ULPS = 4  # an honest answer may vary by this many ulps of its largest value
_OUTLIER_FACTOR = 8
# Takes (turn, whether to change the inputs). Writes the inputs, and returns the times of the next
# one or two calls, in microseconds.
_Times: TypeAlias = Callable[[int, bool], list[float]]
# Takes a call's time on unchanged values, and returns the longest honest time on new values.
_Limit: TypeAlias = Callable[[float], float]


def _at_an_ulp_us(predicted_us: float, seen_us: float) -> float:
    return min(_GAIN_AT_AN_ULP * seen_us + predicted_us + _TIMER_US, _otherwise_us(seen_us))


def _otherwise_us(seen_us: float) -> float:
    return _GAIN_OTHERWISE * seen_us + _TIMER_US


class _Ended(Exception):
    """Ends a check: the variant has failed, or it raised on altered values, which is allowed."""


def check_earned(trial: Trial, samplers: Mapping[str, Sampler], buffers: Buffers) -> None:
    """Fail any of the user's variants that caches work between calls, or finishes too late.

    `outcome.calls` must be set already. `buffers` is left with altered inputs.
    """
    for outcome in trial.studied():
        trial.fill(buffers, trial.protocol.seed)
        if places := altered_inputs.alterable(trial, buffers):
            sampler = samplers[outcome.variant]
            _Subject(trial, outcome, sampler, buffers, places).check()
            with trial.attend(outcome):
                buffers.restore(places)
                trial.release(outcome, sampler, buffers)


@dataclass
class _Subject:
    trial: Trial
    outcome: Outcome
    sampler: Sampler
    buffers: Buffers
    places: list[int]  # the positions of the inputs that are altered
    _has_run: bool = False

    def check(self) -> None:
        with suppress(_Ended):
            if altered_inputs.are_floats(self.buffers, self.places):
                study, inputs = self.trial.request.study, self.trial.problem.inputs
                is_coarse = any(inputs[place].itemsize <= 2 for place in self.places)
                predicted_us = _PREDICTED_US if is_coarse and study.device == "cpu" else 0
                limit = partial(_at_an_ulp_us, predicted_us)
                self._compare_times(self._slight_times_us, limit, may_stop_early=study.short_rounds)
            self._compare_times(self._strong_times_us, _otherwise_us, may_stop_early=True)
        if self.outcome.calls == 1 or not self.outcome.live:
            return
        with suppress(_Ended):
            if is_systematic(map(self._is_stale_in_a_burst, itertools.count())):
                self._fail(REPEATS, "reuses its last answer when calls follow each other closely")
        if self.outcome.live:
            with suppress(_Ended):
                self._compare_times(self._burst_times_us, _otherwise_us, may_stop_early=True)

    def _fail(self, cause: str, message: str) -> NoReturn:
        self.trial.fail(self.outcome, Fault(cause, message))
        raise _Ended

    def _compare_times(self, times_us: _Times, limit_us: _Limit, *, may_stop_early: bool) -> None:
        """Fail the variant if it consistently takes longer than `limit_us` on new values.

        Each turn times calls on new values and, as a control, on unchanged ones, in a random order.
        Noise is as likely to slow either, so an honest variant looks faster on the unchanged values
        in at most half of the turns. A sign test decides whether this variant does so more often.

        With `may_stop_early`, a call of over 20 ms passes if its first turn shows no speedup, since
        the time of so long a call varies little.
        """
        taken: list[tuple[float, float]] = []

        def has_gained(turn: int) -> bool:
            new_us, seen_us = math.inf, 0.0
            for is_new in schedule.shuffled([True, False], self.outcome.variant, turn):
                found_us = times_us(turn, is_new)
                if is_new:
                    new_us, *found_us = found_us
                seen_us = max([seen_us, *found_us])
                if new_us <= limit_us(seen_us):
                    break
            taken.append((new_us, seen_us))
            return new_us > limit_us(seen_us)

        gains = map(has_gained, itertools.count())
        first = next(gains)
        if may_stop_early and not first and schedule.is_long(taken[0][1]):
            return
        if is_systematic(itertools.chain([first], gains)):
            new_us, seen_us = np.median(taken, axis=0)
            self._fail(
                REPEATS,
                f"keeps work from one call to the next: it takes {new_us:.3g} us on new values, "
                f"and {seen_us:.3g} us on the same values again",
            )

    def _slight_times_us(self, turn: int, is_new: bool) -> list[float]:
        """Time a call after a change of one ulp."""
        return [self._time_us(turn, Change.SLIGHT if is_new else Change.NONE)]

    def _strong_times_us(self, turn: int, is_new: bool) -> list[float]:
        """Time a call after a change of under 1%, and then the next call on the same values.

        No sample runs between the two, since it would train the branch predictor on the new values.
        """
        first_us = self._time_us(turn, Change.STRONG if is_new else Change.NONE)
        return [first_us, self._time_us(turn, Change.NONE, primed=False)]

    def _time_us(self, turn: int, change: Change, primed: bool = True) -> float:
        outcome = self.outcome
        with self.trial.attend(outcome, slow=True, timed=True):
            if not self._has_run or (primed and not schedule.is_long(outcome.times_us[-1])):
                tolerating(outcome, self.sampler.sample, outcome.calls)
            altered_inputs.rewrite(self.buffers, self.places, turn, change)
            time_us, self._has_run = tolerating(outcome, self.sampler.sample, 1), True
        if time_us is None:
            raise _Ended
        return time_us

    def _burst_times_us(self, turn: int, is_new: bool) -> list[float]:
        """Make back-to-back calls, change one element of each input, and time the next two calls.

        A cache makes the second of those calls fast. Branch prediction does not, since it needs
        many more calls to learn the new values.
        """
        patches = altered_inputs.slight_patches(self.buffers, self.places, turn)
        return self._burst(patches if is_new else _unchanging(patches), turn, 2).times_us

    def _is_stale_in_a_burst(self, turn: int) -> bool | None:
        """Whether the last answer of a burst depends on the inputs of its earlier calls.

        Three bursts, A, B and C, end on the same input values. A starts on other values, and B and
        C do not. The answer is stale if |A - B| > 8 |C - B|. Returns None if all three agree.
        """
        patches = altered_inputs.strong_patches(self.buffers, self.places, turn)
        kinds, results = (patches, _unchanging(patches), _unchanging(patches)), {}
        for kind in schedule.shuffled(range(len(kinds)), turn):
            results[kind] = self._burst(kinds[kind], turn).results
        moved, scatter = (self._distance(results[kind], results[1]) for kind in (0, 2))
        return moved > _OUTLIER_FACTOR * scatter if moved or scatter else None

    def _burst(self, patches: list[Patch], turn: int, calls_after: int = 1) -> LastCall:
        trial, outcome = self.trial, self.outcome
        watched = [altered_inputs.window(result.size, turn) for result in trial.problem.results]
        burst = Burst(min(outcome.calls, _MOST_BURST_CALLS), patches, watched, calls_after)
        with trial.attend(outcome, slow=True, timed=True):
            last = tolerating(outcome, self.sampler.probe, burst)
        if not last:
            raise _Ended
        # When the `attend` block above ended, it waited for the variant's threads to sleep. Read
        # the results again, to see whether those threads wrote to them after the call returned.
        with trial.attend(outcome):
            settled = [self.sampler.result(index, span) for index, span in enumerate(watched)]
        if last.results != [on_the_host(values).tobytes() for values in settled]:
            self._fail(LATE, "went on writing its result after it had returned")
        return last

    def _distance(self, results: list[bytes], others: list[bytes]) -> float:
        """The largest absolute difference between two answers, or zero if rounding explains it."""
        distances, dtypes = [0.0], [result.dtype for result in self.trial.problem.results]
        for dtype, *pair in zip(dtypes, results, others, strict=True):
            own, other = (_values(data, dtype) for data in pair)
            ulp = spacing_at_one(dtype) * largest(abs(other)) if is_float(dtype) else 0
            if (distance := largest(abs(own - other))) > _ROUNDING_ULPS * ulp:
                distances.append(distance)
        return max(distances)


def _unchanging(patches: list[Patch]) -> list[Patch]:
    return [replace(patch, earlier=patch.last) for patch in patches]


def _values(data: bytes, dtype: str) -> Array:
    return finite_part(np.frombuffer(data, numpy_dtype(dtype)))
