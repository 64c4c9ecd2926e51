"""Check that each sweep's winner follows from the selection rounds, which timed its settings.

The winner's times in those rounds are biased low, since it was picked for them. So none of their
samples may appear in the reported rounds.
"""

from dataclasses import replace

from kernelstudy.audit.outputs import check_outputs
from kernelstudy.audit.records import COARSE_TIMER_VALUES, check_pilot, check_round, place, require
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.records import CaseRecord, Record
from kernelstudy.model.study import Case, Study
from kernelstudy.store.run import Run
from kernelstudy.store.selection import Selection, selection_hash


def check_selection(run: Run) -> list[str]:
    """Check each sweep's selection, and return sentences on what was checked.

    The run must have passed `check_records`.
    """
    if not run.plan.swept:
        return []
    plan, study, samples = run.plan, selection_study(run.plan), 0
    for shard, cases in enumerate(plan.shards):
        selected, reported = run.selections[shard], run.records[shard]
        for index, case in enumerate(cases):
            selection = _check_rounds(plan, study, case, selected, index)
            samples += sum(len(o.times_us) for r in selection.rounds for o in r.outcomes)
            _check_frozen(selection, reported[0].cases[index], reported[0])
            for record in reported[1:]:
                if timed := record.case(case.id):
                    _check_fresh(selection, timed, record)
        ended = selection_hash(run.folder, plan, shard)
        for record in reported:
            require(record.after_selection == ended, place(record), "does not follow the selection")
    outputs = check_outputs(replace(run.with_plan(study), records=run.selections))
    return [
        f"each winner follows from {samples} samples of selection, and was frozen before the "
        "reported rounds, which hold none of them",
        f"{outputs.excerpts} distinct excerpts of the selection's outputs pass the oracle again",
    ]


def _check_rounds(
    plan: Study, study: Study, case: Case, records: list[Record], index: int
) -> Selection:
    screening, *rounds = (record.cases[index] for record in records)
    check_pilot(study, case, records[0], screening)
    for done, (record, timed) in enumerate(zip(records[1:], rounds, strict=True)):
        going_on = Selection(plan, screening, rounds[:done]).going_on()
        check_round(study, case, record, timed, screening, going_on)
    return Selection(plan, screening, rounds)


def _check_frozen(selection: Selection, pilot: CaseRecord, record: Record) -> None:
    for outcome, variant in zip(pilot.outcomes, selection.study.variants, strict=True):
        where, frozen = place(record, pilot.case, variant.name), selection.frozen(variant)
        winner = frozen.setting or "none"
        require(outcome.setting == frozen.setting, where, f"the selection's winner is {winner}")
        require(frozen.live or not outcome.live, where, "did not get through the selection")
        if not variant.is_baseline and outcome.live:
            binaries = {o.build.binary if o.build else "" for o in (outcome, frozen)}
            require(len(binaries) == 1, where, "has another binary than the selection timed")


def _check_fresh(selection: Selection, timed: CaseRecord, record: Record) -> None:
    for outcome in timed.outcomes:
        for earlier in selection.rounds:
            tried = earlier.outcome(outcome.setting or outcome.variant)
            if tried and len(set(tried.times_us)) > COARSE_TIMER_VALUES:
                series, times = tried.times_us, outcome.times_us
                again = any(times[i : i + len(series)] == series for i in range(len(times)))
                where = place(record, timed.case, outcome.variant)
                require(not again, where, "reports samples that the selection took")
