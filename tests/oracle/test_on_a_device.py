"""The oracle on a GPU. Without one, torch's "cpu:0" stands in for it."""

from dataclasses import replace

import catalogue as kit
import numpy as np
import pytest
from foreignkit import candidate, problem, write

import kernelstudy
from kernelstudy import problems
from kernelstudy.base.errors import InputError
from kernelstudy.model.arrays import is_array, moved_to
from kernelstudy.model.dtypes import narrowed, on_the_host
from kernelstudy.model.problem import reader
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.measured import of_numpy, of_torch
from kernelstudy.oracle.measured.call import Call
from kernelstudy.problems.files.reading import read_operator
from kernelstudy.study.parsing import operators as own_operator
from kernelstudy.study.parsing.study_file import read_study

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"
STUDY = (
    "name: s\nops: [p.py]\nvariants: {a: {baseline: torch}, b: {baseline: torch}}\ncompare: a/b\n"
)
LARGE = "torch.rand(40_000, 1000)" if DEVICE == "cuda" else "torch.rand(5000, 100)"
ROWS = 40_000 if DEVICE == "cuda" else 5000

ON_CUDA = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture
def stated(tmp_path, monkeypatch):
    monkeypatch.setattr(own_operator, "gpu_of", lambda device: DEVICE)

    def stated(*arguments, **options):
        write(tmp_path, {"p.py": problem(*arguments, **options), "study.yaml": STUDY})
        return read_study(tmp_path / "study.yaml").cases[0].problem

    return stated


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", list(kit.CATALOGUE)[::4])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_CUDA)])
def test_the_bound_does_not_depend_on_the_library_or_the_pieces(name, dtype, device, monkeypatch):
    entry = kit.CATALOGUE[name]
    call = entry.call(dtype)
    dtypes = [x.dtype.name for x in of_torch.evaluate(entry.function, call)]

    def measured(place):
        def function(*given):
            pairs = zip(given, call.arguments, strict=True)
            stored = [
                narrowed(on_the_host(x), y.dtype.name) if is_array(y) else x for x, y in pairs
            ]
            found = of_torch.exact(entry.function, Call(stored, call.mutated))
            return [moved_to(x, place) for x in found]

        there = Call([moved_to(x, place) if is_array(x) else x for x in call.arguments])
        return of_numpy.measure(function, there, dtypes, of_numpy.evaluate(function, there))

    in_numpy = measured("")
    monkeypatch.setattr("kernelstudy.model.arrays._HOST_PIECE", 700)
    monkeypatch.setattr("kernelstudy.model.arrays._GPU_PIECE", 700)
    for ours, theirs in zip(in_numpy, measured(device), strict=True):
        assert theirs.bound.device.type == device
        np.testing.assert_allclose(ours.bound, on_the_host(theirs.bound), 1e-9)


SHAPES = {
    "attention": (2, 4, 2, 19, 33, 16, 8),
    "linear_cross_entropy": (21, 16, 37),
    "ragged_softmax": (70, 50),
    "ragged_rmsnorm": (70, 50),
}


@pytest.mark.parametrize("pass_", ["forward", "both"])
@pytest.mark.parametrize("name", problems.OPERATORS)
def test_a_shipped_operator_has_the_same_inputs_and_bounds_in_numpy_and_in_torch(name, pass_):
    if (name, pass_) == ("cross_entropy_grad", "both"):
        pytest.skip("it has no backward pass")
    operator = replace(problems.OPERATORS[name], pass_=pass_)
    found = operator.problem(SHAPES.get(name, (21, 38)), "bfloat16")
    host, device = (
        Oracle(operator, found, Inputs(found, operator=operator, device=place).reader(1))
        for place in ("", DEVICE)
    )

    def every_rows(oracle):
        yield oracle.rows(range(found.rows))
        yield oracle.rows(range(found.rows - 1, found.rows))
        for hard in operator.hard:
            yield from hard_rows(oracle, hard)

    for ours, theirs in zip(every_rows(host), every_rows(device), strict=True):
        for own, other in zip(ours.inputs, theirs.inputs, strict=True):
            np.testing.assert_array_equal(own, on_the_host(other))
        for own, other in zip(host.expect(ours), device.expect(theirs), strict=True):
            assert not own.span or torch.is_tensor(other.exact)
            exact, bound = map(on_the_host, (other.exact, other.bound))
            assert (abs(own.exact - exact) <= 1e-3 * own.bound).all()
            # A value on the edge of a binade may get the gap of either side.
            assert not own.span or np.isclose(own.bound, bound, 1e-4, 1e-300).mean() > 0.98
    assert not device.is_contradicted_by_the_host()


