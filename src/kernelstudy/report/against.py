"""What goes against a run's answer: losses, failures, controls that moved, and disturbance."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import TWIN, Case
from kernelstudy.report import headline
from kernelstudy.report.differences import one_kernel
from kernelstudy.report.document import Block, Bullets, Table, names, prose, table
from kernelstudy.report.exact import rows_table
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.sensitivity import scatter_caution
from kernelstudy.report.wording import clipped, counted, percent, some_of

_LISTED = 40
_MESSAGE_CHARACTERS = 600
_BUSY_CORES, _STEAL = 0.5, 0.02
_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR, _MEAN_FACTOR = 100_000, 10, 1.5
_BELOW_COPY, _FAR_BELOW_COPY = 0.95, 0.5


@dataclass(frozen=True)
class Remark:
    """Something said of one variant in one case."""

    variant: str
    text: str
    case: Case


def against(results: Results) -> list[Block]:
    notes, lost = cautions(results), slower(results)
    cut = (
        f" These are {_LISTED} of {len(lost)}, the worst of each comparison; the rest are under "
        "Exact figures."
    )
    note = "Worst first. Being slower than the copy is expected, and is not listed."
    blocks: list[Block] = [
        *([Bullets(notes)] if notes else []),
        *_remarks_table(results, "Failures", "cause", failures(results)),
        *rows_table(
            results,
            "Slower cases",
            worst_of_each(lost, _LISTED),
            note + cut if len(lost) > _LISTED else note,
        ),
        *_remarks_table(results, "Waivers", "class of input, and reason", _waivers(results)),
        *_remarks_table(
            results, "Problems in variants that were still timed", "finding", findings(results)
        ),
        *_remarks_table(results, "Skipped", "reason", skips(results)),
    ]
    return blocks or ["Nothing: no case failed, was skipped, or was slower (except than the copy)."]


def slower(results: Results) -> list[CaseComparison]:
    """Also against a fastest baseline that the study does not ask about."""
    peers = headline.against_baselines(results, headline.FASTEST)
    rows = {(r.case.id, r.pair): r for r in results.rows + [r for s in peers for r in s.rows]}
    lost = (
        row
        for row in rows.values()
        if row.comparison.verdict == "slower"
        and row.comparison.numerator in results.subjects
        and row.comparison.denominator not in results.copies(row.case)
    )
    return sorted(lost, key=lambda row: -(row.comparison.ratio or 0))


def worst_of_each(lost: list[CaseComparison], count: int) -> list[CaseComparison]:
    """Comparisons take turns, so that one with many losses cannot crowd out another's few."""
    places = grouped(range(len(lost)), lambda place: lost[place].pair).values()
    turns = sorted((turn, place) for own in places for turn, place in enumerate(own))
    return [lost[place] for place in sorted(place for _, place in turns[:count])]


def failures(results: Results) -> list[Remark]:
    if results.imported:
        return _noted(results, "failed")
    return [
        Remark(results.plan.described(name), str(fault), history.case)
        for history in results.histories
        for name, fault in history.faults().items()
    ]


def skips(results: Results) -> list[Remark]:
    if results.imported:
        return _noted(results, "skipped")
    return [
        Remark(outcome.variant, outcome.skipped, history.case)
        for history in results.histories
        for outcome in history.pilot.outcomes
        if outcome.skipped
    ]


def findings(results: Results) -> list[Remark]:
    return [
        Remark(outcome.variant, str(finding), history.case)
        for history in results.histories
        for outcome in history.pilot.outcomes
        for finding in outcome.findings
    ]


def _noted(results: Results, verdict: str) -> list[Remark]:
    rows = (row for row in results.rows if row.comparison.verdict == verdict)
    return [Remark(row.pair, row.comparison.note, row.case) for row in rows]


def _waivers(results: Results) -> Iterator[Remark]:
    for variant in results.plan.variants:
        for input_class, reason in variant.waive.items():
            for case in results.plan.cases:
                yield Remark(variant.name, f"{input_class}: {reason}", case)


def gathered(results: Results, remarks: Iterable[Remark], limit: int) -> list[list[str]]:
    """Variant, cases and text: at most `limit` texts for each variant, then a count."""
    rows, total = [], len(results.plan.cases)
    for variant, own in grouped(remarks, lambda remark: remark.variant).items():
        groups = list(grouped(own, lambda remark: remark.text).items())
        rest = [remark for _, group in groups[limit:] for remark in group]
        others = [(f"and {len(rest)} more", rest)] if rest else []
        for text, group in groups[:limit] + others:
            labels = list(dict.fromkeys(results.label(remark.case) for remark in group))
            rows.append([variant, some_of(labels, total), clipped(text, _MESSAGE_CHARACTERS)])
    return rows


def _remarks_table(
    results: Results, title: str, column: str, remarks: Iterable[Remark]
) -> list[Table]:
    columns = [*names("variant"), *prose("cases", column)]
    return table(title, columns, gathered(results, remarks, _LISTED // 4))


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


def doubts(checked: Mapping[str, CaseRecord]) -> Iterator[str]:
    """Of the checks themselves, from each case's record by its label."""
    found = ((text, label) for label, record in checked.items() for text in doubts_of(record))
    for text, group in grouped(found, lambda doubt: doubt[0]).items():
        yield f"{text} [{some_of([label for _, label in group], len(checked))}]."


def doubts_of(record: CaseRecord) -> list[str]:
    unchecked = "Not checked, since the check is unable to tell a right kernel from a wrong one"
    return [*(f"{unchecked}: {reason}" for reason in record.cannot_tell), *record.doubts]


def _uneven_calls(results: Results) -> Iterator[str]:
    """What a user pays, and a median does not show."""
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
    """Of a variant that reached its grant in no case, since a small case may not repay threads."""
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
    if short and not results.live:  # `bench` gives none: it takes the process as it is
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
