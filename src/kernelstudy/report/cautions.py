"""Cautions about a run's answer. Each is one sentence, shown only if it affects that answer."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.model.records import CaseRecord
from kernelstudy.model.study import Case
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables.variants import one_kernel, timed_outcomes
from kernelstudy.report.wording import counted, in_cases, percent, quoted

_BUSY_CORES, _STEAL = 0.5, 0.02
_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR, _MEAN_FACTOR = 100_000, 10, 1.5
_BELOW_COPY, _FAR_BELOW_COPY = 0.95, 0.5
_MAX_ROUNDS = 200  # a caution never suggests more rounds than this
# The sentence for each topic of caution. {} stands for the variants' names.
_ADVICE = {
    "implausibly fast": "{} took under half as long as the copy: check that all the work is timed.",
    "faster than the copy": "{} beat the copy, so do not take the copy for this machine's limit.",
    "control shape": "The sides of {} differ on a control shape: check what else differs in them.",
    "first call": "The first call of {} is slow, and is in no ratio: count it if calls are few.",
    "stalls": "Some calls of {} stall, which a median hides: compare the means in summary.csv.",
    "extra cores": "{} kept more cores busy than `threads` allows: give every variant that many.",
    "unused threads": "{} left threads unused in every case: try larger cases, or enable OpenMP.",
}


@dataclass(frozen=True)
class Caution:
    topic: str
    text: str
    figures: Sequence[tuple[str, str]] = ()  # where, and what was measured there


def cautions(results: Results) -> list[Caution]:
    found = [
        *(Caution("protocol", text) for text in protocol_limits(results)),
        *(Caution("checks", text) for text in doubts(results.pilots)),
    ]
    for topic, group in grouped(_troubles(results), lambda trouble: trouble[0]).items():
        who = quoted(dict.fromkeys(name for _, name, _, _ in group))
        figures = [(f"{name} at {results.label(case)}", text) for _, name, case, text in group]
        found.append(Caution(topic, _ADVICE[topic].format(who), figures))
    return [*found, *_throttling(results), *noise(results)]


def protocol_limits(results: Results) -> Iterator[str]:
    """Sentences on how this run falls short of a full study, such as --quick or no checks."""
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
    """Sentences on what the checks left out. `pilots` maps a case's label to its check record."""
    left_open = _with_their_cases({label: pilot.doubts for label, pilot in pilots.items()})
    return (f"{text}." for text in (*why_unchecked(pilots), *left_open))


def why_unchecked(pilots: Mapping[str, CaseRecord]) -> list[str]:
    """For the cases in which even a wrong kernel would pass the checks, sentences that say why."""
    reasons = _with_their_cases({label: pilot.cannot_tell[:1] for label, pilot in pilots.items()})
    return [f"Not checked: {reason}" for reason in reasons]


