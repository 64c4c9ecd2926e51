"""A checksum of tensors that is computed on their own device, and is the same on every device.

Each block of words is summed with fixed random weights, modulo 2^64. Only those sums are copied to
the host, and hashed. A word has at most 32 bits, so an accidental change goes unseen with a
probability of about 2^-32 at most. Unlike SHA-256 of the values, it can be forged on purpose.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from kernelstudy.base.hashing import array_hash
from kernelstudy.model.arrays import device_of, flat, moved_to, namespace, pieces, size_of
from kernelstudy.model.dtypes import Array, bits, on_the_host
from kernelstudy.model.problem import Operand

_BLOCK_WORDS = 4000
_READ_ELEMENTS = 250 * _BLOCK_WORDS  # a multiple of the block, so reading in pieces changes no sum


def checksum(*arrays: Array) -> str:
    """One digest of all these contiguous arrays, in this order."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(_length(size_of(array), array.itemsize))
        for sums in _block_sums(array):
            hashed.update(sums)
    return hashed.hexdigest()


def digest(rule: int, *arrays: Array) -> str:
    """Hash whole tensors: with SHA-256 if `rule`, the hash's version, is 1, else by `checksum`."""
    return array_hash(*arrays) if rule == 1 else checksum(*arrays)


def input_digest(rule: int, operand: Operand, read: Callable[[range], Array]) -> str:
    """The `digest` of an input on the host, read a piece at a time so that any size fits."""
    hashed = hashlib.sha256(b"" if rule == 1 else _length(operand.size, operand.itemsize))
    for start in range(0, operand.size, _READ_ELEMENTS):
        values = read(operand.whole[start : start + _READ_ELEMENTS])
        for data in [values.tobytes()] if rule == 1 else _block_sums(values):
            hashed.update(data)
    return hashed.hexdigest()


def _length(size: int, itemsize: int) -> bytes:
    """The number of words, encoded as 8 bytes. A 64-bit element counts as two words."""
    return (2 * size if itemsize == 8 else size).to_bytes(8, "little")


def _block_sums(array: Array) -> Iterator[bytes]:
    xp, words = namespace(array), bits(flat(array))
    if words.itemsize == 8 and len(words):
        words = words.view(xp.int32)
    weights, whole = _weights(device_of(array)), len(words) - len(words) % _BLOCK_WORDS
    for blocks in (words[:whole].reshape(-1, _BLOCK_WORDS), words[None, whole:]):
        for piece in pieces(blocks):
            yield on_the_host(xp.sum(blocks[piece] * weights[: blocks.shape[1]], axis=1)).tobytes()


@cache
def _weights(device: str) -> Array:
    """The fixed random weights. They are odd, so a change to one word always changes its sum."""
    drawn = hashlib.shake_128(b"kernelstudy checksum").digest(8 * _BLOCK_WORDS)
    return moved_to(np.frombuffer(drawn, "<i8") | 1, device)
