"""Keep values for later: on their GPU while it has room, and otherwise on the host."""

import sys
from typing import Any

import numpy as np

_SPARE_SHARE = 0.4  # values stay on a GPU only if this share of its memory would still be free


def spare_copy(values: Any) -> Any:
    """Copy a NumPy array or a torch tensor. The copy goes to the host if its GPU lacks room."""
    if isinstance(values, np.ndarray):
        return values.copy()
    return values.cpu() if _lacks_room(values) else values.clone()


def set_aside(values: Any) -> Any:
    """Return `values` itself, or a copy on the host if its GPU lacks room."""
    return values.cpu() if _lacks_room(values) else values


def _lacks_room(values: Any) -> bool:
    if not getattr(values, "is_cuda", False):
        return False
    cuda, device = sys.modules["torch"].cuda, values.device
    free_bytes, total_bytes = cuda.mem_get_info(device)
    if free_bytes < total_bytes / 2:  # only then is it worth asking what torch has cached
        free_bytes += cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return bool(free_bytes - values.nbytes < total_bytes * _SPARE_SHARE)
