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
