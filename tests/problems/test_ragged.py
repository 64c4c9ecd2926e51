"""The operators over ragged rows: their lengths, oracle, hard inputs and torch forms."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from operatorkit import hard_cases, oracle_of, timed_inputs, verify
from raggedkit import NAMES

from kernelstudy import problems
from kernelstudy.model.dtypes import DTYPES, narrowed, widened
from kernelstudy.problems import OPERATORS
from kernelstudy.problems.shipped.domain import outside_domain

every_name = pytest.mark.parametrize("name", NAMES)
every_distribution = pytest.mark.parametrize("lengths", ["uniform", "lognormal"])
SMALL, GROUPED = (41, 150), (2500, 3000)


def operator(name="ragged_softmax", lengths="uniform"):
    return replace(OPERATORS[name], chosen={"lengths": lengths})


def plain(name, values, offsets, width=lambda row: row):
    """Row by row in float64. The statistics are of `width(row)`."""
    out = np.zeros(len(values))
    for start, end in pairwise(offsets):
        if len(row := widened(values[start:end])):
            seen = width(row)
            if name == "ragged_softmax":
                out[start:end] = np.exp(row - row.max()) / np.exp(seen - row.max()).sum()
            else:
                out[start:end] = row / np.sqrt(np.mean(seen**2) + 1e-5)
    return out


def failed_classes(name, shape, kernel):
    op = operator(name)
    cases = [("timed", timed_inputs(op, shape, "float32", 1)), *hard_cases(op, shape, "float32")]
    with np.errstate(all="ignore"):
        found = [(hard, verify(op, shape, x, narrowed(kernel(*x), "float32"))) for hard, x in cases]
    return {hard for hard, finding in found if not finding.ok}


@every_distribution
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 5), (300, 1), SMALL, GROUPED], ids=str)
def test_offsets_cover_the_values_with_the_shapes_rows_and_longest(shape, lengths):
    values, offsets = timed_inputs(operator(lengths=lengths), shape, "float16", 1)
    assert offsets.dtype == np.int32 and (offsets[0], offsets[-1]) == (0, len(values))
    assert (len(offsets) - 1, np.diff(offsets).max()) == shape and np.diff(offsets).min() >= 0


def test_the_lengths_have_their_distribution_and_their_order_is_seeded():
    def drawn(lengths, seed=1):
        return np.diff(timed_inputs(operator(lengths=lengths), (2048, 1024), "float16", seed)[1])

    quartiles = [0.25, 0.5, 0.75]
    np.testing.assert_allclose(np.quantile(drawn("uniform"), quartiles), [256, 512, 768], 0.01)
    np.testing.assert_allclose(np.quantile(drawn("lognormal"), quartiles), [16, 32, 65], 0.02)
    assert set(drawn("uniform") % 8) == set(range(8))
    assert (drawn("uniform") == drawn("uniform")).all()
    assert (drawn("uniform") != drawn("uniform", 2)).mean() > 0.9


def test_a_stored_problem_keeps_its_lengths():
    problem = operator(lengths="lognormal").problem(SMALL, "float32")
    assert not problem.scalars and problem != operator().problem(SMALL, "float32")
    assert problems.without_file(problem).problem(SMALL, "float32") == problem


@pytest.mark.parametrize("shape", [(2**20, 2**13), (2**40, 1), (1, 2**31)], ids=str)
def test_a_shape_past_int32_is_refused(shape):
    with pytest.raises(ValueError, match="int32"):
        operator().problem(shape, "float32")


@every_name
@every_distribution
def test_any_groups_have_the_exact_results_of_a_plain_loop(name, lengths):
    op = operator(name, lengths)
    inputs = timed_inputs(op, GROUPED, "float32", 1)
    oracle, exact = oracle_of(op, GROUPED, inputs), plain(name, *inputs)
    assert oracle.problem.rows > 1
    for groups in (range(oracle.problem.rows), range(1), range(1, 2)):
        (expected,) = oracle.expect(oracle.rows(groups))
        np.testing.assert_allclose(expected.exact, exact[expected.span], 1e-12)


def test_the_hard_offsets_are_valid_and_are_what_their_names_say():
    found = dict(hard_cases(operator(), SMALL, "float32"))
    lengths = {hard: np.diff(found[hard][1]) for hard in ("empty", "ones", "lopsided")}
    total = len(found["empty"][0])
    assert all(each.min() >= 0 and each.sum() == total for each in lengths.values())
    assert lengths["empty"][0] == lengths["empty"][-1] == 0 and (lengths["empty"] == 0).sum() > 5
    assert (lengths["ones"][:-1] == 1).all()
    assert lengths["lopsided"].max() > 0.98 * total


@every_name
def test_a_plain_loop_passes_on_every_class(name):
    assert not failed_classes(name, SMALL, lambda x, offsets: plain(name, x, offsets))


def test_hard_offsets_in_some_groups_leave_the_others_alone():
    shape, op = (3000, 9000), replace(operator(), hard=operator().hard[-4:-1])
    values, timed = timed_inputs(op, shape, "float16", "hard")
    for _, (_, offsets) in hard_cases(op, shape, "float16"):
        assert np.diff(offsets).min() >= 0 and (offsets[0], offsets[-1]) == (0, len(values))
        assert 0 < (offsets != timed).mean() < 0.5


@every_name
def test_a_kernel_that_trusts_the_longest_row_fails_only_on_hard_offsets(name):
    def kernel(x, offsets):
        return plain(name, x, offsets, lambda row: row[: SMALL[1]])

    assert failed_classes(name, SMALL, kernel) == {"empty", "ones", "lopsided"}


@every_name
def test_a_kernel_that_stops_at_an_empty_row_fails_only_where_there_is_one(name):
    def kernel(x, offsets):
        return plain(name, x, offsets[: np.argmin([*(np.diff(offsets) > 0), False]) + 1])

    assert failed_classes(name, SMALL, kernel) == {"empty", "lopsided"}


@every_name
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_that_are_one_element_out_fail(name, dtype):
    values, offsets = inputs = timed_inputs(operator(name), SMALL, dtype, 1)
    moved = np.array([0, *offsets[1:-1] + 1, offsets[-1]])
    assert not verify(operator(name), SMALL, inputs, narrowed(plain(name, values, moved), dtype)).ok


@pytest.mark.parametrize(("place", "value"), [(0, 1), (-1, 10**6), (5, 0)])
def test_offsets_that_fall_or_miss_an_end_are_outside_the_domain(place, value):
    inputs = timed_inputs(operator(), SMALL, "float32", 1)
    assert not outside_domain(operator(), oracle_of(operator(), SMALL, inputs).rows(range(1)))
    inputs[1][place] = value
    assert outside_domain(operator(), oracle_of(operator(), SMALL, inputs).rows(range(1)))


@every_name
@pytest.mark.parametrize("form", ["torch", "scatter", "nested"])
def test_each_torch_form_passes(name, form):
    torch = pytest.importorskip("torch")
    function = OPERATORS[name].form(form)(torch, SMALL, "float32")
    if form == "nested":  # which is told the longest row
        inputs = timed_inputs(operator(name), SMALL, "float32", 1)
        assert verify(
            operator(name), SMALL, inputs, function(*map(torch.tensor, inputs)).numpy()
        ).ok
    else:
        assert not failed_classes(name, SMALL, lambda *x: function(*map(torch.tensor, x)).numpy())
