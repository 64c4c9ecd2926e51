"""x / sqrt(mean(x²) + eps), along each row values[offsets[r] : offsets[r + 1]]."""

from functools import partial

from arguments import output
from gradients import is_tracked, track
from ragged_formulas import RMSNORM, RMSNORM_BACKWARD
from ragged_launches import prepare_backward, prepare_forward
from torch import Tensor

prepare_ragged_rmsnorm = partial(prepare_forward, RMSNORM)
prepare_ragged_rmsnorm_backward = partial(prepare_backward, RMSNORM_BACKWARD)


def ragged_rmsnorm(
    values: Tensor, offsets: Tensor, *, out: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    if is_tracked(values):
        forward = partial(ragged_rmsnorm, out=out, eps=eps)
        return track(forward, partial(ragged_rmsnorm_backward, eps=eps), (values, offsets), (0, 1))
    tensors = values, offsets, output(out, values.shape, values)
    prepare_ragged_rmsnorm(*tensors, eps)(*tensors)
    return tensors[-1]


def ragged_rmsnorm_backward(
    dy: Tensor, values: Tensor, offsets: Tensor, *, eps: float = 1e-5
) -> Tensor:
    """With r the row's scale, dx = r · (dy − x · r² · mean(dy · x))."""
    tensors = dy, values, offsets, output(None, values.shape, values)
    prepare_ragged_rmsnorm_backward(*tensors, eps)(*tensors)
    return tensors[-1]
