"""One result that is hard to check must not keep the others from hard inputs."""

from dataclasses import replace

import pytest

from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator

torch = pytest.importorskip("torch")
SOFTMAX = """
from kernelstudy import Tensor
def inputs(M, N): return {"x": Tensor((M, N), grad=True)}
def torch_form(x): return x.softmax(1)
"""


@pytest.mark.parametrize(
    ("dtype", "unchecked"), [("float32", ()), ("float16", (1,)), ("bfloat16", (1,))]
)
def test_a_gradient_that_vanishes_still_lets_a_softmax_meet_a_spike(tmp_path, dtype, unchecked):
    (tmp_path / "op.py").write_text(SOFTMAX)
    operator = replace(read_operator(tmp_path / "op.py"), pass_="both")
    problem = operator.problem((32, 3001), dtype)
    oracle = Oracle(operator, problem, Inputs(problem, operator=operator, device="cpu").reader(1))
    (rows,) = hard_rows(oracle, next(x for x in operator.hard if x.name == "spiked"))
    x, dy = (values.float() for values in rows.inputs)

    def passes(columns):
        e = (x - x[:, :columns].amax(1, keepdim=True)).exp()
        p = e / e.sum(1, keepdim=True)
        results = [p.flatten(), (p * (dy - (p * dy).sum(1, keepdim=True))).flatten()]
        return oracle.judge(rows, oracle.expect(rows), results).ok

    assert passes(3001) and not passes(2048)
    assert rows.unchecked == unchecked


def test_a_gradient_that_overflows_on_zeros_goes_unchecked_there(tmp_path):
    norm = "torch.layer_norm(x, x.shape[1:], eps=1e-12)"
    (tmp_path / "op.py").write_text("import torch" + SOFTMAX.replace("x.softmax(1)", norm))
    operator = replace(read_operator(tmp_path / "op.py"), pass_="both")
    problem = operator.problem((16, 257), "float16")
    oracle = Oracle(operator, problem, Inputs(problem, operator=operator, device="cpu").reader(1))
    rows = next(hard_rows(oracle, next(x for x in operator.hard if x.name == "zero")))
    zeros, nans = (torch.full((16 * 257,), x, dtype=torch.float16) for x in (0, torch.nan))
    assert oracle.judge(rows, oracle.expect(rows), [zeros, nans]).ok
    assert not oracle.judge(rows, oracle.expect(rows), [nans, zeros]).ok
