"""What a user's file gives: its oracle, its bound and its hard inputs, without the engine."""

import numpy as np
import pytest

from kernelstudy.base.errors import InputError
from kernelstudy.model.dtypes import is_float, narrowed
from kernelstudy.model.problem import arguments
from kernelstudy.oracle.blind_spots import trivial_answer
from kernelstudy.oracle.exact import Oracle, judge
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator

HEAD = "import numpy as np\nfrom kernelstudy import Tensor\n"
ROWS = "def inputs(M, N): return {'x': (M, N)}\n"
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


class Case:
    def __init__(self, folder, source, dtype="float32", dims=(16, 257)):
        (folder / "op.py").write_text(HEAD + source)
        self.operator = read_operator(folder / "op.py")
        self.problem = self.operator.problem(dims, dtype)
        read = Inputs(self.problem, operator=self.operator).reader(1)
        self.oracle = Oracle(self.operator, self.problem, read)

    def classes(self):
        yield "timed", self.oracle.rows(range(1))
        for hard in self.operator.hard:
            yield from ((hard.name, rows) for rows in hard_rows(self.oracle, hard))

    def verdicts(self, kernel):
        """By class of input, for a kernel that computes in float32."""
        found, problem = {}, self.problem
        for name, rows in self.classes():
            given = [
                array.astype(np.float32 if is_float(x.dtype) else array.dtype)
                for array, x in zip(rows.inputs, problem.inputs, strict=True)
            ]
            with np.errstate(all="ignore"):
                parts = kernel(*arguments(given, problem.scalars))
            pairs = zip(
                parts if isinstance(parts, tuple) else [parts], problem.results, strict=True
            )
            results = [narrowed(np.ravel(part), result.dtype) for part, result in pairs]
            found[name] = judge(self.oracle.expect(rows), results).ok
        return found

    def failed(self, kernel):
        return {name for name, passed in self.verdicts(kernel).items() if not passed}


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def online_softmax(x):
    """With a running maximum, powers of two and a reciprocal, as GPU kernels have."""
    t, most, total = x * np.float32(1.442695041), np.float32(-np.inf), np.float32(0)
    for tile in np.array_split(t, 9, 1):
        higher = np.maximum(most, tile.max(1, keepdims=True))
        total = total * np.exp2(most - higher) + np.exp2(tile - higher).sum(1, keepdims=True)
        most = higher
    return np.exp2(t - most) * (1 / total)


def rms(x, epsilon):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + np.float32(epsilon))


SOFTMAX = {
    "reference": """def reference(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)""",
    "torch_form": "def torch_form(x): return x.softmax(1)",
}


@pytest.fixture(params=["reference", "torch_form"])
def oracle(request):
    if request.param == "torch_form":
        pytest.importorskip("torch")
    return request.param


