"""Choose what each plot shows. Only drawing needs matplotlib, so an audit can do without it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import TypeAlias

from kernelstudy.method.summary import Comparison
from kernelstudy.model.records import BUILD, TIMED, Fault
from kernelstudy.model.study import Case, commit_ranges
from kernelstudy.report.document import Plot
from kernelstudy.report.plots.roofline import Roofline, rooflines
from kernelstudy.report.plots.size_charts import Curve, RatioMap, size_charts
from kernelstudy.report.results import Results, gb_per_s, grouped
from kernelstudy.report.tables import headline
from kernelstudy.report.tables.sweeps import HeatMap
from kernelstudy.report.tables.variants import worst_errors
from kernelstudy.store.run import summarize

LABELLED_CASES = 36
_RATIO_PLOTS, _BANDWIDTH_PLOTS, _SERIES = 8, 4, 6
# Variants differ in accuracy if their errors are over 10 times apart. Errors below 1e-8, which is
# finer than float32, count as 1e-8.
_OTHER_ACCURACY, _LEAST_ERROR = 10, 1e-8
Points: TypeAlias = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Ratios:
    plot: Plot
    title: str
    rows: Sequence[tuple[str, Comparison]]  # with each case's label
    margin: float


@dataclass(frozen=True)
class Bandwidth:
    plot: Plot
    title: str
    series: Mapping[str, Points]  # bytes moved, and GB/s
    limit: Points


@dataclass(frozen=True)
class Errors:
    plot: Plot
    # By variant: its worst error / bound on the timed inputs, and on edge cases (NaN if none ran).
    worst: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class TradeOff:
    plot: Plot
    # By variant, a point for each case: its error, and its time over the slowest variant's.
    series: Mapping[str, Points]


@dataclass(frozen=True)
class Drift:
    plot: Plot
    title: str
    points: Points  # (position in the run, in rounds; the value divided by its median)


Chart: TypeAlias = (
    Ratios | Bandwidth | Errors | TradeOff | Drift | HeatMap | Curve | RatioMap | Roofline
)


def charts(results: Results) -> list[Chart]:
    kinds = _commits, _ratios, size_charts, rooflines, _bandwidth, _errors, trade_offs, _drift
    return [chart for kind in kinds for chart in kind(results)]


def _commits(results: Results) -> Iterator[Ratios]:
    """Plot each commit's time relative to the earliest commit that ran, as some may be broken."""
    ranges = commit_ranges(results.plan.variants).items()
    plotted = [
        (name, commits, place) for name, commits in ranges for place in range(len(results.cases))
    ]
    for number, (name, commits, place) in enumerate(plotted[:_RATIO_PLOTS], 1):
        case, summary = results.cases[place]
        if not (first := next((c for c in commits if c in summary.times_us), None)):
            continue
        pairs = tuple((commit, first) for commit in commits if commit != first)
        found = summarize(results.run.with_plan(replace(results.plan, compare=pairs)))
        faults = results.histories[place].faults()
        rows = [
            (row.numerator.rpartition(".")[2] + _state(faults.get(row.numerator)), row)
            for row in found.cases[place].comparisons
        ]
        title = f"Commits of {name}, {_short_label(results, case)}"
        caption = f"{title}: each one's time over that of {first}, with the earliest at the top."
        yield Ratios(Plot(f"commits-{number}", caption), title, rows, results.plan.protocol.margin)


def _state(fault: Fault | None) -> str:
    return "" if not fault else " (not built)" if fault.cause == BUILD else " (failed)"


def _ratios(results: Results) -> Iterator[Ratios]:
    """The ratio plots. Of the library baselines, only each case's fastest is plotted."""
    baselines = {variant.name for variant in results.plan.variants if variant.is_baseline}
    standings = [
        *headline.leading(results),
        *(s for s in headline.as_asked(results) if s.against not in baselines),
        *headline.against_baselines(results, headline.COPY),
    ]
    distinct = {(s.subject, s.against): s for s in standings if s.subject != headline.BEST}
    shown = [standing for standing in distinct.values() if standing.ratios][:_RATIO_PLOTS]
    for number, standing in enumerate(shown, 1):
        ordered = [row for part in standing.split("boundary").values() for row in part.rows]
        rows = [(_short_label(results, row.case), row.comparison) for row in ordered]
        starred = len(rows) <= LABELLED_CASES and any(row.case.control for row in ordered)
        title = f"{standing.subject} / {standing.against}"
        order = ", cases in order of ratio" if len(rows) > LABELLED_CASES else ""
        dots = "" if results.plan.timed_by else "grey dots are rounds, "
        caption = (
            f"{title}{order}. Left of 1 is faster. "
            f"Lines are 95% intervals, {dots}and the band is the margin."
        )
        if starred:
            caption += " A star marks a control shape."
        yield Ratios(Plot(f"ratios-{number}", caption), title, rows, results.plan.protocol.margin)


