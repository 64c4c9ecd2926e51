"""Tables and heat maps of a run's sweeps, each of which tries many settings of some params.

Selection rounds pick each case's fastest setting, the *winner*, and fresh rounds then time it.
"""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelstudy.method.selection import Sweep
from kernelstudy.model.records import BUILD
from kernelstudy.model.study import Case, Variant, family_of, param_text, params_text
from kernelstudy.report.document import Block, Plot, Plots, Table, names, numbers, prose, table
from kernelstudy.report.formats.spreadsheet import cell
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.wording import clipped, counted, interval_text, ratio_text, some_of
from kernelstudy.store.selection import Selection

_GRID_CASES, _GRID_COLUMNS, _MAP_CASES, _MESSAGE_CHARACTERS = 6, 8, 36, 300
# A heat map puts all settings in one column if a column's label, or a whole row, would need more
# characters than these.
COLUMN_CHARACTERS, _MAP_CHARACTERS = 12, 54
_CSV_HEADER = "case,variant,setting,params,state,rounds,selection_us,to_winner"


@dataclass(frozen=True)
class HeatMap:
    plot: Plot
    title: str
    rows: list[str]
    columns: list[str]
    axis: str  # what the columns are
    to_winner: list[list[float]]  # each time over the winner's; NaN if a setting has none
    winners: list[tuple[int, int]]


@dataclass(frozen=True)
class Swept:
    """One sweep in one case."""

    case: Case
    variant: Variant
    sweep: Sweep
    selection: Selection

    def to_winner(self) -> list[float]:
        found = {tried.setting: tried.to_winner for tried in self.sweep.tried}
        return [found.get(name, math.nan) for name in self.variant.settings()]

    def states(self) -> dict[str, str]:
        rounds = {tried.setting: tried.rounds for tried in self.sweep.tried}
        found = {}
        for name in self.variant.settings():
            if fault := self.selection.faults.get(name):
                found[name] = "not built" if fault.cause == BUILD else "failed"
            elif name not in rounds:
                found[name] = "skipped"
            elif name == self.sweep.winner:
                found[name] = "winner"
            else:
                found[name] = "dropped" if rounds[name] < len(self.selection.rounds) else "beaten"
        return found


def all_swept(results: Results) -> Iterator[Swept]:
    for history, (case, summary) in zip(results.histories, results.cases, strict=False):
        for sweep in summary.sweeps:
            assert history.selection
            yield Swept(case, results.plan.variant(sweep.variant), sweep, history.selection)


def sweeps_section(results: Results) -> list[Block]:
    protocol, maps = results.plan.protocol, [chart.plot for chart in heat_maps(results)]
    return [
        f"Each case's winner was picked in {counted(protocol.selection_rounds, 'round')} of "
        "selection, and frozen. Every other figure in this report is from fresh rounds. "
        "Selection's figures favour the winner, since it was picked on them. "
        "sweeps.csv has them all.",
        *([Plots(maps)] if maps else []),
        *_winners_table(results),
        *_gaps_table(results),
        *_unbuilt_table(results),
    ]


def _winners_table(results: Results) -> list[Table]:
    kinds = ("beaten", "dropped", "skipped", "not built", "failed")
    places = {case.id: str(number) for number, case in enumerate(results.plan.cases, 1)}
    rows = []
    for swept in all_swept(results):
        states = list(swept.states().values())
        winner = params_text(swept.variant.settings().get(swept.sweep.winner, {})) or "none"
        counts = (str(states.count(kind) or "") for kind in kinds)
        case = places[swept.case.id], results.label(swept.case)
        rows.append([*case, swept.variant.name, winner, *counts, _autotuned(results, swept.case)])
    columns = [
        *(*numbers("no."), *names("case", "variant"), *prose("winner"), *numbers(*kinds)),
        *prose("triton.autotune's choice, when built"),
    ]
    return table("Winners", columns, rows, "A dropped setting was a clear loser, and left early.")


def _autotuned(results: Results, case: Case) -> str:
    builds = results.run.provenance.builds.get(case.id, {}).items()
    return "; ".join(f"{name}: {params_text(b.autotuned)}" for name, b in builds if b.autotuned)


def _gaps_table(results: Results) -> list[Table]:
    rows = [
        [
            *(results.label(row.case), row.pair, f"{found.selection_ratio:.3f}"),
            *(ratio_text(found), interval_text(found)),
            f"{100 * (found.ratio / found.selection_ratio - 1):+.1f}%",
        ]
        for row in results.rows
        if (found := row.comparison).selection_ratio and found.ratio
    ]
    columns = [*names("case", "A/B"), *numbers("selection", "confirmed", "95% interval", "gap")]
    note = "The gap is the confirmed ratio over selection's estimate of it, minus 1."
    return table("Selection against confirmation", columns, rows, note)