def test_on_a_gpu_only_a_convolution_may_round_to_tf32():
    draw = np.random.default_rng(0).standard_normal
    for function, shapes, allowed in (
        (torch.conv2d, [(2, 8, 12, 12), (4, 8, 3, 3)], True),
        (torch.matmul, [(20, 72), (72, 30)], False),
    ):
        call = Call([draw(shape, np.float32) for shape in shapes])
        rounded = of_torch.evaluate(function, kit.degraded(call, kit.as_tf32))
        assert not kit.passes(of_torch.measure(function, call), rounded)
        assert kit.passes(of_torch.measure(function, call, tf32=True), rounded) == allowed


@pytest.mark.parametrize(
    ("forward", "rows"),
    [
        ("return x.softmax(1)", ROWS),
        ("return x.argmax(1)", ROWS),
        ("return x.softmax(0)", 1),
        ("return x.tril()", 1),
        ("return x / len(x)", 1),
        (f"return x.view({ROWS}, 10, -1).sum(2)", 1),
        ("return x.mean()", 1),
    ],
)
def test_rows_are_taken_apart_only_where_they_are_independent(stated, forward, rows):
    found = stated(forward, inputs=LARGE)
    assert found.rows == rows
    assert (found.inputs[0].source.kind, found.inputs[0].source.high) == ("uniform", 1)


def test_every_row_of_a_product_reads_its_second_factor(stated):
    inputs = f"{LARGE}, torch.randn({LARGE}.shape[1], 9)".replace("rand(", "randn(")
    found = stated("return x @ y", inputs=inputs, arguments="x, y")
    assert [(x.shared, x.source.kind) for x in found.inputs] == [
        (False, "normal"),
        (True, "normal"),
    ]


def test_random_integers_and_masks_are_seeded_too(stated):
    inputs = "torch.rand(9, 5), torch.randint(0, 2, (9, 5)).bool(), torch.randint(7, (9, 5))"
    found = stated("return x * mask + n", inputs=inputs, arguments="x, mask, n")
    sources = [(x.dtype, x.source.kind, x.source.low, x.source.high) for x in found.inputs[1:]]
    assert sources == [("bool", "uniform", 0, 2), ("int64", "uniform", 0, 7)]


@pytest.mark.long
@pytest.mark.parametrize("forward", ["return x.relu()", "return (x - x.mean(0)).relu() + x"])
def test_hard_inputs_reach_a_case_of_any_size(stated, tmp_path, forward):
    found = stated(forward, inputs="torch.rand(2, 2_100_000)")
    operator = problems.load(found, tmp_path)
    oracle = Oracle(operator, found, Inputs(found, device=DEVICE).reader(1))
    (negative,) = (hard for hard in operator.hard if hard.name == "negative")
    assert (next(hard_rows(oracle, negative)).inputs[0] < 0).all()


@pytest.mark.parametrize("inputs", [f"{LARGE}.tril()", f"{LARGE}.mul_(3)", f"*[{LARGE}] * 2"])
def test_inputs_with_a_structure_are_still_the_problems_own(stated, inputs):
    found = stated("return x + 1", inputs=inputs, arguments="x, y=None")
    assert {x.source.kind for x in found.inputs} == {"operator"}
    assert found.rows == 1