def _short_label(results: Results, case: Case) -> str:
    label = results.label(case)
    return label.replace("float", "f").replace(" (control)", " *") if case.op else label


def _bandwidth(results: Results) -> Iterator[Bandwidth]:
    timed = [(case, summary) for case, summary in results.cases if case.op and summary.times_us]
    groups = list(grouped(timed, lambda item: (item[0].boundary, item[0].threads)).items())
    for number, ((boundary, threads), cases) in enumerate(groups[:_BANDWIDTH_PLOTS], 1):
        series: dict[str, list[tuple[float, float]]] = {}
        limit = []
        for case, summary in cases:
            times_us = summary.times_us
            peers = [times_us[name] for name in results.peers(case) if name in times_us]
            own = [v.name for v in results.plan.variants if not v.is_baseline]
            shown = list(dict.fromkeys(results.subjects + own))[: _SERIES - 1]
            speeds = {name: times_us.get(name) for name in shown}
            for name, time_us in (speeds | {"fastest baseline": min(peers, default=None)}).items():
                if speed := gb_per_s(case, time_us):
                    series.setdefault(name, []).append((case.problem.moved_bytes, speed))
            copies = (gb_per_s(case, times_us.get(name)) for name in results.copies(case))
            limit += [(case.problem.moved_bytes, speed) for speed in copies if speed]
        title = f"Bandwidth, {boundary}"
        if "threads" in results.varying:
            title += f", t{threads}"
        caption = f"{title}: the bytes that the operator must move, over the median time."
        if series:
            yield Bandwidth(Plot(f"bandwidth-{number}", caption), title, series, sorted(limit))


def _errors(results: Results) -> Iterator[Errors]:
    worst = {
        name: (errors.get(TIMED, 0), max((e for c, e in errors.items() if c != TIMED), default=nan))
        for name, errors in worst_errors(results).items()
    }
    caption = (
        "Each variant's worst error against the float64 oracle, as a fraction of the bound, over "
        "the cases in which it has a time."
    )
    if worst:
        yield Errors(Plot("errors", caption), worst)


def trade_offs(results: Results) -> Iterator[TradeOff]:
    """A plot of time against error, for the cases whose timed variants differ in accuracy."""
    series: dict[str, list[tuple[float, float]]] = {}
    for _, summary in results.cases:
        timed = [name for name in summary.times_us if name in summary.errors]
        errors = {name: max(summary.errors[name], _LEAST_ERROR) for name in timed}
        if timed and max(errors.values()) > _OTHER_ACCURACY * min(errors.values()):
            slowest_us = max(summary.times_us[name] for name in timed)
            for name, error in errors.items():
                series.setdefault(name, []).append((error, summary.times_us[name] / slowest_us))
    caption = (
        "Time against error, with a point for each case in which variants differ in accuracy. An "
        f"error below {_LEAST_ERROR:g} is drawn as that."
    )
    if series:
        yield TradeOff(Plot("time-and-error", caption), dict(list(series.items())[:_SERIES]))


def _drift(results: Results) -> Iterator[Drift]:
    if results.imported:
        points = [
            (round + 0.5, ratio / row.comparison.ratio)
            for row in results.rows
            for round, ratio in enumerate(row.comparison.round_ratios)
            if row.comparison.ratio
        ]
        title, caption = "Ratios over time", "Each round's ratio, over its comparison's median."
    else:
        timed = {name for _, summary in results.cases for name in summary.times_us}
        subject = next((name for name in results.subjects if name in timed), "")
        points, title = list(_samples(results, subject)), f"Samples of '{subject}' over time"
        caption = (
            f"The samples of '{subject}' in each round, in the order taken, over their case's "
            "median. Pairing cancels drift that both sides of a ratio share."
        )
    if points:
        yield Drift(Plot("drift", caption), title, points)


def _samples(results: Results, variant: str) -> Iterator[tuple[float, float]]:
    for place, history in enumerate(results.histories):
        rounds = [o.times_us if (o := r.outcome(variant)) else [] for r in history.rounds]
        if any(rounds) and variant not in history.faults():
            median_us = statistics.median(time_us for times in rounds for time_us in times)
            for round, times in enumerate(rounds):
                for index, time_us in enumerate(times):
                    within = (place + index / len(times)) / len(results.histories)
                    yield round + within, time_us / median_us
