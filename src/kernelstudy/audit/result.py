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
    # Which outputs the audit checked again: all of them whole ("full"), at least the stored slices
    # of each ("rows"), or none ("samples").
    depth: Literal["full", "rows", "samples"]
    checked: tuple[str, ...]
    failures: tuple[str, ...]  # variants that failed; a damaged run raises EvidenceError instead


@dataclass(frozen=True)
class Audited:
    """A run that has passed the audit, with the statistics that the audit recomputed."""

    run: Run
    summary: Summary
    audit: Audit
