import pytest
from foreignkit import definition, solution, workload, write

from kernelstudy import Judge
from kernelstudy.problems.foreign.definitions import _input
from kernelstudy.problems.foreign.schema import Declared


@pytest.mark.parametrize(
    ("dtype", "ends"),
    [("int8", (-128, 128)), ("int64", (-1024, 1024)), ("uint8", (0, 256)), ("uint64", (0, 1024))],
)
def test_integers_are_drawn_from_a_range_that_their_dtype_holds(dtype, ends):
    tensor = _input("x", Declared(shape=["4"], dtype=dtype), {})
    assert (tensor.low, tensor.high) == ends


def test_a_solution_is_judged_on_unsigned_inputs(tmp_path):
    pytest.importorskip("torch")
    code = "def run(x, gain, alpha): return x.float() * gain.float() * alpha"
    document = definition(reference=code)
    document["inputs"]["x"]["dtype"], document["inputs"]["gain"]["dtype"] = "uint8", "uint32"
    signed = code.replace("x.float()", "x.char().float()")
    files = {"right.json": solution("r", code), "signed.json": solution("s", signed)}
    write(tmp_path, files | {"d.json": document, "w.jsonl": [workload(5)]})
    with Judge(tmp_path / "d.json", workloads=tmp_path / "w.jsonl", device="cpu") as judge:
        assert [judge(tmp_path / name, check=True).verdict for name in files] == ["right", "wrong"]
