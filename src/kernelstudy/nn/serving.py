"""Which tensors the kernels take, and what autocast would do to them."""

import importlib.util
import os

import torch
from torch import Tensor

from kernelstudy.base.frameworks import torch_private

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
OLDEST_GPU = (8, 0)  # the lowest compute capability that Triton supports
PLAIN = (Tensor, torch.nn.Parameter)
_HAS_TRITON = importlib.util.find_spec("triton") is not None and torch.version.hip is None
_INTERPRETED = _HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1"
_is_transformed = torch_private.transform_detector()
_is_any_autocast = torch_private.autocast_detector()
_supported: dict[int, bool] = {}
# Whether autocast runs each operator in float32. This differs between torch's releases.
_WIDENED = {
    (name, device): torch_private.has_autocast_rule(name, device)
    for name in ("rms_norm", "layer_norm", "softmax.int")
    for device in ("cpu", "cuda")
}


@torch_private.constant_when_compiled
def _is_supported(gpu: int) -> bool:
    if gpu not in _supported:
        _supported[gpu] = _HAS_TRITON and torch.cuda.get_device_capability(gpu) >= OLDEST_GPU
    return _supported[gpu]


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN and tensor.layout == torch.strided and not tensor.is_nested


def is_served(x: Tensor) -> bool:
    """Whether the kernels take `x` as a function's first input."""
    return bool(
        is_plain(x)
        and (_is_supported(x.get_device()) if x.is_cuda else _INTERPRETED and x.is_cpu)
        and x.dtype in DTYPES
        and x.numel() > 0
        and not _is_transformed()  # the operators have no rules for vmap or forward derivatives
    )


def is_beside(tensor: Tensor, x: Tensor) -> bool:
    """Whether `tensor` is an ordinary strided tensor on the device of `x`, as the kernels need."""
    return bool(is_plain(tensor) and tensor.device == x.device)


def is_autocast(x: Tensor) -> bool:
    return bool(torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"))


def keeps_type(name: str, x: Tensor) -> bool:
    """Whether torch's operator `name` keeps the dtype of `x`. Autocast runs some in float32."""
    if not _is_any_autocast() or x.dtype == torch.float32:
        return True
    return not (is_autocast(x) and _WIDENED[name, "cuda" if x.is_cuda else "cpu"])


def result_type(name: str, x: Tensor) -> torch.dtype:
    return x.dtype if keeps_type(name, x) else torch.float32
