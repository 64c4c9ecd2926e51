"""Put edge-case values into the inputs that a problem's own function draws."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.model.arrays import beside
from kernelstudy.model.dtypes import Array, is_float
from kernelstudy.model.problem import Problem


@contextmanager
def hard_draws(problem: Problem, edited: Mapping[int, Array]) -> Iterator[None]:
    """While the `with` block draws the problem's inputs, overwrite random tensors with `edited`.

    `edited` maps an input's position to its new values. The n-th float input of a shape is assumed
    to come from the n-th random tensor of that shape. The block's later steps still apply to the
    new values, so a triangular matrix stays triangular.
    """
    import torch

    floats = [(at, x.shape) for at, x in enumerate(problem.inputs) if is_float(x.dtype)]
    waiting = dict(edited)

    def substitute(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        if function in (torch.rand, torch.randn, torch.Tensor.uniform_, torch.Tensor.normal_):
            alike = [entry for entry in floats if entry[1] == made.shape]
            if alike:
                floats.remove(alike[0])
                if alike[0][0] in waiting:
                    made.copy_(beside(made, waiting.pop(alike[0][0])))
        return made

    with intercepting(substitute):
        yield
    if len(waiting) == len(edited):
        raise InputError("none of these inputs is drawn by rand, randn, uniform_ or normal_")
