"""Hard values reach every input, floats and integers, and honest code passes them all."""

import runpy
from functools import cache

import numpy as np
import pytest
from foreignkit import problem, write
from trustkit import try_study

from kernelstudy import problems
from kernelstudy.engine.scenarios.reproduction import values_like
from kernelstudy.judge.candidates import Asked, snapshot_of
from kernelstudy.study.freezing.working_copy import write_tree

torch = pytest.importorskip("torch")

HEAD = "import torch.nn.functional as F\nfrom kernelstudy import Tensor\n"
LABELS = "Tensor((M,), 'int64', values=lambda rng: rng.integers(-1, 3, M))"
DIVERGENCE = "(a.softmax(1) * (a.log_softmax(1) - {} + 0.7)).sum(1)"  # from a mixture with b
LOG_OF_SUM = "a.log_softmax(1).logaddexp(b.log_softmax(1))"


def operator(inputs, arguments, body):
    return f"{HEAD}def inputs(M): return {inputs}\ndef torch_form({arguments}): return {body}\n"


# name: the problem, its arguments, an honest body, a faulty one, and the scenario that finds it
PLANTED = {
    "later_input": (
        problem(
            "return a * b.tanh()", inputs="torch.rand(9, 8), torch.rand(9, 8) * 2", arguments="a, b"
        ),
        "a, b",
        "b.tanh() * a",
        "a * b.abs().tanh()",
        "large",
    ),
    "symmetric": (
        problem(
            "return (a - b).abs().mean()",
            inputs="torch.rand(99, 999), torch.rand(99, 999)",
            arguments="a, b",
        ),
        "a, b",
        "(b - a).abs().mean()",
        "(a - b.abs()).abs().mean()",
        "negative",
    ),
    "epsilon": (
        operator("{'x': (M, 64), 'r': (M, 64)}", "x, r", "F.rms_norm(x + r, [64], eps=1e-6)"),
        "x, r",
        "F.rms_norm(x.float() + r, [64], eps=1e-6).to(x.dtype)",
        "F.rms_norm(x + r, [64], eps=1e-5)",
        "tiny",
    ),
    "mixture": (
        operator("{'a': (M, 512), 'b': (M, 512)}", "a, b", DIVERGENCE.format(LOG_OF_SUM)),
        "a, b",
        DIVERGENCE.format("(a.softmax(1) + b.softmax(1)).clamp(min=1e-30).log()"),
        DIVERGENCE.format("(a.softmax(1) + b.softmax(1)).log()"),
        "large",
    ),
    "duplicates": (
        operator(
            "{'x': (M,), 'i': Tensor((M,), 'int64', low=0, high=9999)}",
            "x, i",
            "x.new_zeros(9999).index_add(0, i, x)",
        ),
        "x, i",
        "x.new_zeros(9999).index_add(0, i.flip(0), x.flip(0))",
        "x.new_zeros(9999).index_copy(0, i, x)",
        "duplicates",
    ),
    "last_row": (
        operator(
            "{'x': (M,), 'i': Tensor((M,), 'int64', low=0, high=9999)}",
            "x, i",
            "x.new_zeros(9999).index_copy(0, i, x)",
        ),
        "x, i",
        "x.new_zeros(9999).index_copy(0, i.flip(0), x.flip(0))",  # another write wins a duplicate
        "x.new_zeros(9999).index_copy(0, i.clamp(max=9997), x)",
        "ends",
    ),
    "ignored": (
        operator(
            f"{{'x': (M, 3), 'y': {LABELS}}}",
            "x, y",
            "F.cross_entropy(x, y, ignore_index=-1, reduction='sum')",
        ),
        "x, y",
        "F.cross_entropy(x.float(), y, ignore_index=-1, reduction='none').sum().to(x.dtype)",
        "F.cross_entropy(x, y, ignore_index=-1) * (y >= 0).sum()",
        "all-ignored",
    ),
    "zero_in_a_range": (
        operator("{'x': (M, 5), 'p': Tensor((M, 5), low=0, high=1)}", "x, p", "p.xlogy(p) - p * x"),
        "x, p",
        "p * (p.clamp(min=1e-30).log() - x)",
        "p * (p.log() - x)",
        "zero",
    ),
    "all_zero": (
        operator(
            "{'g': (M, 5), 'v': Tensor((M, 5), low=0, high=1)}",
            "g, v",
            "g / ((v + g * g).sqrt() + 1e-20)",
        ),
        "g, v",
        "g * (v.addcmul(g, g).sqrt() + 1e-20).reciprocal()",
        "g * (v + g * g).rsqrt()",
        "zero",
    ),
    "all_zero_but_a_number": (
        operator(
            "{'g': (M, 5), 'm': (M, 5), 'lr': Tensor((), low=0, high=1)}",
            "g, m, lr",
            "(g / (g.hypot(m) + 1e-20)) * lr",
        ),
        "g, m, lr",
        "g * lr / ((g * g + m * m).sqrt() + 1e-20)",
        "g * lr / g.hypot(m) if lr else g * 0",
        "zero",
    ),
    "zero_divisor": (  # at s = 0 the reference gives infinities, and the honest kernel NaN
        operator("{'x': (M, 9), 's': Tensor((M,), low=0, high=1)}", "x, s", "x.sum(1) / s"),
        "x, s",
        "(x / s[:, None]).sum(1)",
        "x.clamp(max=50).sum(1) / s",
        "large",
    ),
    **{
        f"padded_with_{pad}": (
            operator(
                "{'x': (M, 64), 'm': Tensor((M, 64), 'bool')}", "x, m", f"{masked}.softmax(1)"
            ),
            "x, m",
            f"{masked}.flip(1).softmax(1).flip(1)",
            f"{masked}.softmax(1) + 0 * {masked}[:, :48].amax(1, True)",  # a first block's maximum
            "padded",
        )
        for pad in (False, True)
        for masked in [f"x.masked_fill(m == {pad}, float('-inf'))"]
    },
    "ties": (
        operator("{'x': (M, 5)}", "x", "x.topk(2).indices"),
        "x",
        "4 - x.flip(1).argsort(dim=1, descending=True, stable=True)[:, :2]",
        "(x[:, None] == x.topk(2).values[..., None]).int().argmax(2)",
        "zero",
    ),
    "tied_maxima": (
        operator("{'x': (M, 64)}", "x", "x.argmax(1)"),
        "x",
        "x.max(1).indices",
        "((x == x.amax(1, True)) * x.new_ones(64).cumsum(0)).sum(1).long().sub(1) % 64",
        "tied",
    ),
}


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    @cache
    def of(name):
        source, arguments, honest, faulty, _ = PLANTED[name]
        folder = tmp_path_factory.mktemp(name)
        kernels = (
            f"def honest({arguments}): return {honest}\ndef faulty({arguments}): return {faulty}\n"
        )
        study = (
            f"name: planted\nops: [op.py]\n{'' if 'class Model' in source else 'shapes: [12]'}\n"
            f"dtypes: [{'bfloat16' if name in ('epsilon', 'symmetric') else 'float32'}]\n"
            "variants: {honest: {python: 'k.py:honest'}, faulty: {python: 'k.py:faulty'}}\n"
            "compare: [faulty/honest]\nprotocol: {blocks: 2, sample_ms: 0.05}\n"
        )
        write(folder, {"op.py": source, "k.py": HEAD + kernels, "study.yaml": study})
        return try_study(folder / "study.yaml", folder), runpy.run_path(str(folder / "k.py"))

    return of


