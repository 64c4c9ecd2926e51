"""The version of each rule that an audit applies again. A run stores them with its plan.

A released rule never changes. A new version gets the next number, and `method/` keeps both.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """Each rule's version. A run that stores none gets these defaults, the first versions."""

    generator: int = 1  # how seeded inputs are made; from 2, rounding keeps floats within range
    schedule: int = 1  # the order of variants, the number of blocks, and the control
    stopping: int = 1
    interval: int = 1
    verdict: int = 1
    selection: int = 1  # how a sweep's winner is picked
    copy: int = 1  # what the `copy` baseline must write
    unpaired: int = 1  # the ratio and interval of another tool's rounds
    digest: int = 1  # the hash of whole tensors: 1 is SHA-256, and 2 is method/checksum.py
    gzip: int = 1  # a .gz file's hash: 1 hashes the compressed bytes, and 2 the contents


CURRENT = Rules(generator=2, stopping=2, verdict=4, copy=2, digest=2, gzip=2)
