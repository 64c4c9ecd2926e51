"""The float types in which a torch callable computes. Importing this module imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.oracle.measured.rounding import TF32, level

(tree_leaves,) = torch_private.pytree("tree_leaves")
_DispatchMode: Any = torch_private.dispatch_mode()
# The operations that a GPU may run in TF32, each with the backend whose setting decides that.
_TF32_BACKENDS: dict[str, Any] = {
    "convolution": torch.backends.cudnn.conv,
    "_cudnn_rnn": torch.backends.cudnn.rnn,
    **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm", "addbmm"), torch.backends.cuda.matmul),
}


class _Watching(_DispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.types: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():  # then `conv2d` or `linear` arrives undecomposed
            with self:
                if (found := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return found
        found = func(*args, **kwargs)
        tensors = [x for x in tree_leaves(found) if torch.is_tensor(x) and x.ndim]
        self.types.update(filter(level, map(dtype_of, tensors)))
        backend = _TF32_BACKENDS.get(func.overloadpacket.__name__.removesuffix("_"))
        is_allowed = backend and backend.fp32_precision == TF32
        if is_allowed and any(x.is_cuda and x.dtype == torch.float32 for x in tensors):
            self.types.add(TF32)
        return found


def computed_in(call: Callable[[], object]) -> set[str]:
    """The float dtypes of a call's intermediates, and TF32 if torch's settings let it use that.

    They may be coarser than its inputs', as under autocast.
    """
    watching = _Watching()
    with watching:
        call()
    return watching.types
