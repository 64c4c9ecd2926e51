"""The counts are what the kernels do, a fit finds known costs again, and choices follow them."""

import numpy as np
import pytest
from plannerkit import HARDWARE, calibration
from reportkit import case
from studykit import ROOT

from kernelstudy.base.errors import InputError
from kernelstudy.planner import fitting
from kernelstudy.planner.counts import TERMS, spread
from kernelstudy.planner.model import MODELLED, choose, native_counts, predict_us
from kernelstudy.planner.settings import candidates, settings_of
from kernelstudy.study.parsing.study_file import read_study

COSTS = calibration()


def counts(op, shape, threads=1, **params):
    setting = {"mapping": "shared_row", "width": 8, "contiguous": True, "grain": "1/1"} | params
    found, _ = native_counts(case(shape, op), threads, settings_of([setting]), HARDWARE)
    return dict(zip(TERMS, found[:, 0], strict=True))


def test_a_ragged_row_is_whole_vectors_when_contiguous_and_lanes_when_not():
    on, off = (counts("rmsnorm", (10, 65), contiguous=switch) for switch in (True, False))
    assert (on["contiguous load"], on["contiguous store"], on["gathered lane"]) == (270, 90, 0)
    assert (off["contiguous load"], off["gathered lane"], off["masked lane"]) == (0, 2160, 720)


def test_the_switch_counts_for_nothing_on_an_aligned_width():
    assert counts("softmax", (10, 64), contiguous=False) == counts("softmax", (10, 64))


def test_a_row_in_each_lane_strides_and_broadcasts_and_never_folds():
    found = counts("rmsnorm", (16, 5), mapping="row_per_lane")
    assert (found["strided load lane"], found["strided store lane"]) == (2 * 16 * 5, 16 * 5)
    assert (found["broadcast"], found["reduction step"]) == (2 * 5, 0)


def test_only_a_row_shorter_than_a_vector_has_partial_ones():
    assert [counts("rmsnorm", (1, n))["partial vector"] for n in (5, 8, 13)] == [4, 0, 0]


def test_hidden_columns_cost_no_exponential():
    masked, whole = (
        counts(op, (800, 800))["transcendental"] for op in ("masked_softmax", "softmax")
    )
    assert masked / whole == pytest.approx(0.5, abs=0.02)


def test_bytes_count_only_past_the_level_that_holds_them():
    small, large = counts("swiglu", (8, 64)), counts("swiglu", (512, 512))
    assert small["byte past L1"] == large["byte past L3"] == 0
    assert large["byte past L1"] == large["byte past L2"] == 3 * 4 * 512 * 512


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("shares", [1, 2, 8, 64])
@pytest.mark.parametrize("rows", [1, 17, 1000])
def test_the_busiest_threads_rows_are_those_of_tasks_dealt_in_turn(rows, shares, threads):
    work = spread(rows, 8, np.array([shares]), threads)
    tasks = [
        len(range(rows)[i : i + int(work.grain[0])]) for i in range(0, rows, int(work.grain[0]))
    ]
    assert work.units[0] == max(sum(tasks[thread::threads]) for thread in range(threads))
    assert work.threads[0] == min(threads, len(tasks))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", MODELLED)
def test_every_setting_of_every_operator_has_a_time(op, dtype):
    shapes = [(1,) * 7, (2, 8, 2, 257, 1025, 64, 33)] if op == "attention" else [(1, 2), (99, 4098)]
    for shape in shapes:
        times_us = predict_us(COSTS, case(shape, op, dtype), 16, candidates(16))
        assert np.isfinite(times_us).all() and (times_us > 0).all()


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((17, 65), {"mapping": "shared_row", "contiguous": True, "grain": "1/1"}),
        ((1024, 4097), {"mapping": "shared_row", "contiguous": True, "grain": "1/4"}),
        ((4099, 1), {"mapping": "row_per_lane"}),
    ],
)
def test_the_choice_follows_the_shape(shape, wanted):
    chosen, _ = choose(COSTS, case(shape), 4)
    assert chosen.items() >= wanted.items()


def observed(name, threads, rng):
    """The calibration study's cases, timed by the invented costs, with drift between cases."""
    study = read_study(ROOT / f"studies/{name}.yaml")
    swept = study.variant("swept")
    settings = settings_of([swept.params | setting for setting in swept.settings().values()])
    for found in (found for found in study.cases if found.boundary == "native"):
        noise = rng.lognormal(0, 0.1) * rng.lognormal(0, 0.01, len(settings.params))
        times_ns = 1000 * predict_us(COSTS, found, threads, settings) * noise
        yield fitting.Observation(found, threads, settings, times_ns)


def test_a_fit_to_noisy_times_predicts_an_operator_that_it_never_saw():
    rng = np.random.default_rng(1)
    native_ns = fitting.fit_native(list(observed("cpu-native-costs", 1, rng)), HARDWARE)
    task_ns = fitting.fit_tasks(list(observed("cpu-task-costs", 8, rng)), HARDWARE, native_ns)
    fitted = calibration()
    vars(fitted)["costs_ns"] = np.concatenate([native_ns, task_ns])
    for shape in (17, 65), (3011, 7), (513, 2051):
        got, true = (
            predict_us(c, case(shape, "layernorm"), 8, candidates(8)) for c in (fitted, COSTS)
        )
        assert np.median(abs(got / true - 1)) < 0.1
        assert true[got.argmin()] < 1.03 * true.min()


def test_too_few_times_are_refused():
    with pytest.raises(InputError, match="cpu-native-costs"):
        fitting.fit_native([], HARDWARE)
    with pytest.raises(InputError, match="cpu-task-costs"):
        fitting.fit_tasks([], HARDWARE, np.ones(len(TERMS)))


def test_the_validation_shares_no_shape_with_the_calibration_and_holds_out_operators():
    def problems(*names):
        studies = (read_study(ROOT / f"studies/{name}.yaml") for name in names)
        return {(found.op, found.shape) for study in studies for found in study.cases}

    fitted, held = problems("cpu-native-costs", "cpu-task-costs"), problems("cpu-planner")
    assert not fitted & held and dict(held).keys() > dict(fitted).keys()


@pytest.mark.parametrize(
    ("wins", "expected"),
    [
        ([(64, True), (4, True), (8, False), (16, True)], 16),
        ([(4, True), (8, False)], 0),
        ([], 0),
        ([(16, True), (64, False)], fitting.NEVER_BYTES),
    ],
)
def test_streaming_starts_at_the_size_from_which_it_always_won(wins, expected):
    assert fitting.stream_bytes(wins, fitting.Hardware(8, 16, (1, 2, 32))) == expected
