"""Reasons to read a run's figures with care: controls that moved, stalls, and disturbance."""

import statistics
from collections.abc import Iterator, Mapping

from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import TWIN
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.sensitivity import scatter_caution
from kernelstudy.report.tables.variants import one_kernel
from kernelstudy.report.wording import counted, percent, some_of

_BUSY_CORES, _STEAL = 0.5, 0.02
_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR, _MEAN_FACTOR = 100_000, 10, 1.5
_BELOW_COPY, _FAR_BELOW_COPY = 0.95, 0.5


def cautions(results: Results) -> list[str]:
    return [
        *doubts({results.label(h.case): h.pilot for h in results.histories}),
        *_uneven_calls(results),
        *_moved_twins(results),
        *_moved_controls(results),
        *_below_copy(results),
        *_over_grant(results),
        *_under_grant(results),
        *_disturbance(results),
        *scatter_caution(results),
    ]


def reasons_for_no_verdict(results: Results) -> list[str]:
    """Sentences on why a comparison may be inconclusive, the likeliest reason first."""
    return [*_disturbance(results), *_moved_twins(results), *scatter_caution(results)]


def doubts(checked: Mapping[str, CaseRecord]) -> Iterator[str]:
    """Sentences on the limits of the checks. `checked` maps each case's label to its pilot."""
    found = ((text, label) for label, record in checked.items() for text in doubts_of(record))
    for text, group in grouped(found, lambda doubt: doubt[0]).items():
        yield f"{text} [{some_of([label for _, label in group], len(checked))}]."


def doubts_of(record: CaseRecord) -> list[str]:
    unchecked = "Not checked, since the check is unable to tell a right kernel from a wrong one"
    return [*(f"{unchecked}: {reason}" for reason in record.cannot_tell), *record.doubts]


def _uneven_calls(results: Results) -> Iterator[str]:
    """Cautions about slow first calls and stalls, which a user pays for but a median hides."""
    firsts, means = [], []
    for case, summary in results.cases:
        for name in (name for name in results.subjects if name in summary.times_us):
            median_us, where = summary.times_us[name], f"at {results.label(case)}"
            first_us, mean_us = summary.first_call_us.get(name, 0), summary.mean_us.get(name, 0)
            if first_us > max(_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR * median_us):
                firsts.append(f"'{name}' takes {first_us / 1e6:.2g} s {where}")
            if mean_us > _MEAN_FACTOR * median_us:
                means.append(f"for '{name}' it is {mean_us / median_us:.1f} times as long {where}")
    if firsts:
        yield f"The first call takes far longer than the timed ones: {some_of(firsts, 0)}."
    if means:
        yield (
            "Some calls stall, so the mean time is well above the median that ratios use: "
            f"{some_of(means, 0)}."
        )


def _moved_twins(results: Results) -> Iterator[str]:
    margin = results.plan.protocol.margin
    moved = [(case, s.control_ratio) for case, s in results.cases if s.control_ratio]
    moved = sorted((m for m in moved if abs(m[1] - 1) > margin), key=lambda m: -abs(m[1] - 1))
    if moved:
        listed = some_of([f"{results.label(case)} at {ratio:.3f}" for case, ratio in moved], 0)
        yield (
            f"Two copies of one variant (the twin) differ by more than the {percent(margin)} "
            f"margin in {counted(len(moved), 'case')}. A verdict there needs twice their "
            f"difference: {listed}."
        )


def _moved_controls(results: Results) -> Iterator[str]:
    moved = [
        f"{row.pair} is {row.comparison.ratio:.3f} at {results.label(row.case)}"
        for row in results.rows
        if row.case.control
        and row.comparison.verdict in ("faster", "slower")
        and one_kernel(results, row)
    ]
    if moved:
        yield (
            "Variants of one kernel differ on a control shape, where they should not, so the "
            f"switch may change more than it is meant to: {some_of(moved, 0)}."
        )


