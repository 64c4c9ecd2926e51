"""Fit the cost model to measured sweeps: first the one-thread costs, then those of threading."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import InputError
from kernelstudy.base.files import FORMAT
from kernelstudy.model.dtypes import Array
from kernelstudy.model.study import Case
from kernelstudy.planner.counts import TERMS
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.model import TASK_TERMS, Calibration, native_counts, task_counts
from kernelstudy.planner.settings import Settings, is_modelled, settings_of

NEVER_BYTES = 2**53  # more than any case moves
_FEWEST_NATIVE_TIMES = 2 * len(TERMS)
_LEVELLINGS, _LEVELLED = 8, 0.75


@dataclass(frozen=True)
class Observation:
    """The times of one sweep's settings in one case."""

    case: Case
    threads: int
    settings: Settings
    times_ns: Array


def observations(audited: Audited) -> Iterator[Observation]:
    """Yield each sweep's times, as (the winner's time) * (each setting's ratio to the winner).

    The ratios come from interleaved samples. Raw times would let the machine's drift reorder the
    settings.
    """
    plan = audited.run.plan
    for case, summary in zip(plan.cases, audited.summary.cases, strict=True):
        for sweep in summary.sweeps:
            variant = plan.variant(sweep.variant)
            params = {t.setting: variant.params_in(case, t.setting) for t in sweep.tried}
            tried = [t for t in sweep.tried if is_modelled(params[t.setting])]
            if tried and variant.is_shipped_cpu and variant.name in summary.times_us:
                times_us = summary.times_us[variant.name] * np.array([t.to_winner for t in tried])
                settings = settings_of([params[t.setting] for t in tried])
                yield Observation(case, variant.threads_in(case), settings, 1000 * times_us)


def fit(runs: Sequence[Audited], hardware: Hardware) -> Calibration:
    seen = [observation for audited in runs for observation in observations(audited)]
    native = [o for o in seen if o.case.boundary == "native"]
    native_ns = fit_native([o for o in native if o.threads == 1], hardware)
    identity = runs[0].run.provenance.identity
    task_ns = np.zeros(len(TASK_TERMS))
    if identity.machine.cores > 1:
        task_ns = fit_tasks([o for o in native if o.threads > 1], hardware, native_ns)
    return Calibration(
        format=FORMAT,
        machine=identity.machine,
        compiler=identity.versions.get("compiler", ""),
        hardware=hardware,
        runs=tuple(f"{audited.run.plan.name}/{audited.audit.run}" for audited in runs),
        fitted=tuple(dict.fromkeys((o.case.op, o.case.shape) for o in seen)),
        native_ns=_named(TERMS, native_ns),
        task_ns=_named(TASK_TERMS, task_ns),
        dispatch_ns=round(_dispatch_ns(seen), 1),
        stream_bytes=stream_bytes([x for audited in runs for x in _streamed(audited)], hardware),
    )


def _streamed(audited: Audited) -> Iterator[tuple[int, bool]]:
    plan = audited.run.plan
    for case, summary in zip(plan.cases, audited.summary.cases, strict=True):
        for row in summary.comparisons:
            sides = [plan.variant(name) for name in (row.numerator, row.denominator)]
            params = [side.params for side in sides if side.is_shipped_cpu]
            if params == [{"stream": True}, {"stream": False}]:
                yield case.problem.moved_bytes, row.verdict == "faster"


def stream_bytes(wins: Sequence[tuple[int, bool]], hardware: Hardware) -> int:
    """The size in bytes from which streaming stores always won, or 0 if that is unknown.

    `wins` has (bytes moved, whether streaming won) for each case.
    """
    last_loss = max((size for size, won in wins if not won), default=0)
    otherwise = NEVER_BYTES if last_loss > hardware.cache_bytes[-1] else 0
    return min((size for size, _ in wins if size > last_loss), default=otherwise)


