"""The float types in which a torch callable computes. Importing this module imports torch."""

import re
from collections.abc import Callable
from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.oracle.measured.rounding import TF32, level

(tree_leaves,) = torch_private.pytree("tree_leaves")
_DispatchMode: Any = torch_private.dispatch_mode()
# Patterns for the operations that a GPU may run in TF32, by the backend whose setting decides that.
# In inference mode, `conv2d`, `linear` and the like arrive whole, so they are listed too.
_TF32_OPERATIONS = (
    (torch.backends.cudnn.conv, r"convolution|conv(_transpose)?[123]d"),
    (torch.backends.cudnn.rnn, r"_cudnn_rnn|^(lstm|gru|rnn_tanh|rnn_relu)$"),
    (
        torch.backends.cuda.matmul,
        r"mm(_|$)|^(linear|matmul|einsum|tensordot)$|multi_head_attention|transformer_encoder",
    ),
)


class _Watching(_DispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.types: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        found = func(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves(found) if torch.is_tensor(x) and x.ndim]
        self.types.update(filter(level, map(dtype_of, tensors)))
        if any(x.is_cuda and x.dtype == torch.float32 for x in tensors) and _may_use_tf32(func):
            self.types.add(TF32)
        return found


def _may_use_tf32(func: Any) -> bool:
    name = func.overloadpacket.__name__
    return any(
        re.search(pattern, name) and backend.fp32_precision == TF32
        for backend, pattern in _TF32_OPERATIONS
    )


def computed_in(call: Callable[[], object]) -> set[str]:
    """The float dtypes of a call's intermediates, and TF32 if torch's settings let it use that.

    They may be coarser than its inputs', as under autocast.
    """
    watching = _Watching()
    with watching:
        call()
    return watching.types
