"""The result of an audit."""

from dataclasses import dataclass
from typing import Literal

from kernelstudy.method.summary import Summary
from kernelstudy.store.run import Run


@dataclass(frozen=True)
class Audit:
    """audit.json: what was checked, how deeply, and what was found."""

    format: int
    run: str
    digest: str
    # Whether every whole output was checked again, or only its rows, or there are no outputs.
    depth: Literal["full", "rows", "samples"]
    checked: tuple[str, ...]
    failures: tuple[str, ...]  # of variants; damaged evidence raises EvidenceError instead


@dataclass(frozen=True)
class Audited:
    """A run that has passed, with its statistics as the audit computed them."""

    run: Run
    summary: Summary
    audit: Audit
