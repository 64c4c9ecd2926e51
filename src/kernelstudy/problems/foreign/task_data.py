"""Take apart the one argument of a GPU MODE kernel: inputs, output buffers and plain values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.model.dtypes import TENSOR_DTYPES, dtype_of


@dataclass(frozen=True)
class Data:
    tensors: list[Any]  # the inputs
    packing: str  # an expression that rebuilds the argument from the tensors `x`


def data_of(generate: Callable[[], Any]) -> Data:
    """Call `generate`, and split what it returns into input tensors and the code to pack them.

    A tensor that was made empty and never written is an output buffer, which each call allocates.
    """
    import torch

    empty, tensors = list[Any](), list[Any]()

    def note_empty(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        if function in (torch.empty, torch.empty_like, torch.Tensor.new_empty):
            empty.append(made)
        return made

    def tensor(value: Any) -> str:
        shape, dtype = tuple(value.shape), dtype_of(value)
        if dtype not in TENSOR_DTYPES:
            raise ValueError(f"it makes a tensor of {dtype}, which is not supported")
        if not value.is_contiguous():  # a kernel may rely on its strides, which would be lost
            raise ValueError("it makes a tensor that is not contiguous, which is not supported")
        if any(value is x for x in empty) and torch_private.is_unwritten(value):
            return f"x[0].new_empty({shape}, dtype=torch.{dtype})"
        tensors.append(value.detach())
        return f"x[{len(tensors) - 1}]"

    def written(value: Any) -> str:
        if torch.is_tensor(value):
            return tensor(value)
        if type(value) in (tuple, list):
            items = "".join(f"{written(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict:
            return "{" + ", ".join(f"{written(k)}: {written(v)}" for k, v in value.items()) + "}"
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        raise ValueError(
            f"it makes a {type(value).__name__}, which is no tensor and no plain value"
        )

    with intercepting(note_empty):
        made = generate()
    packing = written(made)
    if not tensors:
        raise ValueError("it makes no tensor")
    return Data(tensors, packing)
