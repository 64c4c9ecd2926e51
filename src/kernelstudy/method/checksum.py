"""A digest that is computed where the values are, and is the same in NumPy and on any device.

Each block of words is summed with fixed random weights, modulo 2^64. Only those sums come to the
host, to be hashed. A word has at most 32 bits, so a change that is made without regard to the
weights goes unseen with a chance of about 2^-32 at most. Unlike SHA-256 of the values, it can be
forged.
"""

import hashlib
from functools import cache

import numpy as np

from kernelstudy.base.hashing import array_hash
from kernelstudy.model.arrays import device_of, flat, moved_to, namespace, pieces
from kernelstudy.model.dtypes import Array, bits, on_the_host

_BLOCK_WORDS = 4000


def checksum(*arrays: Array) -> str:
    """One digest of all these contiguous arrays, in this order."""
    hashed = hashlib.sha256()
    for array in arrays:
        xp, words = namespace(array), bits(flat(array))
        if words.itemsize == 8 and len(words):
            words = words.view(xp.int32)
        hashed.update(len(words).to_bytes(8, "little"))
        weights, whole = _weights(device_of(array)), len(words) - len(words) % _BLOCK_WORDS
        for blocks in (words[:whole].reshape(-1, _BLOCK_WORDS), words[None, whole:]):
            for piece in pieces(blocks):
                sums = xp.sum(blocks[piece] * weights[: blocks.shape[1]], axis=1)
                hashed.update(on_the_host(sums).tobytes())
    return hashed.hexdigest()


def digest(rule: int, *arrays: Array) -> str:
    """The hash of whole inputs or results, under a run's version `rule` of the hashing rule."""
    return array_hash(*arrays) if rule == 1 else checksum(*arrays)


@cache
def _weights(device: str) -> Array:
    """The fixed random weights. They are odd, so a change to one word always changes its sum."""
    drawn = hashlib.shake_128(b"kernelstudy checksum").digest(8 * _BLOCK_WORDS)
    return moved_to(np.frombuffer(drawn, "<i8") | 1, device)