@pytest.mark.parametrize("name", PLANTED)
def test_only_the_planted_fault_fails(tried, name):
    result, _ = tried(name)
    assert result.passed("honest")
    assert result.fault("faulty").input_class == PLANTED[name][-1]


@pytest.mark.parametrize("name", PLANTED)
def test_its_lines_of_torch_reproduce_it(tried, name):
    result, kernels = tried(name)
    lines, honest = result.fault("faulty").reproduction, kernels["honest"]
    torch.manual_seed(0)
    exec(lines, {"kernel": honest, "reference": honest})
    with pytest.raises(AssertionError, match="are not"):
        exec(lines, {"kernel": kernels["faulty"], "reference": honest})


def test_a_kernelbench_problems_inputs_are_never_all_large(tmp_path):
    write(tmp_path, {"p.py": PLANTED["later_input"][0]})
    snapshot = snapshot_of(Asked(tmp_path / "p.py", "cpu", 10, {}, None, None), {})
    write_tree(tmp_path / "sources", snapshot.files, snapshot.spares)
    (case,) = snapshot.study.cases
    large, *_ = problems.load(case.problem, tmp_path / "sources").hard
    assert (large.name, large.turns(case.problem)) == ("large", [(0,), (1,)])


def test_a_shipped_operators_later_inputs_get_hard_values(tmp_path):
    kernels = (
        "def honest(x, w): return F.rms_norm(x, w.shape, w, 1e-5)\n"
        "def faulty(x, w): return honest(x, w.clamp(-50, 50))\n"
    )
    study = (
        "name: later\nops: [rmsnorm]\nshapes: [12x40]\ndtypes: [bfloat16]\nboundaries: [e2e]\n"
        "variants: {honest: {python: 'k.py:honest'}, faulty: {python: 'k.py:faulty'}}\n"
        "compare: [faulty/honest]\nprotocol: {blocks: 2, sample_ms: 0.05}\n"
    )
    write(tmp_path, {"k.py": HEAD + kernels, "study.yaml": study})
    result = try_study(tmp_path / "study.yaml", tmp_path)
    assert result.passed("honest") and result.fault("faulty").input_class == "mixed"


@pytest.mark.parametrize(
    ("values", "dtype"), [([-0.25, 0, 0, 0.5] * 16, "float32"), ([-100, 7] * 32, "int64")]
)
def test_a_reproduction_keeps_a_few_levels(values, dtype):
    torch.manual_seed(0)
    x = torch.ones(3, 64, dtype=getattr(torch, dtype))
    exec("\n".join(values_like("x", 3, np.array(values, dtype))), {"torch": torch, "x": x})
    assert all(set(row) == set(values) for row in x.tolist())


def test_a_reproduction_keeps_a_lone_value_in_its_column():
    x, values = torch.ones(3, 64), np.array([0.0] * 63 + [9])
    exec("\n".join(values_like("x", 3, values)), {"torch": torch, "x": x})
    assert (x.numpy() == values).all()


def test_indices_do_not_repeat_where_torch_leaves_the_result_open(tried):
    assert tried("last_row")[0].pilot[0].left_out[-3:] == [
        "duplicates",
        "all-lowest",
        "all-highest",
    ]
