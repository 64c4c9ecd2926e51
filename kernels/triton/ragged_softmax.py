"""exp(x − max) / its sum, along each row values[offsets[r] : offsets[r + 1]]."""

from functools import partial

from arguments import output
from gradients import OUTPUT, is_tracked, track
from ragged_formulas import SOFTMAX, SOFTMAX_BACKWARD
from ragged_launches import prepare_backward, prepare_forward
from torch import Tensor

prepare_ragged_softmax = partial(prepare_forward, SOFTMAX)
prepare_ragged_softmax_backward = partial(prepare_backward, SOFTMAX_BACKWARD)


def ragged_softmax(values: Tensor, offsets: Tensor, *, out: Tensor | None = None) -> Tensor:
    if is_tracked(values):
        forward = partial(ragged_softmax, out=out)
        return track(forward, ragged_softmax_backward, (values, offsets), saved=(OUTPUT, 1))
    tensors = values, offsets, output(out, values.shape, values)
    prepare_ragged_softmax(*tensors)(*tensors)
    return tensors[-1]


def ragged_softmax_backward(dy: Tensor, y: Tensor, offsets: Tensor) -> Tensor:
    """The gradient, from the output y: dx = y · (dy − Σ y · dy)."""
    tensors = dy, y, offsets, output(None, y.shape, y)
    prepare_ragged_softmax_backward(*tensors)(*tensors)
    return tensors[-1]
