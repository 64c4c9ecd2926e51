"""Run attention a few heads at a time, so that its scores fit in memory. This imports torch.

A GPU has no fused attention in float64, and the written-out form holds every score at once: 16 GiB
in each copy, for 32 heads of 8,192 positions.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from kernelstudy.base.frameworks.torch_calls import intercepting

_MOST_SCORES = 1 << 27  # 1 GiB in float64
_TENSORS = ("query", "key", "value", "attn_mask")


def attention_in_pieces() -> AbstractContextManager[Any]:
    """A context in which a large `scaled_dot_product_attention` is split along its leading axes."""

    def handle(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if function is scaled_dot_product_attention:
            tensors = dict(zip(_TENSORS, args, strict=False)) | kwargs
            options = {name: kwargs[name] for name in kwargs.keys() - set(_TENSORS)}
            if pieces := _split([tensors.get(name) for name in _TENSORS]):
                return _joined(lambda *part: function(*part, *args[4:], **options), *pieces)
        return function(*args, **kwargs)

    return intercepting(handle)


def _joined(attend: Callable[..., Any], axis: int, parts: list[tuple[Any, ...]]) -> Any:
    # With a checkpoint, a backward pass computes each piece's scores again, and none are kept.
    alone = partial(checkpoint, attend, use_reentrant=False, preserve_rng_state=False)
    results = [
        _joined(attend, *pieces) if (pieces := _split(list(part))) else alone(*part)
        for part in parts
    ]
    return torch.cat(results, axis)


def _split(tensors: list[Any]) -> tuple[int, list[tuple[Any, ...]]] | None:
    """The axis to split, and each piece's tensors. None if the scores fit, or cannot be split.

    Only an axis of the keys is split, so grouped heads stay together. Otherwise a key's gradient
    would be a sum over the pieces, whose roundings would widen its bound.
    """
    query, key, value, _ = tensors
    scores = query.shape[:-1].numel() * key.shape[-2]
    for axis in range(-key.ndim, -2) if scores > _MOST_SCORES else ():
        count = key.shape[axis]
        if count > 1 and _length(query, axis) % count == _length(value, axis) % count == 0:
            step = max(1, _MOST_SCORES * count // scores)
            columns = (
                x.split(step * x.shape[axis] // count, axis) if _length(x, axis) > 1 else repeat(x)
                for x in tensors
            )
            return axis, list(zip(*columns, strict=False))
    return None


def _length(tensor: Any, axis: int) -> int:
    """The length along `axis`, which is 1 for a tensor that is broadcast there, or for no mask."""
    return tensor.shape[axis] if tensor is not None and tensor.ndim >= -axis else 1
