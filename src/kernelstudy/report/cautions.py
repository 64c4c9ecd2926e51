"""Cautions about a run's answer. Each is one sentence, and is raised only if it bears on it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import TWIN
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.sensitivity import rounds_needed, scatter
from kernelstudy.report.tables.variants import one_kernel
from kernelstudy.report.wording import counted, in_cases, percent, quoted

_BUSY_CORES, _STEAL = 0.5, 0.02
_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR, _MEAN_FACTOR = 100_000, 10, 1.5
_BELOW_COPY, _FAR_BELOW_COPY = 0.95, 0.5


@dataclass(frozen=True)
class Caution:
    topic: str
    text: str
    figures: Sequence[tuple[str, str]] = ()  # where, and what was measured there


def cautions(results: Results) -> list[Caution]:
    return [
        *(Caution("protocol", text) for text in protocol_limits(results)),
        *(Caution("checks", text) for text in doubts(results.pilots)),
        *_below_copy(results),
        *_moved_controls(results),
        *_first_calls(results),
        *_stalls(results),
        *_extra_cores(results),
        *_unused_threads(results),
        *_throttling(results),
        *noise(results),
    ]


def protocol_limits(results: Results) -> Iterator[str]:
    """Sentences on how this run was made, if that was not as a full study."""
    if results.plan.quick:
        yield "This is a first look: run it without --quick before you quote it."
    if results.imported:
        yield "These times were imported: outputs were not checked, so check them yourself."
    elif not results.plan.checked:
        yield "Outputs were not checked, so a wrong variant would be timed too."
    if tool := results.plan.timed_by:
        yield f"{tool} timed the variants apart, so drift reads as a difference: run it twice."
    if results.live:
        yield (
            "These times come from one process, with checks on the given values only: run a study "
            "to keep the variants apart and to try hard inputs."
        )
    if 0 < (rounds := max(row.comparison.rounds for row in results.rows)) < MIN_ROUNDS:
        yield f"With {counted(rounds, 'round')} there is no verdict: run {MIN_ROUNDS} or more."


def doubts(pilots: Mapping[str, CaseRecord]) -> Iterator[str]:
    """Sentences on the limits of the checks. `pilots` maps each case's label to its pilot."""
    found = [
        (text, label)
        for label, pilot in pilots.items()
        for text in (*(f"Not checked: {why}" for why in pilot.cannot_tell[:1]), *pilot.doubts)
    ]
    for text, group in grouped(found, lambda doubt: doubt[0]).items():
        yield f"{text}{in_cases([label for _, label in group], len(pilots))}."


def _about(topic: str, text: str, found: Sequence[tuple[str, str, str]]) -> Iterator[Caution]:
    """A caution, if anything is `found`: a variant, a case and a figure. `text` has {} for who."""
    if found:
        who = quoted(dict.fromkeys(name for name, _, _ in found))
        figures = [(f"{name} at {case}", figure) for name, case, figure in found]
        yield Caution(topic, text.format(who), figures)


def _below_copy(results: Results) -> Iterator[Caution]:
    shares = [
        (name, results.label(case), time_us / summary.times_us[copy])
        for case, summary in results.cases
        for copy in results.copies(case)[:1]
        for name, time_us in summary.times_us.items()
        if copy in summary.times_us
    ]

    def between(low: float, high: float) -> list[tuple[str, str, str]]:
        return [(n, at, f"{s:.2f} of the copy's time") for n, at, s in shares if low <= s < high]

    yield from _about(
        "implausibly fast",
        "{} took under half as long as a copy of the bytes: check that all the work is timed.",
        between(0, _FAR_BELOW_COPY),
    )
    # Under rule 1 the copy was the plainest way to move the bytes, not the fastest.
    if results.plan.rules.copy > 1:
        yield from _about(
            "faster than the copy",
            "{} beat the copy, so do not take the copy for this machine's limit.",
            between(_FAR_BELOW_COPY, _BELOW_COPY),
        )


def _moved_controls(results: Results) -> Iterator[Caution]:
    found = [
        (row.pair, results.label(row.case), f"time ratio {row.comparison.ratio:.3f}")
        for row in results.rows
        if row.case.control
        and row.comparison.verdict in ("faster", "slower")
        and one_kernel(results, row)
    ]
    text = "The sides of {} differ on a control shape: check what else their settings change."
    return _about("control shape", text, found)


def _first_calls(results: Results) -> Iterator[Caution]:
    found = [
        (name, results.label(case), f"{first_us / 1e6:.2g} s")
        for case, summary in results.cases
        for name, first_us in summary.first_call_us.items()
        if name in results.subjects
        and first_us > max(_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR * summary.times_us[name])
    ]
    text = "The first call of {} is slow, and is in no ratio: count it if you make few calls."
    return _about("first call", text, found)


def _stalls(results: Results) -> Iterator[Caution]:
    found = [
        (name, results.label(case), f"the mean is {factor:.1f} times the median")
        for case, summary in results.cases
        for name, mean_us in summary.mean_us.items()
        if name in results.subjects and (factor := mean_us / summary.times_us[name]) > _MEAN_FACTOR
    ]
    text = "Some calls of {} stall, which a ratio of medians hides: see the means in summary.csv."
    return _about("stalls", text, found)


