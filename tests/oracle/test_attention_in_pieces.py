"""Long attention on a GPU, for which torch's "cpu:0" stands in if there is none."""

import pytest

torch = pytest.importorskip("torch")

from kernelstudy.oracle.measured import attention, of_torch  # noqa: E402
from kernelstudy.oracle.measured.call import Call  # noqa: E402
from kernelstudy.oracle.measured.doubles import Doubles  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"
attend = torch.nn.functional.scaled_dot_product_attention
LENGTH = 48


def hides_a_third(*leading):
    return torch.rand(*leading, LENGTH, LENGTH, device=DEVICE) < 0.67


# The leading axes of q and of k, and the function.
FORMS = {
    "plain": ((3, 4), (3, 4), lambda q, k, v, _: attend(q, k, v)),
    "by position": ((3, 4), (3, 4), lambda q, k, v, _: attend(q, k, v, None, 0, True)),
    "by name": ((5,), (5,), lambda q, k, v, _: attend(value=v, key=k, query=q, scale=0.1)),
    "grouped": ((2, 6), (2, 3), lambda q, k, v, _: attend(q, k, v, enable_gqa=True)),
    "shared keys": ((2, 4), (1, 4), lambda q, k, v, _: attend(q, k, v)),
    "one mask": ((3, 4), (3, 4), lambda q, k, v, m: attend(q, k, v, attn_mask=m[0, 0])),
    "masks by row": ((3, 4), (3, 4), lambda q, k, v, m: attend(q, k, v, m[:, :1])),
    "masks by head": ((3, 4), (3, 4), lambda q, k, v, m: attend(q, k, v, m[0])),
}


def both_passes(function):
    def run(q, k, v, mask, dy):
        leaves = [x.requires_grad_() for x in (q, k, v)]
        y = function(*leaves, mask)
        return y, *torch.autograd.grad(y, leaves, dy)

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", FORMS)
def test_pieces_give_the_same_values_and_like_bounds_from_few_scores(form, dtype, monkeypatch):
    of_q, of_k, function = FORMS[form]
    torch.manual_seed(0)
    q, k, v, dy = (
        torch.randn(*leading, LENGTH, 2, dtype=dtype, device=DEVICE)
        for leading in (of_q, of_k, of_k, of_q)
    )
    call = Call([q, k, v, hides_a_third(3, 4), dy])
    whole = of_torch.measure(both_passes(function), call, device=DEVICE)

    sizes, narrowed = [], Doubles.narrowed

    def noted(self, wide, dtype):
        sizes.append(wide.numel() if torch.is_tensor(wide) and wide.is_floating_point() else 0)
        return narrowed(self, wide, dtype)

    monkeypatch.setattr(Doubles, "narrowed", noted)
    monkeypatch.setattr(attention, "_MOST_SCORES", 2 * LENGTH**2)
    pieces = of_torch.measure(both_passes(function), call, device=DEVICE)
    assert max(sizes) == 2 * LENGTH**2
    for one, other in zip(whole, pieces, strict=True):
        torch.testing.assert_close(one.exact, other.exact, rtol=1e-11, atol=1e-11)
        assert 0.7 < other.bound.mean() / one.bound.mean() < 1.4