def _unbuilt_table(results: Results) -> list[Table]:
    found = [
        (name, clipped(fault.message, _MESSAGE_CHARACTERS), results.label(swept.case))
        for swept in all_swept(results)
        for name, fault in swept.selection.faults.items()
        if fault.cause == BUILD and family_of(name) == swept.variant.name
    ]
    rows = [
        [
            results.plan.described(name),
            some_of([label for *_, label in group], len(results.plan.cases)),
            group[0][1],
        ]
        for name, group in grouped(found, lambda item: item[0]).items()
    ]
    return table("Settings that did not build", prose("setting", "cases", "first message"), rows)


def heat_maps(results: Results) -> Iterator[HeatMap]:
    """Yield each sweep's heat maps: a grid of its params for each case.

    With over 6 cases, a map has a row for each setting and a column for each case instead.
    """
    groups = grouped(all_swept(results), lambda swept: swept.variant.name)
    for number, own in enumerate(groups.values(), 1):
        if len(own) <= _GRID_CASES:
            timed = [swept for swept in own if swept.sweep.winner]
            yield from (_grid(results, s, f"sweep-{number}-{i}") for i, s in enumerate(timed, 1))
        else:
            for part, start in enumerate(range(0, len(own), _MAP_CASES), 1):
                yield _overview(own[start : start + _MAP_CASES], start, f"sweep-{number}-{part}")


def _caption(title: str, rows: str) -> str:
    return (
        f"{title}: each setting's time in selection, over the winner's. Rows are {rows}. "
        "A frame marks the winner, and a blank a setting with no time."
    )


def _fits_across(variant: Variant) -> bool:
    """Whether a heat map has room for a column for each value of the last swept param."""
    *outer, last = (max(len(param_text(v)) for v in values) for values in variant.sweep.values())
    columns = len([*variant.sweep.values()][-1])
    needed = sum(outer) + len(outer) + columns * (max(last, len("1.00")) + 1)
    return columns <= _GRID_COLUMNS and last <= COLUMN_CHARACTERS and needed <= _MAP_CHARACTERS


def _grid(results: Results, swept: Swept, name: str) -> HeatMap:
    variant, settings = swept.variant, swept.variant.settings()
    *outer, last = variant.sweep
    across = len(variant.sweep[last])
    if not _fits_across(variant):
        outer, last, across = [*outer, last], "", 1
    firsts, values = list(settings.values())[::across], swept.to_winner()
    title = f"{variant.name} at {results.label(swept.case)}"
    return HeatMap(
        Plot(name, _caption(title, ", ".join(outer) or "the one variant")),
        title,
        rows=[" ".join(param_text(first[key]) for key in outer) for first in firsts],
        columns=list(map(param_text, variant.sweep.get(last, (" ",)))),
        axis=last,
        to_winner=[values[start : start + across] for start in range(0, len(values), across)],
        winners=[divmod(list(settings).index(swept.sweep.winner), across)],
    )


def _overview(own: list[Swept], first: int, name: str) -> HeatMap:
    variant, settings = own[0].variant, own[0].variant.settings()
    places = {setting: row for row, setting in enumerate(settings)}
    title = f"{variant.name}, cases {first + 1} to {first + len(own)}"
    return HeatMap(
        Plot(name, _caption(title, ", ".join(variant.sweep))),
        title,
        rows=[" ".join(map(param_text, setting.values())) for setting in settings.values()],
        columns=[str(first + place + 1) for place in range(len(own))],
        axis="case, as numbered under Winners",
        to_winner=[list(row) for row in zip(*(s.to_winner() for s in own), strict=True)],
        winners=[(places[s.sweep.winner], at) for at, s in enumerate(own) if s.sweep.winner],
    )


def sweeps_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_CSV_HEADER.split(","))
    for swept in all_swept(results):
        tried = {t.setting: (t.rounds, t.time_us, t.to_winner) for t in swept.sweep.tried}
        states = swept.states()
        for name, setting in swept.variant.settings().items():
            row = swept.case.id, swept.variant.name, name, params_text(setting), states[name]
            writer.writerow([*map(cell, row), *tried.get(name, (0, None, None))])
    return text.getvalue()
