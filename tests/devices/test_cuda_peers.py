"""The copy and the named peers, on a GPU, in this process: each as a replayed graph."""

import importlib.util

import pytest
from copykit import noticed, wrong_copies

from kernelstudy.devices import cuda
from kernelstudy.devices.definition import Placement
from kernelstudy.method.copying import judge_whole_copy
from kernelstudy.model.study import Variant
from kernelstudy.operators import OPERATORS
from kernelstudy.operators.inputs import Inputs
from kernelstudy.operators.oracle import Oracle
from kernelstudy.variants.definition import Task, Workspace
from kernelstudy.variants.registry import BASELINES
from kernelstudy.variants.sampling import Skip

MISSING = cuda.missing()
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(bool(MISSING), reason=MISSING)]


def finding_of(baseline, op, shape, folder, dtype="bfloat16"):
    """Of the results that a timed sample leaves. Inputs and guards must be as they were."""
    kind, problem = BASELINES[baseline], OPERATORS[op].problem(shape, dtype)
    if absent := [name for name in kind.needs if not importlib.util.find_spec(name)]:
        pytest.skip(f"{absent[0]} is not installed")
    variant = Variant(baseline, "baseline", {op: baseline})
    task = Task(variant, problem, "native", 1, "cuda", False, Workspace(folder, folder, folder))
    made = kind.build(task)
    inputs, buffers = Inputs(problem, folder, OPERATORS[op]), cuda.buffers(problem, Placement())
    for index in range(len(problem.inputs)):
        buffers.fill(index, inputs.period(1, index))
    sampler = kind.load(task, made)(buffers)
    assert sampler.sample(2) > 0
    results = [sampler.result(at, result.whole) for at, result in enumerate(problem.results)]
    buffers.restore([*problem.mutated, *kind.overwrites(problem)])
    assert not buffers.repair()
    if baseline == "copy":
        return judge_whole_copy(problem, inputs.reader(1), results)
    return Oracle(OPERATORS[op], problem, inputs.reader(1)).verify([results])[0]


def test_the_copy_writes_what_the_rule_says_and_reads_the_rest():
    assert wrong_copies("cuda") == []
    assert noticed([None, 0, 2199], "cuda") == [False, True, True]


@pytest.mark.parametrize(
    ("baseline", "op", "shape"),
    [
        ("copy", "add_rmsnorm", (65, 1025)),
        ("cudnn", "attention", (1, 4, 2, 1, 257, 64, 64)),
        ("cudnn", "attention", (1, 4, 2, 64, 192, 64, 64)),
        ("flash", "attention", (1, 4, 2, 65, 257, 64, 64)),
        ("flash", "attention", (1, 4, 2, 65, 65, 64, 64)),
        ("liger", "cross_entropy", (8, 1025)),
        ("liger", "cross_entropy_grad", (8, 1025)),
        ("quack", "layernorm", (8, 1024)),
        ("quack", "add_rmsnorm", (8, 1024)),
        ("quack", "softmax", (8, 1024)),
        ("quack", "cross_entropy_grad", (8, 1024)),
    ],
)
def test_a_baseline_is_right(baseline, op, shape, tmp_path):
    finding = finding_of(baseline, op, shape, tmp_path)
    assert finding.ok, finding.first


def test_in_float32_only_the_efficient_backend_serves(tmp_path):
    case = "attention", (1, 4, 2, 65, 257, 64, 64), tmp_path, "float32"
    assert finding_of("efficient", *case).ok
    with pytest.raises(Skip, match=r"FlashAttention cannot .*No available kernel"):
        finding_of("flash", *case)