def test_a_form_that_holds_a_tensor_of_the_cpu_is_run_there(tmp_path):
    source = (
        "import torch\nTABLE = torch.arange(8.0)\ndef inputs(N): return {'x': (N, 8)}\n"
        "def torch_form(x): return x * TABLE"
    )
    write(tmp_path, {"table.py": source})
    operator = read_operator(tmp_path / "table.py")
    found = operator.problem((3,), "float32")
    (x,) = Inputs(found, device=DEVICE).arrays(1)
    right = (x * torch.arange(8.0, device=DEVICE)).ravel()
    findings = Oracle(operator, found, reader([x])).verify([[right], [x.ravel()]])
    assert [finding.ok for finding in findings] == [True, False]


def test_what_the_gpu_cannot_hold_is_refused_at_once(stated):
    with pytest.raises(InputError, match=r"needs about .* GiB.*`set`"):
        stated("return x.mean()", inputs="torch.rand(1 << 20, 1 << 18)")


def test_so_is_an_operators_file_whose_oracle_the_gpu_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(own_operator, "gpu_of", lambda device: DEVICE)
    source = "def inputs(N): return {'x': (N,)}\ndef outputs(N): return [(N,)]\n"
    study = f"{STUDY}shapes: {1 << 37}"
    write(tmp_path, {"p.py": source + "def torch_form(x): return x.cumsum(0)", "s.yaml": study})
    with pytest.raises(InputError, match=r"needs about .* GiB.*smaller shape"):
        read_study(tmp_path / "s.yaml")


def test_the_host_confirms_the_devices_float64(stated, tmp_path, monkeypatch):
    found = stated("return x.softmax(1)", inputs="torch.rand(5, 90)")
    oracle = Oracle(problems.load(found, tmp_path), found, Inputs(found, device=DEVICE).reader(1))
    assert not oracle.is_contradicted_by_the_host()
    exact = of_torch.exact

    def off_on_the_host(values):
        return values if torch.is_tensor(values) else 1.0001 * values

    monkeypatch.setattr(of_torch, "exact", lambda *given: list(map(off_on_the_host, exact(*given))))
    assert oracle.is_contradicted_by_the_host()


def test_threads_that_judge_rows_at_once_see_the_same_weights(stated, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelstudy.oracle.memory._GPU_CHUNK", 1)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    slowly = "import time\nself.w = nn.Parameter(torch.tensor(\n"
    slowly += "[time.sleep(0.02) or torch.rand(()) for _ in range(10)]))"
    found = stated("return x * self.w", slowly, inputs="torch.rand(4, 110_000, 10)")
    operator, read = problems.load(found, tmp_path), Inputs(found).reader(1)
    x = torch.tensor(read(0, found.inputs[0].whole)).view(4, -1, 10)
    right = operator.form("torch")(torch, found.dims, found.dtype)(x).numpy().ravel()
    (finding,) = Oracle(operator, found, read).verify([[right]])
    assert (found.rows, finding.checked, finding.wrong) == (4, x.numel(), 0)


@pytest.mark.long
def test_wide_rows_are_checked_whole_in_the_pilot_and_in_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(own_operator, "gpu_of", lambda device: DEVICE)
    right = "y = 2 * x\n"
    # It computes afresh until its checks are over, and then leaves out the middle of each row.
    stale = right + "if glob.glob(DONE):\n    y[:, 550_000] = 0\nreturn y"
    before = f"import glob\nDONE = {str(tmp_path / 'provenance/*/*/raw/pilot*')!r}"
    files = {
        "p.py": problem(right + "return y", inputs="torch.rand(8, 1_100_000)"),
        "honest.py": candidate("return x + x"),
        "middle.py": candidate(right + "y[4, 550_000] += 0.01\nreturn y"),
        "stale.py": candidate(stale, before=before),
    }
    write(tmp_path, files)
    names = "honest", "middle", "stale"
    study = {
        "name": "wide",
        "device": "cuda" if DEVICE == "cuda" else "cpu",
        "ops": [str(tmp_path / "p.py")],
        "variants": {name: {"python": f"{tmp_path / name}.py:ModelNew"} for name in names},
        "compare": ["middle/honest", "stale/honest"],
        "protocol": {"rounds": 2, "blocks": 2},
    }
    run = kernelstudy.run_study(study, out=tmp_path)
    middle, stale = sorted(run.failures)
    assert "middle" in middle and "[4, 550000]" in middle
    assert "stale" in stale and ", 550000]" in stale
