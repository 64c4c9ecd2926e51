"""Which types a callable computes in. Fake tensors stand in for those of a GPU."""

from contextlib import nullcontext
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402

from kernelstudy.live.checks.precisions import computed_in  # noqa: E402


def as_traced(x, w):
    return torch._convolution(x, w, None, [1], [0], [1], False, [0], 1, False, False, True, True)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    ("function", "device", "dtype", "precision", "types"),
    [
        (torch.conv1d, "cuda", torch.float32, "tf32", {"float32", "tf32"}),
        (torch.conv1d, "cuda", torch.float32, "ieee", {"float32"}),
        (torch.conv1d, "cuda", torch.bfloat16, "tf32", {"bfloat16"}),
        (torch.conv1d, "cpu", torch.float32, "tf32", {"float32"}),
        (torch.matmul, "cuda", torch.float32, "tf32", {"float32", "tf32"}),
        (as_traced, "cuda", torch.float32, "tf32", {"float32", "tf32"}),
        (torch.matmul, "cuda", torch.float32, "ieee", {"float32"}),
        (torch.add, "cuda", torch.float32, "tf32", {"float32"}),
    ],
)
def test_tf32_counts_only_where_torch_may_use_it(
    request, mode, function, device, dtype, precision, types
):
    for backend in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = precision
    with FakeTensorMode(), mode():
        x = torch.empty(4, 4, 4, device=device, dtype=dtype)
        assert computed_in(lambda: function(x, x)) == types
