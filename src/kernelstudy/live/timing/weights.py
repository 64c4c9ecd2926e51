"""Point a callable's torch weights at temporary copies, leaving the originals untouched.

`bench` does this to give weights new addresses in each round, since addresses affect cache
conflicts.
"""

import copy
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.tensors import is_dense_torch

# Addresses affect time only for data between these two sizes. Larger data fits in no cache, and
# smaller data fits in a core's own cache wherever it lies.
_CACHED_BYTES = 256 << 20
_OWN_CACHE_BYTES = 256 << 10


def movable(callee: Callee, written: Collection[int]) -> list[Any]:
    """The callable's CPU tensors that may get new addresses: the smallest, up to 256 MiB in all.

    `written` has the ids of the tensors that some call writes. Those stay in place, since a kernel
    may have been given their addresses.
    """
    held = (x.tensor for place, x in callee.holdings.tensors.items() if place not in written)
    dense = (x for x in held if is_dense_torch(x) and x.is_cpu and x.is_leaf)
    found, storages = [], dict[int, int]()
    for tensor in sorted(dense, key=lambda x: x.untyped_storage().nbytes()):
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage.nbytes()
        if sum(storages.values()) > _CACHED_BYTES:
            break
        found.append(tensor)
    return found


def lie_apart(variants: Sequence[Callee], written: Collection[int]) -> bool:
    """Whether a variant has unshared tensors at fixed addresses, which may bias its time."""
    fixed = [
        {
            place: held.tensor.nbytes
            for place, held in variant.holdings.tensors.items()
            if held.role != "optimizer" and _stays_on_the_host(held.tensor, place in written)
        }
        for variant in variants
    ]
    shared = set(fixed[0]).intersection(*fixed)
    own_bytes = (sum(size for at, size in own.items() if at not in shared) for own in fixed)
    return any(_OWN_CACHE_BYTES < size_bytes <= _CACHED_BYTES for size_bytes in own_bytes)


def _stays_on_the_host(tensor: Any, is_written: bool) -> bool:
    if is_dense_torch(tensor):
        return bool(tensor.is_cpu and (is_written or not tensor.is_leaf))
    return not hasattr(tensor, "is_cpu")  # NumPy's and MLX's arrays cannot be repointed


def copies_of(tensors: Sequence[Any]) -> list[Any]:
    """Copy the tensors, so that views of one storage stay views of one storage."""
    found, memo = [], dict[Any, Any]()
    for tensor in tensors:
        with sys.modules["torch"].inference_mode(tensor.is_inference()):
            found.append(copy.deepcopy(tensor.detach(), memo))
    return found


def laid_out_like(weight: Any, values: Any) -> Any:
    """`values` with the strides of `weight`, since a compiled module relies on those."""
    torch = sys.modules["torch"]
    with torch.inference_mode(weight.is_inference()), torch.no_grad():
        return torch.empty_like(weight).copy_(values)


@contextmanager
def replaced(tensors: Sequence[Any], copies: Sequence[Any]) -> Iterator[None]:
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor, other in zip(tensors, copies, strict=True):
            tensor.data = other
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original
