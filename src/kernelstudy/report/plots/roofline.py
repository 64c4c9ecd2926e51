"""Roofline plots: TFLOP/s against operations per byte, under the peaks measured in the run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelstudy.model.records import Ceilings
from kernelstudy.report.document import Plot
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.wording import significant

_PLOTS, _SERIES = 4, 8


@dataclass(frozen=True)
class Roofline:
    plot: Plot
    title: str
    ceilings: Ceilings
    series: Mapping[str, Sequence[tuple[float, float]]]  # operations per byte, and TFLOP/s


def rooflines(results: Results) -> Iterator[Roofline]:
    measured = {h.case.id: h.pilot.ceilings for h in results.histories if h.pilot.ceilings}
    cases = [
        (case, summary)
        for case, summary in results.cases
        if case.id in measured and case.problem.flops and case.problem.moved_bytes
    ]
    groups = grouped(cases, lambda item: (item[0].dtype, item[0].boundary, item[0].threads))
    for number, ((dtype, boundary, threads), group) in enumerate(list(groups.items())[:_PLOTS], 1):
        rates = [(case.problem, results.tflop_per_s(case, summary)) for case, summary in group]
        series = {
            name: points
            for name in [*results.subjects, *(v.name for v in results.plan.variants)]
            if (points := [(p.flops / p.moved_bytes, by[name]) for p, by in rates if name in by])
        }
        found = [measured[case.id] for case, _ in group]
        roof = Ceilings(
            found[0].dtype, max(c.tflop_per_s for c in found), max(c.gb_per_s for c in found)
        )
        title = f"Roofline, {dtype} {boundary}"
        if "threads" in results.varying:
            title += f", t{threads}"
        caption = (
            f"{title}. The ceilings were measured in this run: {significant(roof.tflop_per_s)} "
            f"TFLOP/s in a large {roof.dtype} matrix product, and {significant(roof.gb_per_s)} "
            "GB/s in main memory. Data that stays in a cache, or other arithmetic, can exceed them."
        )
        if series:
            shown = dict(list(series.items())[:_SERIES])
            yield Roofline(Plot(f"roofline-{number}", caption), title, roof, shown)
