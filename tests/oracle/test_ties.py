"""At a tie, any index of an equal value is right, if no other index of its line repeats it."""

import numpy as np
import pytest

from kernelstudy.model.dtypes import as_tensor, on_the_host
from kernelstudy.oracle.blind_spots import blind_spots
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems.files.reading import read_operator

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
pytestmark = pytest.mark.parametrize(
    "device", ["", "cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]
)
LEVELS = "Tensor((M, N), 'int32', low=0, high=9)"
ROUNDED = "Tensor((M, N), values=lambda rng: rng.integers(-4, 5, (M, N)) / 4)"
TOP_THREE = {
    "topk": "def torch_form(x): return x.topk(3).indices",
    "sliced sort": "def torch_form(x): return x.argsort(1)[:, -3:].flip(1).int()",
    "computed": "def torch_form(x): return (x * 0.3).sigmoid().topk(3).indices",
    "numpy": "def reference(x): return np.argsort(-x, 1)[:, :3]",
}


class Case:
    def __init__(self, folder, tensor, function, device, dtype="float32"):
        head = "import numpy as np\nfrom kernelstudy import Tensor\n"
        (folder / "op.py").write_text(
            f"{head}def inputs(M, N): return {{'x': {tensor}}}\n{function}"
        )
        operator = read_operator(folder / "op.py")
        self.problem = operator.problem((24, 40), dtype)
        read = Inputs(self.problem, operator=operator, device=device).reader(1)
        self.oracle = Oracle(operator, self.problem, read)
        self.x = as_tensor(np.array(on_the_host(read(0, range(24 * 40))))).view(24, 40)

    def passes(self, indices):
        result = indices.numpy().astype(self.problem.results[0].dtype).ravel()
        return self.oracle.verify([[result]])[0].ok


def first_three(x):
    return x.argsort(dim=1, descending=True, stable=True)[:, :3]


def last_three(x):
    return x.shape[1] - 1 - first_three(x.flip(1))


@pytest.mark.parametrize("tensor", [LEVELS, ROUNDED], ids=["integers", "floats"])
@pytest.mark.parametrize("form", TOP_THREE)
def test_any_winner_of_a_tie_passes_and_nothing_else(tmp_path, tensor, form, device):
    case = Case(tmp_path, tensor, TOP_THREE[form], device)
    first, last = first_three(case.x), last_three(case.x)
    assert (first != last).any() and case.passes(first) and case.passes(last)
    assert not blind_spots(case.oracle).cannot_tell
    row = int((case.x.gather(1, first).diff() == 0).all(1).int().argmax())
    for index in (first[row, 0], case.x[row].argmin(), 40, -1):  # repeated, lower, and outside
        wrong = first.clone()
        wrong[row, 1] = index
        assert not case.passes(wrong)


@pytest.mark.parametrize("function", ["x.argmax(0)", "x.max(0).indices", "(-x).argmin(dim=-2)"])
def test_an_argmax_may_be_any_of_the_largest(tmp_path, function, device):
    case = Case(tmp_path, LEVELS, f"def torch_form(x): return {function}", device)
    assert case.passes(23 - case.x.flip(0).argmax(0)) and not case.passes(case.x.argmin(0))


def test_a_stable_sort_says_who_wins_a_tie(tmp_path, device):
    function = "def torch_form(x): return x.argsort(dim=1, descending=True, stable=True)[:, :3]"
    case = Case(tmp_path, LEVELS, function, device)
    assert case.passes(first_three(case.x)) and not case.passes(last_three(case.x))


def test_scores_that_tie_only_once_rounded_may_come_in_any_order(tmp_path, device):
    function = "def torch_form(x): return (x + 8).topk(3).indices"
    case = Case(tmp_path, "(M, N)", function, device, "bfloat16")
    rounded = last_three(case.x + 8)
    assert (rounded != first_three(case.x)).any()
    assert case.passes(rounded) and case.passes(first_three(case.x))
    assert not case.passes(rounded[:, [0, 0, 2]])
