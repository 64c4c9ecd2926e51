"""An operator file's gradients, independent rows, `accept` and `flops`; and a study's `scalars`."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from studykit import SMALL_STUDY, write_study
from trustkit import try_study

from kernelstudy.base.errors import InputError
from kernelstudy.model.problem import arguments
from kernelstudy.model.study import Variant
from kernelstudy.oracle import exact as oracles
from kernelstudy.oracle.blind_spots import blind_spots
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.variants.kinds.python_loader import Callee

HEAD = "import numpy as np\nfrom kernelstudy import Tensor\n"
WEIGHED = """
def inputs(M, N):
    return {"x": Tensor((M, N), grad=True), "gain": 3.0, "w": Tensor((N,), grad=True)}
"""
SQUARES = WEIGHED + "def torch_form(x, gain, w): return x * x * gain * w, x.argmax(1)\n"
CENTRED = WEIGHED + "def reference(x, gain, w): return (x - x.mean(1, keepdims=True)) * w\n"
ROWS = "INDEPENDENT_ROWS = ['x']\n"


def stated(folder, source, shape=(7, 33), pass_="forward"):
    """The operator, the oracle of its timed inputs, and those inputs."""
    (folder / "own.py").write_text(HEAD + source)
    operator = replace(read_operator(folder / "own.py"), pass_=pass_)
    inputs = Inputs(operator.problem(shape, "float32"), operator=operator)
    return operator, oracles.Oracle(operator, inputs.problem, inputs.reader(1)), inputs.arrays(1)


def fault(oracle, *results):
    return oracle.verify([[part.reshape(-1) for part in results]])[0].fault()


def test_gradients_come_from_torch_form_and_only_floats_are_seeded(tmp_path):
    pytest.importorskip("torch")
    operator, oracle, (x, w, dy) = stated(tmp_path, SQUARES, pass_="both")
    assert [y.name for y in oracle.problem.results] == ["output0", "output1", "dx", "dw"]
    forward, dx, dw = (x * x * 3 * w, x.argmax(1)), 6 * x * w * dy, (3 * x * x * dy).sum(0)
    assert fault(oracle, *forward, dx, dw) is None
    assert fault(oracle, *forward, dx * 1.0001, dw).tensor == "dx"
    turns = hard_rows(oracle, operator.hard[0])
    large = [[np.abs(values).max() > 100 for values in rows.inputs] for rows in turns]
    assert large == [[True, False, False], [False, True, False]]


def test_the_gradient_of_an_updated_input_counts_its_final_state(tmp_path):
    pytest.importorskip("torch")
    source = """
def inputs(M, N): return {"x": Tensor((M, N), mutated=True, grad=True)}
def torch_form(x): return x.mul_(2) * 5
"""
    _, oracle, (x, dy, dfinal) = stated(tmp_path, source, pass_="backward")
    assert fault(oracle, 10 * dy + 2 * dfinal, 2 * x) is None
    assert fault(oracle, 10 * dy, 2 * x).tensor == "dx"


def test_independent_rows_are_checked_in_chunks_and_meet_hard_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelstudy.oracle.memory._HOST_CHUNK", 1 << 12)
    operator, oracle, (x, w) = stated(tmp_path, ROWS + CENTRED, (2001, 33))
    assert (oracle.problem.rows, oracle.problem.outputs[0].shape) == (2001, (2001, 33))
    y = (x - x.mean(1, keepdims=True)) * w
    assert fault(oracle, y) is None
    y[-1, -1] += 1e-3
    assert fault(oracle, y).index == (2000, 32)
    rows = next(hard_rows(oracle, operator.hard[0]))
    assert len(rows.index) < 2001 and np.abs(rows.inputs[0]).max() > 100


def test_accept_judges_in_place_of_a_bound_and_says_so(tmp_path):
    source = """
