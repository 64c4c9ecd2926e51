"""What a report says and draws of sweeps, on invented times."""

import re
from dataclasses import replace

import pytest
from reportkit import case, invent, results_of, section, variant

from kernelstudy.method.selection import Sweep
from kernelstudy.model.study import Auto
from kernelstudy.report.document import Plot
from kernelstudy.report.plots.drawing import draw
from kernelstudy.report.tables.planner import regret_table
from kernelstudy.report.tables.sweeps import HeatMap, Swept, _grid
from kernelstudy.sharing.comparing import print_comparison

CASE = case()


def swept(first, second):
    variants = [variant("a", sweep={"n": first}), variant("b", sweep={"n": second})]
    return invent({CASE: {"a": 1, "b": 2}}, "a/b", variants=variants)


def test_two_sweeps_differ_by_their_values():
    text = section(swept((1, 2), (4,)), "Variants")
    assert re.search(r"param n\b.* 1, 2 .* 4\b", text)
    assert "nothing: the same" in section(swept((1, 2), (1, 2)), "Variants")


def test_compare_names_a_sweep_whose_values_changed(capsys):
    print_comparison(swept((1, 2), (4,)), swept((1, 3), (4,)))
    assert re.search(r"variant a, param n\b.* 1, 2\b.* 1, 3\b", capsys.readouterr().out)


@pytest.mark.parametrize("shipped", [True, False])
def test_regret_is_only_against_a_sweep_of_the_shipped_kernel(shipped):
    auto = Auto(("costs/1",), chosen={CASE.id: {}})
    variants = [
        variant("a", shipped=True, auto=auto),
        variant("b", shipped=shipped, sweep={"n": (1, 2)}),
    ]
    results = results_of(invent({CASE: {"a": 1, "b": 2}}, "a/b", variants=variants))
    assert bool(regret_table(results, auto)) == shipped


@pytest.mark.parametrize(
    ("values", "as_columns"),
    [(("x", "y"), True), (("transposed_block_a", "transposed_block_b"), False)],
)
def test_values_too_long_for_columns_become_rows(values, as_columns):
    found = Swept(CASE, variant("a", sweep={"tag": values}), Sweep("a", "a@2", ()), None)
    chart = _grid(results_of(swept((1,), (1,))), found, "sweep")
    assert (chart.columns if as_columns else chart.rows) == list(values)
    assert chart.winners == [(0, 1) if as_columns else (1, 0)]


def test_a_heat_map_writes_its_figures_only_where_they_fit():
    chart = HeatMap(Plot("map", ""), "", ["a"], list("1234567"), "case", [[1.25] * 6 + [2]], [])
    assert b">1.25<" in draw(chart)["map.svg"]
    assert b">1.25<" not in draw(replace(chart, rows=["a" * 36]))["map.svg"]
