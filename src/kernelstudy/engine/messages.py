"""The request that a supervisor sends to a worker process, and the worker's replies."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from kernelstudy.model.records import CaseRecord, Fault, Phase
from kernelstudy.model.study import Study
from kernelstudy.variants.definition import Workspace

# A "pacing" step only chooses the calls per sample again. It updates the record of the pilot (the
# checks before any timing), and so is not a `Phase` with a record of its own.
StepKind: TypeAlias = Phase | Literal["pacing"]


@dataclass(frozen=True)
class Request:
    study: Study
    workspace: Workspace
    phase: StepKind
    round: int
    cases: list[CaseRecord]  # each case's record, as the previous phase left it
    # The device is absent, so a simulator or Triton's interpreter runs the checks, and nothing is
    # timed.
    stand_in: bool = False

    @property
    def is_round(self) -> bool:
        return self.phase in ("selection", "reported")

    @property
    def is_after_the_pilot(self) -> bool:
        return self.is_round or self.phase == "pacing"


@dataclass(frozen=True)
class Reply:
    """Holds one of: a finished case, a variant's fault, or an error that ends the worker."""

    done: CaseRecord | None = None
    arrays: dict[str, bytes] | None = None
    variant: str = ""  # the variant that caused `fault`; "" blames every variant of the case
    fault: Fault | None = None
    error: str = ""
    status: int = 0
    cpu_s: float = 0.0  # the CPU time of the worker and its children so far