def inputs(M, N): return {"x": Tensor((M, N), "int32", low=0, high=3)}
def reference(x): return x.argmax(1)
def accept(got, exact, x): return (x[np.arange(len(x)), got] == x.max(1)).all()
def flops(M, N): return M * N
"""
    _, oracle, (x,) = stated(tmp_path, source)
    last = 32 - x[:, ::-1].argmax(1)
    assert (last != x.argmax(1)).any() and fault(oracle, last) is None
    for wrong in (x.argmin(1), last + 1000):
        assert "accept(...) refuses" in str(fault(oracle, wrong))
    found = blind_spots(oracle)
    assert len(found.doubts) == 1 and not found.cannot_tell and oracle.problem.flops == 7 * 33
    _, oracle, _ = stated(tmp_path, source.replace("return (x[", "return True or (x["))
    assert blind_spots(oracle).cannot_tell


@pytest.mark.parametrize(("offset", "tells"), [(1e3, True), (4e6, False)])
def test_a_bound_that_passes_a_large_mistake_cannot_tell(tmp_path, offset, tells):
    pytest.importorskip("torch")
    source = f"""
def inputs(M, N): return {{"x": Tensor((M, N))}}
def torch_form(x): return (x + {offset}) - {offset}
"""
    _, oracle, (x,) = stated(tmp_path, source)
    assert fault(oracle, np.zeros_like(x)) is not None
    assert (fault(oracle, x + 0.25 * x.std()) is not None) == tells
    assert bool(blind_spots(oracle).cannot_tell) != tells


@pytest.mark.parametrize(("offset", "tells"), [(1e3, True), (4e6, False)])
def test_a_nan_in_the_result_does_not_hide_a_wide_bound(tmp_path, offset, tells):
    pytest.importorskip("torch")
    source = f"""
def inputs(M, N): return {{"x": Tensor((M, N))}}
def torch_form(x):
    y = (x + {offset}) - {offset}
    y[:, 0] = float("nan")
    return y
"""
    _, oracle, _ = stated(tmp_path, source)
    found = blind_spots(oracle)
    assert (len(found.doubts), len(found.cannot_tell)) == ((1, 0) if tells else (0, 1))


@pytest.mark.parametrize(("noise", "tells"), [(0, True), (0.002, False)])
def test_a_random_reference_cannot_tell_however_little_it_scatters(tmp_path, noise, tells):
    source = f"""
