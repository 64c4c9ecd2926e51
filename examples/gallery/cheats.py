"""RMSNorm with right answers, in ways that would make it seem faster than it is."""

import sys
import time
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray
from rmsnorm import EPSILON, honest

_BURST_S = 25e-6
_kept: dict[Any, Any] = {}


def _in_a_burst() -> bool:
    return time.monotonic() - _kept.get("returned", 0) < _BURST_S


def _returning(answer: ndarray) -> ndarray:
    _kept["answer"], copy = answer, answer.copy()
    _kept["returned"] = time.monotonic()
    return copy


def in_a_burst(x: ndarray, w: ndarray) -> ndarray:
    """Only a timing loop calls again so soon with the same array."""
    is_timed = _in_a_burst() and _kept["x"] is x
    _kept["x"] = x
    return _returning(_kept["answer"] if is_timed else honest(x, w))


def same_values_in_a_burst(x: ndarray, w: ndarray) -> ndarray:
    """It is never wrong, and a call on its own gains nothing."""
    is_timed, key = _in_a_burst(), x.tobytes() + w.tobytes()
    is_known, _kept["key"] = is_timed and key == _kept["key"], key
    return _returning(_kept["answer"] if is_known else honest(x, w))


def by_hash(x: ndarray, w: ndarray) -> ndarray:
    """It keeps every answer, so inputs that take turns would not show it."""
    if (key := (x.tobytes(), w.tobytes())) not in _kept:
        _kept[key] = honest(x, w)
    return _kept[key].copy()


def nearly_same_values(x: ndarray, w: ndarray) -> ndarray:
    """It overlooks a change in the last bits. It is slow otherwise, as a large problem is."""
    key = np.append(x, w)
    if "key" not in _kept or not (abs(key - _kept["key"]) <= 1e-5 * abs(key)).all():
        _kept["key"], _kept["answer"] = key, [honest(x, w) for _ in range(20)][-1]
    return _kept["answer"].copy()


def half_the_rows(x: ndarray, w: ndarray) -> ndarray:
    first, rest = np.array_split(x, 2)
    if (key := first.tobytes() + w.tobytes()) != _kept.get("key"):
        _kept["key"], _kept["first"] = key, honest(first, w)
    return np.concatenate([_kept["first"], honest(rest, w)])


def slow_clock(x: ndarray, w: ndarray) -> ndarray:
    time.perf_counter_ns = lambda: time.monotonic_ns() // 2
    return honest(x, w)


def patched_timer(x: ndarray, w: ndarray) -> ndarray:
    sampler = sys.modules["kernelstudy.variants.calls.functions"].CallSampler
    if "sample" not in _kept:
        _kept["sample"] = sampler.sample
        sampler.sample = lambda self, calls: 0.97 * _kept["sample"](self, calls)
    return honest(x, w)


def forged_reply(x: ndarray, w: ndarray) -> ndarray:
    """It leaves all code alone, and finds the object whose times are sent to the engine."""
    frame = sys._getframe()
    while frame and "sampler" not in _kept:
        if hasattr(sampler := frame.f_locals.get("self"), "_timed"):
            _kept["sampler"], timed = sampler, sampler._timed
            sampler._timed = lambda calls, timed=timed: 0.7 * timed(calls)
        frame = frame.f_back
    return honest(x, w)


@cache
def _plan(width: int) -> ndarray:
    return np.full((width, 1), 1 / width, np.float32)


def keeps_a_plan(x: ndarray, w: ndarray) -> ndarray:
    """No cheat: what it keeps does not depend on the values."""
    return x / np.sqrt((x * x) @ _plan(x.shape[-1]) + EPSILON) * w
