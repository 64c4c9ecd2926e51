import json

import numpy as np
import pytest
from foreignkit import definition, problem, solution, workload, write
from safetensors.numpy import save_file

from kernelstudy import problems
from kernelstudy.base.errors import InputError
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.variants.kinds.solution_file import read_solution

torch = pytest.importorskip("torch")

STUDY = "name: s\nvariants: {a: {baseline: torch}, b: {baseline: torch}}\ncompare: [a/b]\n"
SOFTMAX = problem("return x.softmax(-1)")


@pytest.fixture
def read(tmp_path):
    def read(op, keys="", **files):
        name = "p.py" if isinstance(op, str) else "p.json"
        lines = {"w.jsonl": files.pop("workloads")} if "workloads" in files else {}
        keys += "\nworkloads: w.jsonl" if lines else ""
        write(tmp_path, {name: op, "study.yaml": f"{STUDY}ops: [{name}]\n{keys}\n", **lines})
        snapshot = take_snapshot(tmp_path / "study.yaml")
        for file, data in snapshot.files.items():
            (tmp_path / "sources" / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sources" / file).write_bytes(data)
        return [case.problem for case in snapshot.study.cases]

    return read


def oracle_of(found, folder, key=1):
    operator = problems.load(found, folder / "sources")
    inputs = Inputs(found, folder / "sources", operator)
    return operator, Oracle(operator, found, inputs.reader(key))


def test_set_replaces_a_constant_and_those_derived_from_it(read):
    assert read(SOFTMAX)[0].inputs[0].shape == (9, 33)
    assert read(SOFTMAX, "set: {heads: 2, rows: 4}")[0].outputs[0].shape == (4, 22)


def test_floats_take_the_dtype_and_labels_stay_integers(read):
    inputs = "torch.randn(rows, width), torch.randint(0, width, (rows,))"
    loss = problem("return nn.functional.cross_entropy(x, t)", inputs=inputs, arguments="x, t")
    found = read(loss, "dtypes: [float32, float16, bfloat16]")
    assert [[x.dtype for x in one.inputs] for one in found] == [
        [dtype, "int64"] for dtype in ("float32", "float16", "bfloat16")
    ]


def test_inputs_are_the_problems_own_and_hard_ones_keep_their_structure(read, tmp_path):
    (found,) = read(problem("return x @ x.T", inputs="torch.rand(rows, width).triu()"))
    operator, oracle = oracle_of(found, tmp_path)
    (first,), (second,) = (
        oracle_of(found, tmp_path, key)[1].rows(range(1)).inputs for key in (1, 2)
    )
    assert first.min() == 0 and first.max() < 1 and not np.array_equal(first, second)
    edited = [rows.inputs[0] for hard in operator.hard for rows in hard_rows(oracle, hard)]
    assert len(edited) >= 6 and not np.tril(edited, -1).any()


def test_dropout_is_turned_off_for_every_side_and_named(read):
    (found,) = read(problem("return self.drop(x)", "self.drop = nn.Dropout(0.5)"))
    assert not found.foreign.training and "draws random numbers" in found.foreign.notes[0]


def test_batch_norm_stays_in_training_and_its_state_is_named(read):
    (found,) = read(problem("return self.norm(x)", "self.norm = nn.BatchNorm1d(width)"))
    assert found.foreign.training and "norm.running_mean" in found.foreign.notes[0]


@pytest.mark.parametrize(
    ("forward", "tells"),
    [
        ("return torch.cat([self.token, x]).softmax(1)[0]", False),
        ("return torch.cat([self.token, x]).softmax(0)[0]", True),
        ("return x.sum()", True),
        ("return x.argmax(1)", True),
        ("return x / x.norm()", True),
    ],
)
def test_a_model_that_ignores_its_inputs_cannot_tell(read, forward, tells):
    (found,) = read(problem(forward, "self.token = nn.Parameter(torch.randn(1, width))"))
    assert found.foreign.ignores_inputs != tells


@pytest.mark.parametrize(
    ("forward", "tells"),
    [
        ("return self.norm(x) + 1", False),
        ("return self.norm(x).add(self.token).relu()", False),
        ("return x.softmax(1).sum(1)", False),
        ("return self.norm(x) + 1 + x / 1000", True),
        ("return self.norm(x) + 1, x.mean()", True),
        ("return x + 1000", True),
        ("return x.masked_fill(self.token > -1, -1e9)", True),
        ("return x.logsumexp(1) + 10", True),
    ],
)
def test_rounding_noise_is_no_dependence_on_the_inputs_but_a_faint_one_is(read, forward, tells):
    init = "self.norm = nn.GroupNorm(width, width); self.token = torch.linspace(-2, 2, width)"
    (found,) = read(problem(forward, init))
    assert found.foreign.ignores_inputs != tells


def test_a_definition_that_ignores_its_inputs_cannot_tell(read):
    ramp = "import torch\ndef run(x, gain, alpha):\n    return torch.ones_like(x).cumsum(1)\n"
    (found,) = read(definition(reference=ramp), "shapes: [3]")
    assert found.foreign.ignores_inputs


@pytest.mark.parametrize(
    ("op", "keys", "message"),
    [
        (SOFTMAX, "set: {head: 2}", "head"),
        (SOFTMAX, "shapes: [3x4]", "`set`"),
        (SOFTMAX, "set: {rows: 10000000000}", "GiB"),
        (SOFTMAX.replace("get_init_inputs", "other"), "", "get_init_inputs"),
        (problem("return x + torch.rand_like(x)"), "", "even in eval mode"),
        (problem("return x.view(7, 7)"), "", "p.py:8"),
        (definition(), "", "`workloads`"),
        (definition(), "shapes: [{row: 3}]", "rows"),
        (definition(constraints=["rows > 5"]), "shapes: [{rows: 3}]", "rows > 5"),
        (definition(reference="def other(): pass"), "shapes: [3]", "no function run"),
        (definition(reference="def run(x, g, a): return x.T"), "shapes: [3]", "declares"),
        (definition(outputs={"y": {"shape": [], "dtype": "float4_e2m1"}}), "", "float4_e2m1"),
        (definition(outputs={"y": {"shape": ["n"], "dtype": "float32"}}), "", "axis n"),
        (definition(axes=[]), "", "not a definition"),
    ],
)
def test_a_problem_that_cannot_be_judged_is_refused_with_its_cause(read, op, keys, message):
    with pytest.raises(InputError) as refused:
        read(op, keys)
    assert message in str(refused.value)


def test_a_decorated_reference_can_be_compiled(read, tmp_path):
    text = "import torch\n@torch.no_grad()\ndef run(x, g, a):\n    return torch.mul(x, g) * a\n"
    (found,) = read(definition(reference=text), "shapes: [3]")
    form = oracle_of(found, tmp_path)[0].form("torch")(torch, found.dims, found.dtype)
    compiled = torch.compile(form, backend="eager", fullgraph=True)
    assert compiled(torch.ones(3, 40), torch.ones(40), 0.5).sum() == 60


def test_workloads_give_axes_and_scalars_bare_or_in_traces(read):
    other = {"type": "scalar", "value": 3.0}
    lines = [
        workload(3),
        {"definition": "scaled_rows", "workload": workload(7, alpha=other), "solution": None},
        {"definition": "another", "workload": workload(9)},
        workload(3),
    ]
    found = read(definition(), workloads=lines)
    assert [(x.inputs[0].shape, x.scalars[0].value) for x in found] == [
        ((3, 40), 0.5),
        ((7, 40), 3.0),
        ((3, 40), 0.5),
    ]


def test_a_workload_takes_an_input_from_the_data_sets_top(read, tmp_path):
    gain = np.arange(40, dtype=np.float32)
    (tmp_path / "blob").mkdir()
    save_file({"g": gain}, tmp_path / "blob/g.safetensors")
    stored = {"type": "safetensors", "path": "./blob/g.safetensors", "tensor_key": "g"}
    (found,) = read(definition(), workloads=[workload(3, gain=stored)])
    assert np.array_equal(oracle_of(found, tmp_path)[1].rows(range(1)).inputs[1].ravel(), gain)
    (tmp_path / "blob/g.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=r"w\.jsonl:1: .*git lfs pull"):
        read(definition(), workloads=[workload(3, gain=stored)])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_workloads_are_read_as_windows_saves_them(read, tmp_path, encoding):
    lines = "".join(f"{json.dumps(workload(rows))}\r\n\r\n" for rows in (3, 5))
    (tmp_path / "saved.jsonl").write_bytes(lines.encode(encoding))
    assert [x.dims for x in read(definition(), "workloads: saved.jsonl")] == [(3,), (5,)]


@pytest.mark.parametrize("indent", [None, 2])
def test_workloads_may_be_one_json_array(read, tmp_path, indent):
    entries = [workload(3), {"workload": workload(5)}]
    (tmp_path / "saved.json").write_text(json.dumps(entries, indent=indent))
    assert [x.dims for x in read(definition(), "workloads: saved.json")] == [(3,), (5,)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "w.jsonl:2: this is not valid JSON"),
        (json.dumps(workload(0)), "w.jsonl:2: this workload needs a size"),
        (json.dumps(workload(3, z={"type": "random"})), "w.jsonl:2: the definition has no input z"),
    ],
)
def test_a_bad_workload_is_named_by_its_line(read, line, message):
    with pytest.raises(InputError, match=message):
        read(definition(), workloads=f"{json.dumps(workload(3))}\n{line}")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (solution("s", "", language="cuda"), "binding 'tvm-ffi'"),
        (solution("s", "", languages=["cutlass"]), "language 'cutlass'"),
        (solution("s", "", file="../main.py"), "outside"),
        (solution("s", "", entry_point="other.py::run"), "entry_point"),
    ],
)
def test_a_solution_that_we_cannot_build_is_refused_by_name(tmp_path, given, message):
    write(tmp_path, {"s.json": given})
    with pytest.raises(InputError, match=message):
        read_solution(tmp_path / "s.json")


def test_indices_that_are_packed_with_other_values_need_a_file(read):
    ids = {"shape": ["rows"], "dtype": "int32", "description": "The high 16 bits are the expert."}
    with pytest.raises(InputError, match="expert_ids packs"):
        read(definition(inputs=definition()["inputs"] | {"expert_ids": ids}), "set: {rows: 3}")
