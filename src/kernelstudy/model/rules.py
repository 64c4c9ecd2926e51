"""The versions of the rules that an audit applies again. A run stores them with its plan.

A released rule never changes. A new version gets the next number, and `method/` keeps both.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """Each rule's version. The defaults are format 1's, and apply where a run stores none."""

    generator: int = 1  # of seeded inputs
    schedule: int = 1  # orders, blocks and the twin
    stopping: int = 1
    interval: int = 1
    verdict: int = 1
    selection: int = 1  # of a sweep's winner
    copy: int = 1  # what the `copy` baseline must write
    unpaired: int = 1  # the ratio and interval of another tool's rounds
    digest: int = 1  # of whole inputs and results: SHA-256, and from 2 on a checksum
    gzip: int = 1  # a .gz file's hash: of its compressed bytes, and from 2 on of its contents


CURRENT = Rules(stopping=2, verdict=4, copy=2, digest=2, gzip=2)