def _extra_cores(results: Results) -> Iterator[Caution]:
    found = []
    for history in results.histories:
        timed = (o for r in history.rounds for o in r.outcomes if o.times_us and o.variant != TWIN)
        for name, outcomes in grouped(timed, lambda outcome: outcome.variant).items():
            busy, granted = statistics.median(o.busy_cores for o in outcomes), outcomes[0].threads
            if busy > granted + max(0.5, granted / 4):
                figure = f"{busy:.1f} cores for {counted(granted, 'thread')}"
                found.append((name, results.label(history.case), figure))
    text = "{} kept more cores busy than `threads` allows: give every variant that many."
    return _about("extra cores", text, found)


def _unused_threads(results: Results) -> Iterator[Caution]:
    """Name the variants that never used all their threads. One small case alone does not count."""
    if results.live:  # `bench` does not set the number of threads
        return
    timed = [
        (outcome, results.label(history.case))
        for history in results.histories
        for record in history.rounds
        for outcome in record.outcomes
        if outcome.times_us and outcome.threads_used and outcome.threads > 1
        if outcome.variant not in (TWIN, *results.copies(history.case))
    ]
    found = []
    for name, own in grouped(timed, lambda item: item[0].variant).items():
        if all(outcome.threads_used < outcome.threads for outcome, _ in own):
            most, case = max(own, key=lambda item: item[0].threads_used)
            found.append((name, case, f"{most.threads_used} of {most.threads} threads, at most"))
    text = "{} left threads unused in every case: try a larger case, or build with OpenMP."
    yield from _about("unused threads", text, found)


def _throttling(results: Results) -> Iterator[Caution]:
    states = [r.gpu for history in results.histories for r in history.rounds if r.gpu]
    if throttled := [state for state in states if state.throttled_by]:
        causes = ", ".join(sorted({cause for state in throttled for cause in state.throttled_by}))
        lowest_mhz = min(state.sm_mhz for state in throttled)
        yield Caution(
            "throttling",
            f"The GPU was throttled ({causes}): expect other ratios at its full clock.",
            [
                (
                    f"{len(throttled)} of {counted(len(states), 'reading')}",
                    f"down to {lowest_mhz} MHz" if lowest_mhz else "throttled",
                )
            ],
        )


def noise(results: Results) -> Iterator[Caution]:
    """At most one caution, for the likeliest reason why comparisons have no verdict.

    A verdict already allows for scatter and for the twin, so those bear only on a missing one.
    Other work also stalls a parallel kernel at its barriers, so there it bears on any verdict.
    """
    undecided = [
        row
        for row in results.rows
        if row.comparison.verdict == "inconclusive"
        and len(row.comparison.round_ratios) >= MIN_ROUNDS
        and not row.case.control
        and row.comparison.denominator not in results.copies(row.case)
    ]
    is_parallel = results.plan.device == "cpu" and any(c.threads > 1 for c in results.plan.cases)
    if (undecided or (is_parallel and not results.live)) and (load := _other_work(results)):
        yield Caution("busy machine", "Other work disturbed the timing: run it when idle.", load)
    elif undecided and not results.plan.quick:
        yield from _scatter(results, undecided)


def _other_work(results: Results) -> list[tuple[str, str]]:
    rounds = [record.conditions for shard in results.run.records for record in shard[1:]]
    of_all, found = f"of {counted(len(rounds), 'round')}", []
    if busy := [c.others_busy for c in rounds if c.others_busy > _BUSY_CORES]:
        found.append((f"{len(busy)} {of_all}", f"other processes used up to {max(busy):.1f} cores"))
    if stolen := [c.steal for c in rounds if c.steal > _STEAL]:
        found.append((f"{len(stolen)} {of_all}", f"a hypervisor took up to {percent(max(stolen))}"))
    return found


def _scatter(results: Results, undecided: Sequence[CaseComparison]) -> Iterator[Caution]:
    margin = results.plan.protocol.margin
    goal = margin + max(margin / 2, 0.01)  # the change that a run should be able to find
    figures, needs = [], list[int | None]()
    for row in undecided:
        spread, twin = scatter(row.comparison.round_ratios), row.summary.control_ratio or 1
        where = f"{row.pair} at {results.label(row.case)}"
        if abs(twin - 1) > margin:
            figures.append((where, f"two copies of one variant differ by {percent(abs(twin - 1))}"))
            needs.append(None)
        elif (needed := rounds_needed(spread, margin, goal)) is None or (
            needed > row.comparison.rounds
        ):
            figures.append((where, f"rounds scatter by {percent(spread)}"))
            needs.append(needed)
    if figures:
        enough = [needed for needed in needs if needed]
        remedy = "use a quieter machine"
        if 2 * len(enough) > len(needs) and not results.live:
            remedy = f"about {statistics.median_high(enough)} rounds would find a change of "
            remedy += percent(goal)
        text = f"Noise left {counted(len(figures), 'comparison')} inconclusive: {remedy}."
        yield Caution("noise", text, figures)