@every_dtype
def test_default_hard_inputs_fail_a_softmax_without_its_maximum(tmp_path, oracle, dtype):
    case = Case(tmp_path, ROWS + SOFTMAX[oracle], dtype)
    assert not case.failed(softmax) and not case.failed(online_softmax)
    failed = case.failed(lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert "spiked" in failed and "timed" not in failed


@every_dtype
def test_default_hard_inputs_fail_a_wrong_epsilon(tmp_path, oracle, dtype):
    body = "x / ((x * x).mean(1, keepdims=True) + 1e-6) ** 0.5"
    case = Case(tmp_path, f"{ROWS}def {oracle}(x): return {body}", dtype)
    assert not case.failed(lambda x: rms(x, 1e-6))
    assert "tiny" in case.failed(lambda x: rms(x, 1e-5))


def test_default_hard_inputs_fail_float16_where_a_mean_hides_its_rounding(tmp_path, oracle):
    case = Case(tmp_path, f"{ROWS}def {oracle}(x): return (x * x).mean()")
    assert not case.failed(lambda x: (x * x).mean())
    assert "spiked" in case.failed(lambda x: np.square(x.astype("float16"), dtype="f").mean())


@every_dtype
def test_the_usual_short_cuts_of_activations_pass_every_class(tmp_path, oracle, dtype):
    tanh = "np.tanh(x)" if oracle == "reference" else "x.tanh()"
    case = Case(tmp_path, f"{ROWS}def {oracle}(x): return {tanh}", dtype)
    verdicts = case.verdicts(lambda x: 2 / (1 + np.exp(-2 * x)) - 1)
    assert all(verdicts.values()) and {"tiny", "large", "spiked"} < verdicts.keys()


def test_a_class_that_the_reference_cannot_bear_is_left_out(tmp_path):
    source = f"{ROWS}def reference(x): return x / np.abs(x).max(1, keepdims=True), np.exp(x)"
    assert {"zero", "offset"} & dict(Case(tmp_path, source).classes()).keys() == {"offset"}
    rows = dict(Case(tmp_path, source, "float16").classes())
    assert not {"large", "spiked"} & rows.keys()


def test_a_result_that_is_inexact_on_any_input_does_not_rule_out_hard_ones(tmp_path):
    pytest.importorskip("torch")
    source = """def torch_form(x):
        y = x / ((x * x).mean(1, keepdims=True) + 1e-6) ** 0.5
        return y, sum(y)  # a running sum in bfloat16"""
    case = Case(tmp_path, ROWS + source, "bfloat16", (64, 257))
    _, total = case.oracle.expect(case.oracle.rows(range(1)))
    assert np.linalg.norm(total.bound) > np.linalg.norm(total.exact) / 8
    assert not case.failed(lambda x: (y := rms(x, 1e-6), y.sum(0)))
    assert "tiny" in case.failed(lambda x: (y := rms(x, 1e-5), y.sum(0)))


def test_default_hard_inputs_keep_to_the_domain_and_to_declared_ranges(tmp_path):
    source = """def inputs(M, N): return {'p': Tensor((M, N), low=0, high=1), 'x': (M, N)}
def domain(p, x): return p, abs(x) + 1
def reference(p, x): return p * x"""
    classes = dict(Case(tmp_path, source).classes())
    assert classes["large"].inputs[1].max() > 300
    for name, rows in classes.items():
        p, x = rows.inputs
        assert 0 <= p.min() <= p.max() < 1 <= x.min()
        assert p.min() < p.max() or name == "zero"


INDICES = "Tensor((M, N), 'int64', low=0, high=8)"
# name: the second input, a reference, a kernel that is right on uniform draws, and what it fails
UNIFORM_ONLY = {
    "a row of padding": (
        INDICES,
        "(x * (i > 0)).sum(1) / np.maximum(1, (i > 0).sum(1))",
        lambda x, i: (x * (i > 0)).sum(1) / (i > 0).sum(1),
        {"all-lowest"},
    ),
    "a row that is masked": (
        "Tensor((M, N), 'bool')",
        "(x * i).sum(1) / np.maximum(1, i.sum(1))",
        lambda x, i: (x * i).sum(1) / i.sum(1),
        {"all-lowest"},
    ),
    "an expert over its capacity": (
        INDICES,
        "x * (i + 1)",
        lambda x, i: x * (i + 1) * ((i == 7).cumsum(1) < 128),
        {"all-highest"},
    ),
}


@pytest.mark.parametrize("name", UNIFORM_ONLY)
def test_integers_and_masks_are_also_tried_with_one_value_throughout(tmp_path, name):
    second, body, kernel, classes = UNIFORM_ONLY[name]
    source = f"def inputs(M, N): return {{'x': (M, N), 'i': {second}}}\n"
    case = Case(tmp_path, f"{source}def reference(x, i): return {body}")
    assert case.failed(kernel) == classes
    assert not case.failed(eval(f"lambda x, i: {body}"))


def test_an_empty_hard_turns_the_default_off(tmp_path):
    assert Case(tmp_path, f"HARD = {{}}\n{ROWS}def reference(x): return x").problem.hard == ()


def test_outputs_have_the_types_that_the_function_gives(tmp_path, oracle):
    source = f"{ROWS}def {oracle}(x): return x * 2, x.argmax(1), x > 0"
    outputs = Case(tmp_path, source, "bfloat16").problem.outputs
    assert [output.dtype for output in outputs] == ["bfloat16", "int64", "bool"]


def test_a_tolerance_replaces_the_measured_bound(tmp_path):
    source = f"{ROWS}def reference(x): return x * 3\n"
    loose = Case(tmp_path, source + "TOLERANCE = {'rtol': 1e-3}")
    assert loose.problem.tolerance == (1e-3, 0)
    assert not loose.failed(lambda x: x * 3.002) and "timed" in loose.failed(lambda x: x * 3.004)
    assert "timed" in Case(tmp_path, source).failed(lambda x: x * 3.00001)


def test_a_torch_form_that_disagrees_with_the_reference_does_not_set_the_bound(tmp_path):
    pytest.importorskip("torch")
    source = f"{ROWS}def reference(x): return x * 3\ndef torch_form(x): return x * 3e6"
    case = Case(tmp_path, source)
    assert not case.failed(lambda x: x * 3) and "timed" in case.failed(lambda x: x * 3.001)


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("np.maximum(x - 9, 0)", "zeros"),
        ("(x * 1e-9 + 2)", "a constant"),
        ("np.log(-abs(x) - 1)", "a constant"),
        ("np.log(x)", ""),
        ("x.sum()", ""),
        ("x.argmax(1)", ""),
    ],
)
def test_an_answer_that_needs_no_work_is_found(tmp_path, body, answer):
    oracle = Case(tmp_path, f"{ROWS}def reference(x): return {body}").oracle
    (expected,) = oracle.expect(oracle.rows(range(1)))
    assert trivial_answer(*expected.limits()) == answer