def _below_copy(results: Results) -> Iterator[str]:
    shares = [
        (time_us / summary.times_us[copy], name, results.label(case))
        for case, summary in results.cases
        for copy in results.copies(case)[:1]
        for name, time_us in summary.times_us.items()
        if copy in summary.times_us
    ]

    def listed(low: float, high: float) -> str:
        found = [f"'{n}' takes {s:.2f} of it at {at}" for s, n, at in shares if low <= s < high]
        return some_of(found, 0) if found else ""

    if far := listed(0, _FAR_BELOW_COPY):
        yield (
            "A time is implausibly far below that of the copy, which only moves the bytes. Either "
            f"some work is not being timed, or the copy is not the limit there: {far}."
        )
    # Under rule 1 the copy was the plainest way to move the bytes, not the fastest.
    if results.plan.rules.copy > 1 and (near := listed(_FAR_BELOW_COPY, _BELOW_COPY)):
        yield (
            f"The copy is beaten by more than {percent(1 - _BELOW_COPY)}, so it is not this "
            f"machine's limit there, and ratios to it flatter a kernel: {near}."
        )


def _over_grant(results: Results) -> Iterator[str]:
    over: dict[str, list[str]] = {}
    for history in results.histories:
        timed = (o for r in history.rounds for o in r.outcomes if o.times_us and o.variant != TWIN)
        for name, outcomes in grouped(timed, lambda outcome: outcome.variant).items():
            busy, granted = statistics.median(o.busy_cores for o in outcomes), outcomes[0].threads
            if busy > granted + max(0.5, granted / 4):
                place = f"{busy:.1f} for {granted} at {results.label(history.case)}"
                over.setdefault(name, []).append(place)
    for name, places in over.items():
        yield f"'{name}' kept more cores busy than it was given threads: {some_of(places, 0)}."


def _under_grant(results: Results) -> Iterator[str]:
    """Name the variants that never used all their threads. One small case alone does not count."""
    used = [
        (outcome.variant, outcome.threads_used, outcome.threads)
        for history in results.histories
        for record in history.rounds
        for outcome in record.outcomes
        if outcome.times_us and outcome.threads_used and outcome.threads > 1
        if outcome.variant not in (TWIN, *results.copies(history.case))
    ]
    short = [
        f"'{name}' used at most {max(count for _, count, _ in own)} of {own[-1][2]}"
        for name, own in grouped(sorted(used, key=lambda x: x[2]), lambda x: x[0]).items()
        if all(count < granted for _, count, granted in own)
    ]
    if short and not results.live:  # `bench` does not set the number of threads
        yield (
            f"A variant used fewer threads than it was given, in every case: {some_of(short, 0)}. "
            "The cases may be too small for more, or it was built without OpenMP."
        )


def _disturbance(results: Results) -> Iterator[str]:
    rounds = [record.conditions for shard in results.run.records for record in shard[1:]]
    of_all = f"of {counted(len(rounds), 'round')}"
    if busy := [c.others_busy for c in rounds if c.others_busy > _BUSY_CORES]:
        yield (
            f"The machine was disturbed in {len(busy)} {of_all}: other processes kept up to "
            f"{max(busy):.1f} cores busy."
        )
    if stolen := [c.steal for c in rounds if c.steal > _STEAL]:
        yield (
            f"The machine was disturbed in {len(stolen)} {of_all}: a hypervisor took up to "
            f"{percent(max(stolen))} of the time."
        )
    states = [
        record.gpu for history in results.histories for record in history.rounds if record.gpu
    ]
    if not all(state.tells_throttling for state in states):
        yield "This GPU does not tell whether it is throttled, so that may have gone unnoticed."
    if throttled := [state for state in states if state.throttled_by]:
        causes = ", ".join(sorted({cause for state in throttled for cause in state.throttled_by}))
        lowest_mhz = min(state.sm_mhz for state in throttled)
        clock = f", down to {lowest_mhz} MHz" if lowest_mhz else ""
        yield (
            f"The GPU was throttled ({causes}) at {len(throttled)} of "
            f"{counted(len(states), 'reading')}{clock}."
        )
