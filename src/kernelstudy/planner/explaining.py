"""Why the planner chooses as it does: its choice's terms, and what one change would cost."""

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
from kernelstudy.report.document import Table, names, numbers, table
from kernelstudy.report.wording import significant


def explanation(calibration: Calibration, case: Case) -> list[Table]:
    chosen, chosen_us = choose(calibration, case, case.threads)
    counts = all_counts(calibration, case, case.threads, settings_of([chosen]))[:, 0]
    terms = [*zip(TERMS + TASK_TERMS, counts, calibration.costs_ns, strict=True)]
    terms.append(("dispatch", float(case.boundary == "e2e"), calibration.dispatch_ns))
    costs = [
        [term, f"{count:,.0f}", significant(cost_ns), significant(count * cost_ns / 1000)]
        for term, count, cost_ns in sorted(terms, key=lambda term: -term[1] * term[2])
        if count * cost_ns
    ]
    settings = candidates(case.threads)
    times_us = predict_us(calibration, case, case.threads, settings)
    changes = [
        [params_text(changed), significant(time_us), significant(time_us / chosen_us)]
        for params, time_us in zip(settings.params, times_us, strict=True)
        if len(changed := {k: v for k, v in params.items() if v != chosen[k]}) == 1
    ]
    return [
        *table(
            f"{params_text(chosen)}: {significant(chosen_us)} us, predicted",
            [*names("the busiest thread's"), *numbers("count", "each (ns)", "in all (us)")],
            costs,
        ),
        *table("With one param changed", [*names("param"), *numbers("us", "ratio")], changes),
    ]