def declaring(tensor, function="def reference(x): return x"):
    return f"def inputs(M, N):\n    return {{'x': {tensor}}}\n{function}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (declaring("Tensor(N, 'flaot16')"), r"op.py:4: .*Did you mean 'float16'"),
        (declaring("Tensor(N, 'int64')"), r"op.py:3: .* no range. Give low and high"),
        (declaring("Tensor(N, 'int8', low=0, high=9, grad=True)"), r"op.py:4: .*remove grad"),
        (declaring("Tensor(N, values=lambda rng: [1.5])"), r"op.py:3: the values of x have"),
        (declaring("Tensor(N, mutated=True)"), r"op.py:5: x is mutated, but reference leaves"),
        (declaring("(N,)", "def reference(x, y): pass"), r"op.py:5: TypeError: .*'y'"),
        (declaring("(N,)", "def reference(x): pass"), r"op.py:5: reference returns nothing"),
        (declaring("(N,)", "def reference(x): return {'y': x}"), r"op.py:5: .*real tensors"),
        (declaring("(N,)", "def reference(x): return x[x > 0]"), r"op.py:5: .*must not depend"),
        (declaring("(N,)", "def reference(x): return x * 1e39"), r"op.py:5: .*float32 cannot hold"),
        (declaring("(N,)") + "\nTOLERANCE = 1e-3", r"op.py:6: write TOLERANCE as"),
        (declaring("(N,)") + "\nHARD = [abs]", r"op.py:6: HARD must map"),
        (declaring("(N,)") + "\ndef domain(", r"op.py:6: SyntaxError"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        Case(tmp_path, source).verdicts(lambda x: x)


def test_a_torch_form_returns_no_nested_tuples(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match=r"op.py:5: .*tensors.*tuple"):
        Case(tmp_path, declaring("(N,)", "def torch_form(x): return x, (x, x)"))


def test_a_torch_form_that_changes_an_input_must_say_so(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match=r"op.py:5: torch_form .* x\b.*mutated=True"):
        Case(tmp_path, declaring("(N,)", "def torch_form(x): return x.relu_()"))
