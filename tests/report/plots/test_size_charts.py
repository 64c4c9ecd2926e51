"""The plots over sizes, the roofline, and the GPU kernels in one call."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from reportkit import case, invent, markdown, results_of

from kernelstudy.model.records import Ceilings, Fault, Kernel
from kernelstudy.report.plots.drawing import draw
from kernelstudy.report.plots.roofline import rooflines
from kernelstudy.report.plots.size_charts import size_charts
from kernelstudy.variants.calls.gpu_kernels import tallied


def charts_of(times, compare="a/torch", **options):
    found = size_charts(results_of(invent(times, compare, **options)))
    return {chart.plot.name: chart for chart in found}


def plain(shapes, **more):
    return {case(shape, **more): {"a": 1, "torch": 2} for shape in shapes}


def texts(chart):
    svg = draw(chart)[f"{chart.plot.name}.svg"]
    return {text.strip() for text in ElementTree.fromstring(svg).itertext()}


def test_a_curve_gives_each_variants_time_and_speed_in_order_of_size():
    times = {case((4, n)): {"torch": n / 10, "a": n / 50, "copy": 1} for n in (300, 100, 200)}
    charts = charts_of(times)
    time, speed = charts["time-1"], charts["throughput-1"]
    assert list(charts) == ["time-1", "throughput-1"]
    assert (time.sizes, list(time.lines)) == ([100, 200, 300], ["a", "torch", "copy"])
    assert [point.value for point in time.lines["a"]] == pytest.approx([2, 4, 6], rel=0.01)
    moved_bytes = 4 * (4 * 100 * 2 + 100)
    assert speed.lines["a"][0].value == pytest.approx(moved_bytes / 2e3, rel=0.01)
    assert {"Throughput, 4xN", "GB/s", "a", "torch", "copy"} <= texts(speed)


def test_the_interval_is_that_of_the_rounds_own_times():
    levels = iter([50, *range(10, 0, -1)])  # the pilot, then ten rounds

    def edit(timed, record):
        if timed.shape == (4, 1):
            record.outcome("a").times_us = [next(levels)] * 4

    charts = charts_of(plain([(4, 1), (4, 2), (4, 3)]), edit=edit)
    time, speed = (charts[name].lines["a"][0] for name in ("time-1", "throughput-1"))
    assert (time.value, time.interval) == (5.5, (2, 9))
    assert speed.interval == pytest.approx((36e-3 / 9, 36e-3 / 2))


def test_too_few_rounds_give_a_line_without_a_band():
    chart = charts_of(plain([(4, 1), (4, 2), (4, 3)]), rounds=2)["time-1"]
    assert [point.interval for point in chart.lines["a"]] == [None] * 3
    assert "µs" in texts(chart)


def test_a_variant_that_fails_leaves_a_gap_and_a_blank():
    times = plain((m, n) for m in (1, 2) for n in (1, 2, 3))
    times[case((1, 2))]["a"] = {"fault": Fault("wrong", "wrong")}
    charts = charts_of(times)
    assert [bool(point) for point in charts["time-1"].lines["a"]] == [True, False, True]
    assert charts["map-1"].cells[1, 2].ratio is None
    assert "0.500" in texts(charts["map-1"]) and "a" in texts(charts["time-1"])


def test_an_operator_with_flops_gets_tflops_and_no_copy():
    cases = [case((4, n)) for n in (1, 2, 3)]
    counted = [replace(c, problem=replace(c.problem, flops=6_000_000)) for c in cases]
    chart = charts_of({c: {"a": 2, "torch": 3, "copy": 1} for c in counted})["throughput-1"]
    assert (chart.unit, list(chart.lines)) == ("TFLOP/s", ["a", "torch"])
    assert chart.lines["a"][0].value == pytest.approx(3, rel=0.01)


def test_cases_that_differ_in_anything_else_never_share_a_curve():
    times = plain([(4, 1), (4, 2)]) | plain([(4, 3)], boundary="e2e") | plain([(5, 4)])
    assert not charts_of(times | plain([(4, 5)], dtype="float16") | plain([(4, 6)], threads=2))


def test_a_few_cases_that_line_up_in_a_large_study_are_no_curve():
    scattered = [(n, n) for n in range(10, 410)]
    assert not charts_of(plain([*scattered, (4, 1), (4, 2), (4, 3)]), rounds=1)
    assert charts_of(plain([*scattered, (4, 1), (4, 2), (4, 3), (4, 4)]), rounds=1)


def test_two_ranges_that_cross_are_two_curves_and_no_map():
    charts = charts_of(plain([(2, 1), (2, 2), (2, 3), (2, 4), (1, 2), (3, 2)]))
    assert [c.title for n, c in charts.items() if "throughput" not in n] == [
        "Time, 2xN",
        "Time, Nx2",
    ]


def test_a_map_holds_each_case_against_its_own_fastest_peer():
    times = {
        case((m, n)): {"a": 1, "torch": 2 * m, "inductor": n / 2} for m in (1, 4) for n in (1, 10)
    }
    (chart,) = charts_of(times).values()
    ratios = {place: cell.ratio for place, cell in chart.cells.items()}
    assert ratios == pytest.approx({(1, 1): 2, (1, 10): 0.5, (4, 1): 2, (4, 10): 0.2}, rel=0.01)
    assert {"a / the fastest baseline, MxN", "0.250 or less"} <= texts(chart)


def test_a_map_marks_what_is_inconclusive():
    times = {case((m, n)): {"a": 1, "torch": m**4} for m in (1, 2) for n in (1, 2)}
    (chart,) = charts_of(times, scatter=0.1).values()
    unsure = [cell for cell in chart.cells.values() if cell.verdict == "inconclusive"]
    assert 0 < len(unsure) == sum(text.endswith("?") for text in texts(chart)) < 4


ATTENTION = case((1, 2, 1, 3, 5, 8, 16), "attention")
OF_TORCH = (
    "void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<float, float>(int, float)"
)


def test_attention_counts_two_products_over_the_visible_keys():
    assert ATTENTION.problem.flops == 2 * 2 * (3 + 4 + 5) * (8 + 16)


def test_a_roofline_sets_each_variant_under_the_runs_own_ceilings():
    def edit(timed, record):
        record.ceilings = Ceilings("float32", 0.05, 12.5)

    times = {ATTENTION: {"a": 2, "torch": 4}}
    (chart,) = rooflines(results_of(invent(times, "a/torch", edit=edit)))
    moved_bytes = 4 * (2 * 3 * 8 + 5 * 8 + 5 * 16 + 2 * 3 * 16)
    assert chart.series["torch"] == [pytest.approx((1152 / moved_bytes, 1152 / 4e6), rel=0.01)]
    assert "0.0500 TFLOP/s" in chart.plot.caption and "12.5 GB/s" in chart.plot.caption
    assert b"ceilings" in draw(chart)["roofline-1.svg"]
    assert not list(rooflines(results_of(invent(times, "a/torch"))))


def test_launches_are_added_up_by_name():
    launches = [("small", 1.0), ("large", 3.0), ("small", 1.5)]
    assert tallied(launches) == [Kernel("large", 1, 3.0), Kernel("small", 2, 2.5)]


def test_one_kernel_against_many_can_be_read_from_the_report():
    def edit(timed, record):
        record.outcome("a").kernels = record.outcome("b").kernels = [Kernel("fused", 1, 3)]
        record.outcome("b").fault = Fault("wrong", "wrong output")
        small = [Kernel(f"k{n}", 1, 5) for n in range(6)]
        record.outcome("torch").kernels = [Kernel(OF_TORCH, 2, 70), *small]

    text = markdown(invent({case(): {"a": 2, "b": 1, "torch": 4}}, "a/torch", edit=edit))
    rows = text.partition("GPU kernels in one call")[2].partition("\n## ")[0].replace("\\", "")
    assert "| a | 1 | fused 100% |" in rows and "| b | 1 |" not in rows
    assert (
        "| 8 | vectorized_layer_norm_kernel ×2 70%, k0 5%, k1 5%, k2 5%, k3 5%, 2 more 10% |"
        in rows
    )