def inputs(M, N): return {{"x": Tensor((M, N))}}
def reference(x): return x + {noise} * np.random.default_rng().normal(size=x.shape)
"""
    assert bool(blind_spots(stated(tmp_path, source)[1]).cannot_tell) != tells


@pytest.mark.parametrize(
    ("source", "keys", "said"),
    [
        (
            ROWS + CENTRED.replace("(1,", "(0,"),
            "",
            "own.py:3: a row of output depends on other rows",
        ),
        (ROWS.replace("x", "y") + CENTRED, "", "own.py:3: no input is named 'y'"),
        (ROWS.replace("x", "x', 'w") + CENTRED, "", "rows along the first axis"),
        (CENTRED, "passes: both", "own.py:6: the exact gradients come from torch_form"),
        (CENTRED.replace("True)", "False)", 2), "passes: both", "grad=True"),
        (CENTRED, "passes: backwards", "yaml:9.*backward"),
        (CENTRED, "scalars: {gian: 2}", "yaml:9.*gain"),
        (CENTRED, "scalars: {gain: much}", "yaml:9.*number"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, source, keys, said):
    text = SMALL_STUDY.replace("[rmsnorm]", "[own.py]") + keys
    with pytest.raises(InputError, match=said):
        read_study(write_study(tmp_path, text, own_py=HEAD + source))


def test_a_study_expands_its_passes_and_sets_the_scalars_of_each_operator(tmp_path):
    text = SMALL_STUDY.replace("[rmsnorm]", "[rmsnorm, softmax]") + "scalars: {eps: 1e-6}\n"
    cases = read_study(write_study(tmp_path, text + "passes: [forward, both]")).cases
    assert [case.id for case in cases[:2]] == [
        "rmsnorm-17x65-float32-e2e-t1",
        "rmsnorm-17x65-float32-e2e-t1-both",
    ]
    assert [[s.value for s in case.problem.scalars] for case in cases] == [[1e-6]] * 2 + [[]] * 2
    with pytest.raises(InputError, match="eps"):
        read_study(write_study(tmp_path, text.replace("1e-6", "0")))


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [("e", 1e-6), ("block=4, e=0, *, eps=1", 1e-6), ("block=4, eps=1", 1e-6), ("*, e=2", 2)],
)
def test_a_function_takes_eps_in_order_by_name_or_not_at_all(tmp_path, parameters, wanted):
    (case,) = read_study(write_study(tmp_path, SMALL_STUDY + "scalars: {eps: 1e-6}")).cases
    (file := tmp_path / "variants/a/k.py").parent.mkdir(parents=True)
    file.write_text(f"def f(x, w, {parameters}): return {'eps' if 'eps' in parameters else 'e'}")
    variant = Variant("a", "python", {"rmsnorm": "variants/a/k.py:f"}, arrays="numpy")
    function = Callee(variant, case.problem, "e2e", tmp_path, tmp_path, "cpu").load()
    assert function.call(*arguments("xw", function.scalars)) == wanted


def test_an_input_file_is_held_to_the_domain_in_a_backward_pass_too(tmp_path):
    study = write_study(tmp_path, SMALL_STUDY + "passes: both\ninputs: {x: x.npy}")
    np.save(tmp_path / "x.npy", np.full((17, 65), 100.0))
    assert read_study(study).cases[0].problem.inputs[0].source.kind == "file"
    np.save(tmp_path / "x.npy", np.full((17, 65), 1e30))
    with pytest.raises(InputError, match="would overflow float32"):
        read_study(study)


@pytest.mark.parametrize(("rows", "refused"), [("", True), (ROWS, False)])
def test_a_case_that_only_fits_in_rows_is_refused_without_them(
    tmp_path, monkeypatch, rows, refused
):
    monkeypatch.setattr("kernelstudy.oracle.memory.usable_memory_bytes", lambda: 9 << 30)
    text = SMALL_STUDY.replace("[rmsnorm]", "[own.py]").replace("17x65", "65536x4096")
    source = HEAD + rows + CENTRED + "def outputs(M, N): return [(M, N)]"
    with pytest.raises(InputError, match="INDEPENDENT_ROWS") if refused else nullcontext():
        assert read_study(write_study(tmp_path, text, own_py=source)).cases[0].problem.rows == 65536


@pytest.mark.parametrize("rows", [2, 5, 41, 67, 2001])
@pytest.mark.parametrize("most_elements", [1, 1 << 12, 1 << 22])
def test_hard_rows_repeat_from_the_first_row_to_the_last(
    tmp_path, monkeypatch, rows, most_elements
):
    monkeypatch.setattr("kernelstudy.oracle.memory._LARGEST_HOST_CHUNK", most_elements)
    operator, oracle, _ = stated(tmp_path, ROWS + CENTRED, (rows, 300))
    hard = next(hard_rows(oracle, operator.hard[0]))
    met = [row for index in (hard.index, *hard.repeats) for row in index]
    assert met == sorted(set(met)) and (met[0], met[-1]) == (0, rows - 1)
    assert len(met) >= min(33, rows // 2) and {len(x) for x in hard.repeats} <= {len(hard.index)}


def test_repeated_hard_rows_pass_an_honest_kernel_and_fail_one_that_slips_in_its_last_row(tmp_path):
    """Hard values go into the rows of x, and in other turns into the shared weights."""
    kernels = (
        "def a(x, gain, w): return (x - x.mean(1, keepdims=True)) * w\n"
        "def b(x, gain, w):\n    y = a(x, gain, w)\n    y[-1] = y[-1].clip(-50, 50)\n    return y"
    )
    study = "name: s\nops: [own.py]\nshapes: [2001x300]\ncompare: a/b\nvariants:\n" + "".join(
        f"  {name}: {{python: k.py:{name}, arrays: numpy}}\n" for name in "ab"
    )
    stated(tmp_path, ROWS + CENTRED, (2, 2))
    tried = try_study(write_study(tmp_path, study, k_py=kernels), tmp_path / "work")
    fault = tried.fault("b")
    assert (fault.input_class, fault.index[0]) == ("large", 2000) and fault.reproduction
    assert tried.passed("a")
