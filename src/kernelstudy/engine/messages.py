"""What passes between the supervisor and a worker."""

from dataclasses import dataclass

from kernelstudy.model.records import CaseRecord, Fault, Phase
from kernelstudy.model.study import Study
from kernelstudy.variants.definition import Workspace


@dataclass(frozen=True)
class Request:
    study: Study
    workspace: Workspace
    phase: Phase
    round: int
    cases: list[CaseRecord]  # each as the phase before left it
    stand_in: bool = False

    @property
    def is_round(self) -> bool:
        return self.phase in ("selection", "reported")


@dataclass(frozen=True)
class Reply:
    """A finished case; or, as the worker's last words, a variant's fault or an error."""

    done: CaseRecord | None = None
    arrays: dict[str, bytes] | None = None
    variant: str = ""  # empty, with a fault, for every variant of the case
    fault: Fault | None = None
    error: str = ""
    status: int = 0
    cpu_s: float = 0.0  # that the worker has taken so far, with its children
