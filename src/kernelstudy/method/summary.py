"""summary.json: every statistic of a run. Runs store these classes; a new field needs a default."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernelstudy.method.causes import Side, why
from kernelstudy.method.interval import MIN_ROUNDS, median_interval
from kernelstudy.method.looks import rank_of
from kernelstudy.method.ratios import Timing, Verdict, round_ratio, verdict_of
from kernelstudy.method.selection import Rounds, Sweep, estimate
from kernelstudy.model.records import Breakdown, Kernel
from kernelstudy.model.study import ALONE, TWIN, Study

_STALL_FACTOR, _EXTRA_CORES = 1.5, 0.5


@dataclass(frozen=True)
class Observed:
    """The data from one case's records that its statistics are computed from."""

    rounds: Sequence[Mapping[str, Timing]]
    twins_of: Sequence[str] = ()  # by round: the variant that was timed twice, as a control
    failed: Mapping[str, str] = field(default_factory=dict)  # by variant: the reason
    skipped: Mapping[str, str] = field(default_factory=dict)
    # By variant: a note to show beside its time.
    remarks: Mapping[str, str] = field(default_factory=dict)
    # By variant: the time per call that was lost to rare, very slow calls, as measured before the
    # rounds. See `Outcome.stall_us`.
    stalls_us: Mapping[str, float] = field(default_factory=dict)
    # In older runs: variants that cached their answers while timed.
    on_repeats: Collection[str] = ()
    selection: Rounds = ()
    sweeps: tuple[Sweep, ...] = ()
    peak_bytes: Mapping[str, int] = field(default_factory=dict)  # by variant, if measurable
    cannot_tell: Sequence[str] = ()  # why a wrong kernel would have passed the checks too
    errors: Mapping[str, float] = field(default_factory=dict)  # by variant: relative RMS error
    breakdowns: Mapping[str, Breakdown | None] = field(default_factory=dict)
    kernels: Mapping[str, Sequence[Kernel]] = field(default_factory=dict)


@dataclass(frozen=True)
class Unpaired:
    """The rounds of a comparison's two variants, where another tool timed them separately."""

    rounds: tuple[int, int]
    batches_us: tuple[tuple[float, ...], tuple[float, ...]]  # medians of consecutive rounds


@dataclass(frozen=True)
class Comparison:
    numerator: str
    denominator: str
    verdict: Verdict
    note: str = ""
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    round_min: float | None = None
    round_max: float | None = None
    wins: int | None = None
    round_ratios: tuple[float, ...] = ()
    selection_ratio: float | None = None  # the ratio that a sweep's selection rounds showed
    on_repeats: bool = False  # a variant cached its answers, so new inputs would give another ratio
    unpaired: Unpaired | None = None
    why: str = ""  # the measured cause of `faster` or `slower`, if one was found
    timed_rounds: int = 0  # the rounds of a variant that was timed alone, without ratios

    @property
    def rounds(self) -> int:
        """The number of rounds. If they are unpaired, it is that of the side with fewer."""
        if self.unpaired:
            return min(self.unpaired.rounds)
        return len(self.round_ratios) or self.timed_rounds


@dataclass(frozen=True)
class CaseSummary:
    case: str
    times_us: dict[str, float]  # of the variants that neither failed nor were skipped
    control_ratio: float | None
    comparisons: tuple[Comparison, ...]
    sweeps: tuple[Sweep, ...] = ()
    mean_us: dict[str, float] = field(default_factory=dict)
    first_call_us: dict[str, float] = field(default_factory=dict)
    peak_mb: dict[str, float] = field(default_factory=dict)  # in MiB
    errors: dict[str, float] = field(default_factory=dict)  # relative RMS, even if wrong


@dataclass(frozen=True)
class Summary:
    format: int
    run: str
    cases: tuple[CaseSummary, ...]

    @property
    def unchecked(self) -> list[str]:
        """The cases whose check cannot tell a right kernel from a wrong one."""
        return [c.case for c in self.cases if any(r.verdict == "unchecked" for r in c.comparisons)]


