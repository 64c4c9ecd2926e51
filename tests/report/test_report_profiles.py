"""The roofline, and the GPU kernels in one call."""

import pytest
from reportkit import case, invent, markdown, results_of

from kernelstudy.model.records import Ceilings, Fault, Kernel
from kernelstudy.report.drawing import draw
from kernelstudy.report.roofline import rooflines
from kernelstudy.variants.gpu_kernels import tallied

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
    rows = text.partition("GPU kernels in one call")[2].replace("\\", "")
    assert "| a | 1 | fused 100% |" in rows and "| b | 1 |" not in rows
    assert (
        "| 8 | vectorized_layer_norm_kernel ×2 70%, k0 5%, k1 5%, k2 5%, k3 5%, 2 more 10% |"
        in rows
    )
