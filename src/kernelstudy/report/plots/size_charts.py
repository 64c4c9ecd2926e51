"""What the plots over sizes show: a curve where one size varies, and a map where two do."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelstudy.method.interval import median_interval
from kernelstudy.method.looks import rank_of
from kernelstudy.method.summary import CaseSummary, Comparison
from kernelstudy.model.problem import Shape
from kernelstudy.model.study import Case, shape_text
from kernelstudy.report.document import Plot
from kernelstudy.report.results import CaseComparison, Results, case_fields, grouped
from kernelstudy.report.tables import headline
from kernelstudy.store.run import History

_CURVES, _MAPS, _LINES = 4, 4, 8
_LEAST_POINTS, _LEAST_CELLS = 3, 4


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Curve:
    plot: Plot
    title: str
    unit: str
    sizes: Sequence[int]
    lines: Mapping[str, Sequence[Estimate | None]]  # by variant and size; None where it has no time
    copies: Sequence[str]
    names: Sequence[str] = ()  # the cases' names, if those label the axis in place of sizes


@dataclass(frozen=True)
class RatioMap:
    plot: Plot
    title: str
    cells: Mapping[tuple[int, int], Comparison]  # by M and N


def size_charts(results: Results) -> list[Curve | RatioMap]:
    if results.plan.cases[0].problem.name:
        return list(named_curve(results))
    return [] if results.imported else [*_curves(results), *_maps(results)]


def _template(shape: Shape, letters: Mapping[int, str]) -> str:
    """The shape with letters for the sizes that vary, such as 64xN."""
    return "x".join(letters.get(axis, str(size)) for axis, size in enumerate(shape))


def _family(case: Case, letters: Mapping[int, str]) -> tuple[str, ...]:
    """A key that is equal for cases that differ only along the axes in `letters`."""
    return tuple((case_fields(case) | {"shape": _template(case.shape, letters)}).values())


def _title(results: Results, case: Case, letters: Mapping[int, str]) -> str:
    label = results.label(replace(case, control=False))
    return label.replace(shape_text(case.shape), _template(case.shape, letters))


def _curves(results: Results) -> Iterator[Curve]:
    timed = {case.id: summary for case, summary in results.cases if summary.times_us}
    places = [(h, axis) for h in results.histories for axis in range(len(h.case.shape))]
    families = grouped(places, lambda place: _family(place[0].case, {place[1]: "N"})).values()
    # In a large study, a few cases may differ in only one size by chance. So a curve must hold at
    # least 1% of the timed cases.
    least = max(_LEAST_POINTS, len(timed) // 100)
    long = [f for f in families if sum(h.case.id in timed for h, _ in f) >= least]
    for number, family in enumerate(sorted(long, key=len, reverse=True)[:_CURVES], 1):
        axis = family[0][1]
        histories = sorted((h for h, _ in family), key=lambda history: history.case.shape)
        cases = [history.case for history in histories]
        times = [_times_us(results, h, timed.get(h.case.id)) for h in histories]
        ordered = dict.fromkeys([*results.subjects, *(v.name for v in results.plan.variants)])
        names = [name for name in ordered if any(name in found for found in times)]
        title = _title(results, cases[0], {axis: "N"})
        left_out = f" Not drawn: {', '.join(names[_LINES:])}." if names[_LINES:] else ""
        caption = f"{title}: the median time of a call. Bands are 95% intervals.{left_out}"
        curve = Curve(
            Plot(f"time-{number}", caption),
            f"Time, {title}",
            "µs",
            [case.shape[axis] for case in cases],
            {name: [found.get(name) for found in times] for name in names[:_LINES]},
            results.copies(cases[0]),
        )
        yield curve
        yield from _throughput(curve, cases, f"throughput-{number}", title)


def named_curve(results: Results) -> Iterator[Curve]:
    """The curve of times over the cases that a caller of `bench` has named, in their order."""
    summaries = (summary for _, summary in results.cases)
    times = [_times_us(results, *pair) for pair in zip(results.histories, summaries, strict=True)]
    names = [v.name for v in results.plan.variants if any(v.name in found for found in times)]
    if names and len(times) > 1:
        yield Curve(
            Plot("time-1", "The median time of a call in each case. Bands are 95% intervals."),
            "Time",
            "µs",
            range(len(times)),
            {name: [found.get(name) for found in times] for name in names[:_LINES]},
            (),
            [case.id for case in results.plan.cases],
        )


def _times_us(
    results: Results, history: History, summary: CaseSummary | None
) -> dict[str, Estimate]:
    found = {}
    for name, time_us in summary.times_us.items() if summary else ():
        outcomes = (record.outcome(name) for record in history.rounds)
        medians = [statistics.median(o.times_us) for o in outcomes if o and o.times_us]
        rank = rank_of(results.plan, len(medians))
        found[name] = Estimate(time_us, median_interval(medians, rank))
    return found


def _throughput(times: Curve, cases: Sequence[Case], name: str, title: str) -> Iterator[Curve]:
    if all(case.problem.flops for case in cases):
        unit, counted = "TFLOP/s", "the operator's count of operations"
        amounts = [case.problem.flops / 1e6 for case in cases]
        lines = {name: line for name, line in times.lines.items() if name not in times.copies}
    else:
        unit, counted = "GB/s", "the bytes that the operator must move"
        amounts = [case.problem.moved_bytes / 1e3 for case in cases]
        lines = dict(times.lines)
    if lines and all(amounts):
        yield replace(
            times,
            plot=Plot(name, f"Throughput at {title}: {counted}, divided by the time."),
            title=f"Throughput, {title}",
            unit=unit,
            lines={variant: list(map(_rate, amounts, line)) for variant, line in lines.items()},
        )


def _rate(amount: float, time_us: Estimate | None) -> Estimate | None:
    if not time_us:
        return None
    ends = time_us.interval
    return Estimate(amount / time_us.value, ends and (amount / ends[1], amount / ends[0]))


def _maps(results: Results) -> Iterator[RatioMap]:
    grids = [
        (standing, axes, rows)
        for standing in headline.leading(results)
        if standing.subject != headline.BEST
        for axes, rows in _grids(standing.rows)
    ]
    largest = sorted(grids, key=lambda grid: len(grid[2]), reverse=True)[:_MAPS]
    for number, (standing, axes, rows) in enumerate(largest, 1):
        pair = f"{standing.subject} / {standing.against}"
        title = _title(results, rows[0].case, _letters(axes))
        caption = (
            f"{pair}, {title}: the ratio of times, so blue is faster. A question mark or a dot "
            "means inconclusive, and a blank has no ratio."
        )
        cells = {_cell(row, axes): row.comparison for row in rows}
        yield RatioMap(Plot(f"map-{number}", caption), f"{pair}, {title}", cells)


def _grids(
    rows: Sequence[CaseComparison],
) -> Iterator[tuple[tuple[int, int], list[CaseComparison]]]:
    """Yield each group of cases that differ only in two sizes, M and N, with those sizes' axes.

    A group must fill over 2/3 of its M x N grid.
    """
    places = [
        (r, axes) for r in rows for axes in itertools.combinations(range(len(r.case.shape)), 2)
    ]
    for family in grouped(
        places, lambda place: _family(place[0].case, _letters(place[1]))
    ).values():
        axes = family[0][1]
        cells = [_cell(row, axes) for row, _ in family]
        down, across = (len(set(sizes)) for sizes in zip(*cells, strict=True))
        rated = sum(row.comparison.ratio is not None for row, _ in family)
        if min(down, across) > 1 and rated >= _LEAST_CELLS and 3 * len(cells) > 2 * down * across:
            yield axes, [row for row, _ in family]


def _letters(axes: tuple[int, int]) -> dict[int, str]:
    return {axes[0]: "M", axes[1]: "N"}


def _cell(row: CaseComparison, axes: tuple[int, int]) -> tuple[int, int]:
    return row.case.shape[axes[0]], row.case.shape[axes[1]]