def summarize_case(study: Study, case: str, observed: Observed) -> CaseSummary:
    rounds = observed.rounds
    names = dict.fromkeys(name for timings in rounds for name in timings)
    times = {
        name: statistics.median(timings[name].median_us for timings in rounds if name in timings)
        for name in names
        if name != TWIN and name not in observed.failed
    }
    controls = [
        round_ratio(timings[TWIN], timings[original])
        for timings, original in zip(rounds, observed.twins_of, strict=False)
        if original
    ]
    control = statistics.median(controls) if controls else None
    means, firsts = {}, {}
    for name, median_us in times.items():
        own = [timings[name] for timings in rounds if name in timings]
        if mean_us := statistics.fmean(timing.mean_us for timing in own):
            stall_us = observed.stalls_us.get(name)
            means[name] = max(mean_us, median_us + stall_us) if stall_us else mean_us
        if first_us := statistics.median(timing.first_call_us for timing in own):
            firsts[name] = first_us
    comparisons = tuple(_compare(study, pair, observed, control) for pair in study.compare)
    if study.rules.verdict >= 3:
        comparisons = tuple(_if_earned(study, row, rounds, times, means) for row in comparisons)
    comparisons = tuple(_explained(row, times, observed) for row in comparisons)
    peaks = {name: size / 2**20 for name, size in observed.peak_bytes.items() if name in times}
    figures = means, firsts, peaks, dict(observed.errors)
    return CaseSummary(case, times, control, comparisons, observed.sweeps, *figures)


def _explained(row: Comparison, times_us: Mapping[str, float], observed: Observed) -> Comparison:
    if row.verdict not in ("faster", "slower"):
        return row
    a, b = (
        Side(name, times_us[name], observed.breakdowns.get(name), observed.kernels.get(name, ()))
        for name in (row.numerator, row.denominator)
    )
    return replace(row, why=why(a, b) if row.verdict == "slower" else why(b, a))


def _if_earned(
    study: Study,
    row: Comparison,
    rounds: Sequence[Mapping[str, Timing]],
    medians_us: Mapping[str, float],
    means_us: Mapping[str, float],
) -> Comparison:
    """Turn `faster` into `inconclusive` if the lead is misleading.

    That is so if rare slow calls make the variant's mean time the worse one, or if it kept more
    cores busy than it was given.
    """
    if row.verdict != "faster":
        return row
    a, b = sides = row.numerator, row.denominator
    extra_a, extra_b = (statistics.median(t[name].extra_cores for t in rounds) for name in sides)
    mean_ratio = means_us[a] / means_us[b] if means_us.keys() >= {a, b} else 0
    if mean_ratio > max(1, _STALL_FACTOR * medians_us[a] / medians_us[b]):
        why = f"{a}: some calls stall, so its mean time is {mean_ratio:.2f} of {b}'s"
    elif study.device == "cpu" and extra_a > extra_b + _EXTRA_CORES:
        why = f"{a}: kept more cores busy than it was given. Give it `threads`, if that is meant"
    else:
        return row
    return replace(row, verdict="inconclusive", note="; ".join(filter(None, [row.note, why])))


def _compare(
    study: Study, pair: tuple[str, str], observed: Observed, control: float | None
) -> Comparison:
    def reasons(by_variant: Mapping[str, str]) -> list[str]:
        return [f"{name}: {by_variant[name]}" for name in pair if name in by_variant]

    if failed := reasons(observed.failed):
        return Comparison(*pair, "failed", "; ".join(failed))
    if skipped := reasons(observed.skipped):
        return Comparison(*pair, "skipped", "; ".join(skipped))
    if observed.cannot_tell:  # runs record this from version 3 of the verdict rule on
        return Comparison(*pair, "unchecked", "; ".join(observed.cannot_tell))
    notes = reasons(observed.remarks) + ([] if study.checked else ["not checked"])
    if pair[1] == ALONE:
        return Comparison(*pair, "timed", "; ".join(notes), timed_rounds=len(observed.rounds))
    ratios = tuple(round_ratio(timings[pair[0]], timings[pair[1]]) for timings in observed.rounds)
    rank = rank_of(study, len(ratios))
    low, high = median_interval(ratios, rank) or (None, None)
    if low is None:
        notes.append(f"an interval takes at least {MIN_ROUNDS} rounds")
    winners = {sweep.variant: sweep.winner for sweep in observed.sweeps if sweep.variant in pair}
    selected = [winners.get(name, name) for name in pair]
    return Comparison(
        *pair,
        verdict=verdict_of(ratios, study.protocol.margin, control, study.rules.verdict, rank),
        note="; ".join(notes),
        ratio=statistics.median(ratios),
        ci_low=low,
        ci_high=high,
        round_min=min(ratios),
        round_max=max(ratios),
        wins=sum(ratio < 1 for ratio in ratios),
        round_ratios=ratios,
        selection_ratio=estimate(observed.selection, *selected) if winners else None,
        on_repeats=any(name in observed.on_repeats for name in pair),
    )
