"""Recognize tensors of torch, NumPy and MLX, without importing a library that is not loaded."""

import sys
from typing import Any

from kernelstudy.model.dtypes import dtype_of, numpy_dtype

_TYPES = {"numpy": ("numpy", "ndarray"), "torch": ("torch", "Tensor"), "mlx": ("mlx.core", "array")}


def library_of(value: object) -> str:
    """The library of a tensor: "numpy", "torch" or "mlx". It is "" for any other value."""
    for library, (module, name) in _TYPES.items():
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], name)):
            return library
    return ""


def is_tensor_or_tuple(value: object) -> bool:
    """Whether it is a tensor, or a tuple with one in it. A call can only replace such a tuple."""
    if isinstance(value, tuple):
        return any(map(is_tensor_or_tuple, tuple.__iter__(value)))
    return bool(library_of(value))


def home_of(tensor: Any) -> tuple[str, str]:
    """A tensor's library and device, such as ("torch", "cuda:1")."""
    library = library_of(tensor)
    if library == "torch":
        return library, str(tensor.device)
    mx = sys.modules.get("mlx.core")
    if library == "mlx" and mx and mx.default_device() == mx.gpu:
        return library, "metal" if mx.metal.is_available() else "cuda"
    return library, "cpu"


def cast(tensor: Any, dtype: str) -> Any:
    library = library_of(tensor)
    if library == "torch":
        return tensor.to(getattr(sys.modules["torch"], dtype))
    is_mlx = library == "mlx"
    return tensor.astype(getattr(sys.modules["mlx.core"], dtype) if is_mlx else numpy_dtype(dtype))


def described(tensor: Any) -> str:
    is_nested = getattr(tensor, "is_nested", False)
    return f"nested {dtype_of(tensor)}" if is_nested else dtype_of(tensor) + str([*tensor.shape])


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_dense_torch(value: Any) -> bool:
    """Whether it is an ordinary strided torch tensor, whose memory holds all its values."""
    torch = sys.modules.get("torch")
    if not torch or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    is_special = value.is_nested or value.is_meta or value.is_quantized or value.is_conj()
    return value.layout == torch.strided and not is_special
