"""Explain the planner's choice of params: its predicted time by term, and each change's effect."""

from dataclasses import dataclass

from kernelstudy.model.study import Case, params_text
from kernelstudy.planner.counts import TERMS
from kernelstudy.planner.model import (
    TASK_TERMS,
    Calibration,
    all_counts,
    choose,
    predict_us,
)
from kernelstudy.planner.settings import candidates, settings_of


@dataclass(frozen=True)
class Term:
    """One kind of work, on the busiest thread."""

    name: str
    count: float
    cost_ns: float

    @property
    def time_us(self) -> float:
        return self.count * self.cost_ns / 1000


@dataclass(frozen=True)
class Explanation:
    params: str
    time_us: float
    terms: list[Term]  # the costliest first
    changes_us: dict[str, float]  # the predicted time for each change of a single param


def explanation(calibration: Calibration, case: Case) -> Explanation:
    chosen, chosen_us = choose(calibration, case, case.threads)
    counts = all_counts(calibration, case, case.threads, settings_of([chosen]))[:, 0]
    terms = [
        Term(*term) for term in zip(TERMS + TASK_TERMS, counts, calibration.costs_ns, strict=True)
    ]
    terms.append(Term("dispatch", float(case.boundary == "e2e"), calibration.dispatch_ns))
    settings = candidates(case.threads)
    times_us = predict_us(calibration, case, case.threads, settings)
    changes_us = {
        params_text(changed): float(time_us)
        for params, time_us in zip(settings.params, times_us, strict=True)
        if len(changed := {k: v for k, v in params.items() if v != chosen[k]}) == 1
    }
    costly = sorted((term for term in terms if term.time_us), key=lambda term: -term.time_us)
    return Explanation(params_text(chosen), chosen_us, costly, changes_us)