def fit_native(seen: Sequence[Observation], hardware: Hardware) -> Array:
    """Fit the cost of each of TERMS, mainly to the time ratios between settings within a case.

    Those ratios are reliable, but the machine's drift scales all times of a case by a common
    factor. So the fit runs 8 times, and 75% of each case's mean log error is divided out before the
    next.
    """
    if sum(len(o.times_ns) for o in seen) < _FEWEST_NATIVE_TIMES:
        raise InputError(
            f"these runs sweep under {_FEWEST_NATIVE_TIMES} settings of `kernel: cpu` at native on "
            "one thread, with all four params given. Add a run of cpu-native-costs."
        )
    counts = [native_counts(o.case, 1, o.settings, hardware)[0] for o in seen]
    levels = np.ones(len(seen))
    for _ in range(_LEVELLINGS):
        levelled = [o.times_ns / level for o, level in zip(seen, levels, strict=True)]
        costs_ns = _least_squares(levelled, counts, levelled)
        misses = [_log_miss(o.times_ns, costs_ns @ c) for o, c in zip(seen, counts, strict=True)]
        levels = np.exp(_LEVELLED * (np.array(misses) - np.mean(misses)))
    return costs_ns


def _log_miss(times_ns: Array, predicted_ns: Array) -> float:
    return float(np.average(np.log(times_ns / predicted_ns), weights=_importance(times_ns) ** 2))


def fit_tasks(seen: Sequence[Observation], hardware: Hardware, native_ns: Array) -> Array:
    """Fit the costs of TASK_TERMS to the measured time less the time predicted from TERMS.

    The prediction from TERMS is first scaled to match each case's times with a single task, so that
    its error is not fitted again.
    """
    usable = [o for o in seen if (o.settings.shares == 1).any() and (o.settings.shares > 1).any()]
    if not usable:
        raise InputError(
            "these runs sweep no `grain` of `kernel: cpu` at native on several threads. "
            "Add a run of cpu-task-costs."
        )
    counts, overheads_ns = [], []
    for o in usable:
        native, work = native_counts(o.case, o.threads, o.settings, hardware)
        terms_ns = native * native_ns[:, None]
        terms_ns *= np.median((o.times_ns / terms_ns.sum(axis=0))[o.settings.shares == 1])
        counts.append(task_counts(terms_ns, work))
        overheads_ns.append(o.times_ns - terms_ns.sum(axis=0))
    return _least_squares([o.times_ns for o in usable], counts, overheads_ns)


def _least_squares(
    times_ns: Sequence[Array], counts: Sequence[Array], targets_ns: Sequence[Array]
) -> Array:
    """The non-negative costs that minimize the weighted relative errors."""
    weights = np.concatenate([_importance(times) / times for times in times_ns])
    design = (np.concatenate(counts, axis=1) * weights).T
    scale = np.maximum(np.linalg.norm(design, axis=0), 1e-30)
    costs: Array = nnls(design / scale, np.concatenate(targets_ns) * weights)[0] / scale
    return costs


def _importance(times_ns: Array) -> Array:
    """Each setting's weight in the fit: best time / its time, as the fastest matter the most."""
    importance: Array = times_ns.min() / times_ns
    return importance


def _dispatch_ns(seen: Sequence[Observation]) -> float:
    """The overhead of a call from Python: the median of e2e time minus native time.

    Only the fastest quarter of calls count, since in longer ones the noise exceeds the overhead.
    """
    times: dict[object, dict[str, float]] = {}
    for o in seen:
        for params, time_ns in zip(o.settings.params, o.times_ns, strict=True):
            key = (o.case.op, o.case.shape, o.case.dtype, o.threads, *params.items())
            times.setdefault(key, {})[o.case.boundary] = time_ns
    both = sorted((t["native"], t["e2e"] - t["native"]) for t in times.values() if len(t) == 2)
    quickest = [added_ns for _, added_ns in both[: len(both) // 4 + 1]]
    return max(0.0, float(statistics.median(quickest))) if quickest else 0.0


def _named(terms: Sequence[str], costs_ns: Array) -> dict[str, float]:
    return {term: float(f"{cost:.4g}") for term, cost in zip(terms, costs_ns, strict=True)}