def _with_their_cases(texts: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield each distinct text once, with the labels of its cases unless every case has it."""
    found = [(text, label) for label, own in texts.items() for text in own]
    for text, group in grouped(found, lambda item: item[0]).items():
        yield f"{text}{in_cases([label for _, label in group], len(texts))}"


def _troubles(results: Results) -> Iterator[tuple[str, str, Case, str]]:
    """Yield (topic in `_ADVICE`, variant, case, the figure as text) for each thing to warn of."""
    for case, summary in results.cases:
        copy_us = min((summary.times_us.get(copy, 0) for copy in results.copies(case)), default=0)
        for name, time_us in summary.times_us.items():
            share = time_us / copy_us if copy_us else 1
            if share < _FAR_BELOW_COPY:
                yield "implausibly fast", name, case, f"{share:.2f} of the copy's time"
            # Older runs (`rules.copy` 1) had an untuned copy baseline, so beating it is no
            # surprise.
            elif share < _BELOW_COPY and results.plan.rules.copy > 1:
                yield "faster than the copy", name, case, f"{share:.2f} of the copy's time"
            factor = summary.mean_us.get(name, 0) / time_us
            if name in results.subjects and factor > _MEAN_FACTOR:
                yield "stalls", name, case, f"the mean is {factor:.1f} times the median"
    for row in results.rows:
        found, first_us = row.comparison, row.summary.first_call_us
        if row.case.control and found.verdict in ("faster", "slower") and one_kernel(results, row):
            yield "control shape", row.pair, row.case, f"time ratio {found.ratio:.3f}"
        if found.verdict == "faster":  # a slow first call matters only if it could cancel a win
            own_us, other_us = first_us.get(found.numerator, 0), first_us.get(found.denominator, 0)
            usual_us = row.summary.times_us[found.numerator]
            if own_us - other_us > max(_LONG_FIRST_CALL_US, _FIRST_CALL_FACTOR * usual_us):
                figure = (
                    f"{own_us / 1e6:.2g} s, against {other_us / 1e6:.2g} s for {found.denominator}"
                )
                yield "first call", found.numerator, row.case, figure
    yield from _thread_troubles(results)


def _thread_troubles(results: Results) -> Iterator[tuple[str, str, Case, str]]:
    for name, timed in grouped(timed_outcomes(results), lambda item: item[1].variant).items():
        for own in grouped(timed, lambda item: item[0].id).values():
            (case, first), busy = own[0], statistics.median(o.busy_cores for _, o in own)
            if busy > first.threads + max(0.5, first.threads / 4):
                yield "extra cores", name, case, f"{busy:.1f} cores, with threads={first.threads}"
        # Warn only if every case left threads unused, since a small case may not need them all.
        # Skip `bench`, which does not set the thread count.
        given = [(c, o) for c, o in timed if o.threads_used and o.threads > 1]
        if given and not results.live and all(o.threads_used < o.threads for _, o in given):
            case, most = max(given, key=lambda item: item[1].threads_used)
            if name not in results.copies(case):
                yield "unused threads", name, case, f"at most {most.threads_used} of {most.threads}"


def _throttling(results: Results) -> Iterator[Caution]:
    states = [r.gpu for history in results.histories for r in history.rounds if r.gpu]
    if throttled := [state for state in states if state.throttled_by]:
        causes = ", ".join(sorted({cause for state in throttled for cause in state.throttled_by}))
        lowest_mhz = min(state.sm_mhz for state in throttled)
        where = f"{len(throttled)} of {counted(len(states), 'reading')}"
        text = f"The GPU was throttled ({causes}): expect other ratios at its full clock."
        yield Caution("throttling", text, [(where, f"down to {lowest_mhz or 'unknown'} MHz")])


def noise(results: Results) -> Iterator[Caution]:
    """Yield at most one caution about noise: other processes, or else scatter between rounds.

    A verdict already allows for noise, so noise is mentioned only if a comparison is inconclusive.
    The exception is other processes in a multithreaded CPU study: they stall a kernel at its
    barriers, which biases its time whatever the verdict.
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
    change = margin + max(margin / 2, 0.01)  # the smallest change that a run should detect
    figures, needs = [], []
    for row in undecided:
        logs = [math.log(ratio) for ratio in row.comparison.round_ratios]
        centre, twin = statistics.median(logs), abs((row.summary.control_ratio or 1) - 1)
        # A standard deviation that ignores outliers: 1.48 median absolute deviations.
        spread = 1.48 * statistics.median(abs(log - centre) for log in logs)
        where = f"{row.pair} at {results.label(row.case)}"
        if twin > margin:
            figures.append((where, f"two copies of one variant differ by {percent(twin)}"))
            needs.append(math.inf)
        elif (needed := rounds_needed(spread, margin, change)) > len(logs):
            figures.append((where, f"rounds scatter by {percent(spread)}"))
            needs.append(needed)
    if figures:
        remedy = "use a quieter machine"
        if (rounds := statistics.median_high(needs)) <= _MAX_ROUNDS and not results.live:
            remedy = f"about {rounds} rounds would find a change of {percent(change)}"
        text = f"Noise left {counted(len(figures), 'comparison')} inconclusive: {remedy}."
        yield Caution("noise", text, figures)


def rounds_needed(spread: float, margin: float, change: float) -> int:
    """Estimate the rounds that detect a relative `change` with a probability of 90%.

    The rounds' log ratios are taken as normal, with standard deviation `spread`, so their median
    has the standard error e = spread * sqrt(pi / 2 / rounds). We need change >= margin + 1.28 e for
    the median to pass the margin, and change >= (1.96 + 1.28) e for the 95% interval to exclude 1.
    """
    error = min((change - margin) / 1.28, change / (1.96 + 1.28))
    return 5 * math.ceil(math.pi / 2 * (spread / error) ** 2 / 5)
