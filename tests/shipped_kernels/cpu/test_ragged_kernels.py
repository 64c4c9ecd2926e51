"""The CPU kernels over ragged rows, in both passes, between guards and at any alignment."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import raggedkit
from operatorkit import hard_cases, timed_inputs, verify
from shipped_kernels.cpu import cpu_toolchains as tools

from kernelstudy.problems import OPERATORS

every_name = pytest.mark.parametrize("name", raggedkit.NAMES)
LARGE = 700_001  # enough for three threads


@functools.cache
def operator(name, pass_="both"):
    return replace(OPERATORS[name], pass_=pass_)


def check(toolchain, op, shape, dtype, **params):
    cases = [("timed", timed_inputs(op, shape, dtype, 1)), *hard_cases(op, shape, dtype)]
    kernel = tools.kernel(toolchain, op, shape, dtype, ks_size0=len(cases[0][1][0]), **params)
    outputs = kernel.run([(shape, inputs) for _, inputs in cases])
    for (hard, inputs), results in zip(cases, outputs, strict=True):
        assert verify(op, shape, inputs, *results).fault(hard) is None


def solve(name, cases):
    """On three threads, where there is OpenMP."""
    kernel = tools.kernel(tools.HOST, operator(name), (1, LARGE), "float32", 3, ks_size0=LARGE)
    return kernel.solve([raggedkit.problem_of(name, inputs) for inputs in cases], cases)


@every_name
@pytest.mark.parametrize(
    ("pass_", "shape", "dtype"),
    [
        ("forward", (41, 700), "bfloat16"),
        ("backward", (9, 9000), "float16"),
        ("both", (300, 40), "float32"),
        ("both", (70, 1), "float32"),
    ],
)
def test_timed_and_hard_inputs_are_within_the_bound(name, pass_, shape, dtype):
    check(tools.HOST, operator(name, pass_), shape, dtype)


@pytest.mark.long
@every_name
@pytest.mark.parametrize(
    ("toolchain", "dtype"), list(zip(tools.OTHERS, itertools.cycle(tools.DTYPES))), ids=str
)
def test_other_compilers_and_instruction_sets_are_right(name, toolchain, dtype):
    check(toolchain, operator(name), (41, 700), dtype)


@every_name
def test_threads_share_long_rows_and_split_the_others(name):
    layouts = [
        [LARGE],
        [0, 3, 300_000, 0, 0, 200_001, 9, 199_988, 0],
        [*[1] * 1000, LARGE - 2000, *[1] * 1000],
        [*[7] * 100_000, 1],
    ]
    cases = [raggedkit.inputs_of(raggedkit.offsets_of(x), LARGE, "float32") for x in layouts]
    cases[0][0][-1] = 200  # in the last part
    cases[2][0][1000:400_000] = -np.inf if name == "ragged_softmax" else 0  # a whole part
    for inputs, results in zip(cases, solve(name, cases), strict=True):
        assert raggedkit.finding(name, inputs, *results).ok


@every_name
def test_no_offsets_lead_outside_a_buffer(name):
    # Rows may overlap, and then threads race: zeros give the same bits in any order.
    cases = [raggedkit.inputs_of(x, LARGE, "float32") for x in raggedkit.wild_offsets(LARGE)]
    for x, _, dy in cases:
        x[:], dy[:] = (np.nan if name == "ragged_softmax" else 0), 0
    assert len(solve(name, cases)) == len(cases)


@every_name
def test_values_outside_every_row_give_zeros(name):
    inputs = raggedkit.inputs_of([5, 9, 1000], LARGE, "float32")
    ((y, dx),) = solve(name, [inputs])
    assert not any(part.any() for out in (y, dx) for part in (out[:5], out[1000:]))
    inside = [inputs[0][5:1000], inputs[1] - 5, inputs[2][5:1000]]
    assert raggedkit.finding(name, inside, y[5:1000], dx[5:1000]).ok
