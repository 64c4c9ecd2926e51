import numpy as np
import pytest
from foreignkit import TASK, TASK_REFERENCE, task, write

from kernelstudy import problems
from kernelstudy.base.errors import InputError
from kernelstudy.base.files import write_bytes
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.operator import Rows
from kernelstudy.study.freezing.snapshot import take_snapshot

torch = pytest.importorskip("torch")

STUDY = "name: s\nvariants: {a: {baseline: torch}, b: {baseline: torch}}\ncompare: [a/b]\n"


def read(folder, keys="", **changes):
    write(folder, task(**changes) | {"study.yaml": f"{STUDY}ops: [shifted/task.yml]\n{keys}"})
    snapshot = take_snapshot(folder / "study.yaml")
    for name, data in snapshot.files.items():
        write_bytes(folder / "sources" / name, data)
    return [case.problem for case in snapshot.study.cases]


@pytest.mark.parametrize(
    ("keys", "dims"),
    [
        ("", [(3, 17), (5, 40)]),
        ("set: {cases: benchmarks}", [(5, 40)]),
        ("set: {width: 8}", [(3, 8), (5, 8)]),
    ],
)
def test_its_tests_and_benchmarks_are_the_cases(tmp_path, keys, dims):
    assert [found.dims for found in read(tmp_path, keys)] == dims


def test_cases_of_equal_sizes_are_numbered(tmp_path):
    text = TASK.replace("seed: 2", "seed: 2, kind: flat")
    reference = TASK_REFERENCE.replace("width, seed)", "width, seed, kind=None)")
    found = read(tmp_path, "set: {cases: tests}", text=text, reference=reference)
    assert [one.dims for one in found] == [(3, 17, 1), (3, 17, 2)]


def test_a_buffer_is_no_input_and_float64_is_not_asked_for(tmp_path):
    found = read(tmp_path)[0]
    assert [x.shape for x in found.inputs] == [(3, 17), (17,)]
    assert [(x.shape, x.dtype) for x in found.outputs] == [((3, 17), "float32")]


def test_the_frozen_task_draws_fresh_inputs_without_the_original_files(tmp_path):
    found, sources = read(tmp_path)[0], tmp_path / "sources"
    for name in task():
        (tmp_path / name).unlink()
    operator = problems.load(found, sources)
    one, other = (Inputs(found, sources, operator).arrays(key) for key in (1, 2))
    assert (one[0] != other[0]).all() and one[1].min() >= 1
    x, shift = map(torch.as_tensor, one)
    got = operator.form("torch")(torch, found.dims, found.dtype)(x, shift)
    torch.testing.assert_close(got, (3 * x + shift) ** 2)


def test_a_sum_in_float32_passes_where_the_reference_sums_in_float64(tmp_path):
    head = TASK_REFERENCE.partition("    x, given, out")[0].replace("randn", "rand")
    reference = head + "    torch.nn.Linear(1, 1)\n    return data[0].to(torch.float64).sum(1)\n"
    found = read(tmp_path, "set: {cases: tests, rows: 50, width: 20000}", reference=reference)[0]
    operator = problems.load(found, tmp_path / "sources")
    inputs = Inputs(found, tmp_path / "sources", operator).arrays(1)
    ((exact, bound),) = operator.reference.bounded(Rows(found, range(1), tuple(inputs)))
    in_order = inputs[0].cumsum(1, dtype="float32")[:, -1]
    assert (abs(in_order - exact) <= bound).all() and (bound < exact / 1000).all()


@pytest.mark.parametrize(
    ("changes", "fact"),
    [
        ({"text": "files: ["}, "YAML"),
        ({"text": "- 1"}, "not a task"),
        ({"text": TASK + "multi_gpu: true"}, "several GPUs"),
        ({"text": TASK.replace("common", "gone")}, "gone.py"),
        ({"text": TASK.partition("tests:")[0]}, "no tests"),
        ({"reference": TASK_REFERENCE.replace("ref_kernel", "other")}, "ref_kernel"),
        ({"reference": TASK_REFERENCE.replace("return x,", "return x.T,")}, "contiguous"),
        ({"reference": TASK_REFERENCE.replace(": 2}", ": 2, 0: object()}")}, "object"),
        ({"reference": TASK_REFERENCE.replace("* GAIN", "* torch.rand(1)")}, "random"),
        ({"reference": TASK_REFERENCE + "def check_implementation(d, o): pass"}, "accept"),
    ],
)
def test_a_task_that_cannot_be_judged_is_refused(tmp_path, changes, fact):
    with pytest.raises(InputError, match=fact):
        read(tmp_path, **changes)


CHECK = "def check_implementation(data, got):\n    wanted = ref_kernel(data)\n    return {}\n"
HELPER = "def close(a, b, rtol=1e-5, atol=1e-8):\n    return (a - b).abs() <= atol + rtol * b\n"


def bound_of(found, folder):
    operator = problems.load(found, folder / "sources")
    inputs = Inputs(found, folder / "sources", operator).arrays(1)
    return operator.reference.bounded(Rows(found, range(1), tuple(inputs)))[0]


@pytest.mark.parametrize(
    ("check", "tolerance"),
    [
        ("torch.equal(got, wanted)", None),
        ("close(got, wanted)", (1e-5, 1e-8)),
        ("close(got, wanted, atol=len(got) / 4)", (1e-5, 0.75)),
        ("got.allclose(wanted, 0.02, atol=0.5)", (0.02, 0.5)),
        ("torch.testing.assert_close(got, wanted, rtol=0.02, atol=0.5)", (0.02, 0.5)),
        ("close(got, wanted, 0.1, 0.2), close(got, wanted, 0.3, 0.1)", (0.1, 0.2)),
    ],
)
def test_the_bound_is_wider_by_the_tolerance_that_its_check_uses(tmp_path, check, tolerance):
    _, measured = bound_of(read(tmp_path / "plain")[0], tmp_path / "plain")
    found = read(tmp_path, reference=TASK_REFERENCE + HELPER + CHECK.format(check))[0]
    (exact, bound), (rtol, atol) = bound_of(found, tmp_path), tolerance or (0, 0)
    assert found.tolerance == tolerance
    assert bound == pytest.approx(measured + atol + rtol * abs(exact))
    assert "zero" in found.hard and ("spiked" in found.hard) == (max(rtol, atol) < 1e-4)


@pytest.mark.parametrize(
    ("rtol", "atol", "allowed"), [(1e-5, 1e-3, False), (1e-5, 0.5, True), (1e-3, 0, True)]
)
def test_atol_allows_16_bits_only_where_the_results_are_small_enough(tmp_path, rtol, atol, allowed):
    check = CHECK.format(f"close(got, wanted, {rtol}, {atol})")
    found = read(tmp_path, reference=TASK_REFERENCE + HELPER + check)[0]
    exact, _ = bound_of(found, tmp_path)
    assert np.allclose(exact.astype("float16").astype(float), exact, rtol, atol) == allowed
    assert ("spiked" not in found.hard) == allowed


def test_a_convolution_gets_no_room_for_tf32_where_its_reference_turns_that_off():
    from kernelstudy.oracle.measured import of_torch
    from kernelstudy.oracle.measured.call import Call

    def strict(x, w):
        with torch.backends.cudnn.flags(allow_tf32=False):
            return torch.conv1d(x, w)

    call = Call([torch.randn(2, 8, 40), torch.randn(4, 8, 3)])
    wide, tight = (of_torch.measure(f, call, tf32=True)[0].bound for f in (torch.conv1d, strict))
    assert wide.mean() > 100 * tight.mean()
