"""Check that every planned record is there once, and did what the plan and the seed say.

A *shard* is a group of cases. Its *pilot* record checks every variant and plans the rounds. Each
round also times one variant a second time as a control, the *twin*.
"""

from collections import Counter

from kernelstudy.base.errors import EvidenceError
from kernelstudy.method import schedule
from kernelstudy.method.stopping import open_cases, stopping_of
from kernelstudy.model.records import INEXACT, TIMED, CaseRecord, Outcome, Phase, Record
from kernelstudy.model.study import TWIN, Case, Study, Variant
from kernelstudy.store.folder import PROVENANCE, record_name
from kernelstudy.store.run import Run
from kernelstudy.store.seal import builds_of, inputs_of
from kernelstudy.store.selection import selection_steps

# Two equal series of times are refused as copies only if they have more distinct values than this.
# Otherwise a coarse timer could have made them equal by chance.
COARSE_TIMER_VALUES = 4
_MIN_US, _MAX_US = 1e-6, 1e15


def place(record: Record, case: str = "", variant: str = "") -> str:
    """The prefix of an audit's message: "<record's file>: <case>: <variant>"."""
    parts = [record_name(record.phase, record.shard, record.round), case, variant]
    return ": ".join(filter(None, parts))


def require(holds: object, where: str, problem: str) -> None:
    if not holds:
        raise EvidenceError(f"{where}: {problem}")


def check_records(run: Run) -> int:
    """Check every pilot and reported round. Return the number of samples."""
    plan, samples = run.plan, 0
    for shard, (cases, (pilot, *rounds)) in enumerate(zip(plan.shards, run.records, strict=True)):
        _check_header(run, pilot, "pilot", shard, 0, cases)
        for at, (phase, round) in enumerate(selection_steps(plan)):
            _check_header(run, run.selections[shard][at], phase, shard, round, cases)
        for case, first in zip(cases, pilot.cases, strict=True):
            check_pilot(plan, case, pilot, first)
        samples += _check_rounds(run, shard, cases, pilot, rounds)
    stored = run.provenance
    require(stored.builds == builds_of(run), PROVENANCE, "its builds are not the pilot's")
    require(stored.inputs == inputs_of(run), PROVENANCE, "its inputs are not the pilot's")
    return samples


def _check_rounds(
    run: Run, shard: int, cases: tuple[Case, ...], pilot: Record, rounds: list[Record]
) -> int:
    """Check a shard's rounds, and return the number of samples in them.

    Each case must end at exactly the round where the stopping rule ends it.
    """
    stopping, samples = stopping_of(run.plan), 0
    steps = {first.case: [first] for first in pilot.cases}
    seen: dict[tuple[str, tuple[float, ...]], str] = {}
    for round, record in enumerate(rounds):
        require(cases, record_name("reported", shard, round), "follows the round that was the last")
        _check_header(run, record, "reported", shard, round, cases)
        for case, timed in zip(cases, record.cases, strict=True):
            first, before = steps[case.id][0], steps[case.id][-1]
            live = [o.variant for o in before.outcomes if o.live and o.variant != TWIN]
            check_round(run.plan, case, record, timed, first, live)
            steps[case.id].append(timed)
            times = tuple(time for outcome in timed.outcomes for time in outcome.times_us)
            if len(set(times)) > COARSE_TIMER_VALUES:
                earlier = seen.setdefault((case.id, times), place(record))
                require(earlier == place(record), place(record, case.id), f"repeats {earlier}")
            samples += len(times)
        still_open = set(open_cases(run.plan, stopping, {c: had[1:] for c, had in steps.items()}))
        cases = tuple(case for case in cases if case.id in still_open)
    require(not cases, record_name("reported", shard, len(rounds)), "is missing")
    return samples


def _check_header(
    run: Run, record: Record, phase: Phase, shard: int, round: int, cases: tuple[Case, ...]
) -> None:
    where, identity = record_name(phase, shard, round), run.provenance.identity
    require(record.run == run.provenance.run, where, f"is from another run, {record.run}")
    require(place(record) == where, where, f"is a duplicate of {place(record)}")
    require(record.format == run.provenance.format, where, "has another format than its run")
    require(record.machine == identity.machine, where, "is from another kind of machine")
    require(record.versions == identity.versions, where, "is from other versions of the tools")
    _require_once([case.case for case in record.cases], [case.id for case in cases], where)


def _require_once(found: list[str], planned: list[str], where: str) -> None:
    if found != planned:
        counts, wanted = Counter(found), Counter(planned)
        if missing := next(iter(wanted - counts), None):
            raise EvidenceError(f"{where}: {missing}: is missing")
        if extra := next(iter(counts - wanted), None):
            problem = "is a duplicate" if extra in wanted else "is not in the plan"
            raise EvidenceError(f"{where}: {extra}: {problem}")
        raise EvidenceError(f"{where}: is not in the plan's order")


def check_pilot(plan: Study, case: Case, record: Record, pilot: CaseRecord) -> None:
    names = [variant.name for variant in plan.variants]
    _require_once([o.variant for o in pilot.outcomes], names, place(record, case.id))
    # A shipped operator's edge cases always apply, so ignore any claim that some were left out.
    left_out = set(() if case.problem.shipped_name else pilot.left_out)
    for outcome, variant in zip(pilot.outcomes, plan.variants, strict=True):
        where = place(record, case.id, variant.name)
        if not outcome.live:
            continue
        _check_outcome(outcome, variant, case, where, 1)
        classes = () if variant.is_copy(case) else set(case.problem.hard) - left_out
        met = {*outcome.errors, *(finding.input_class for finding in outcome.findings)}
        require(met.issuperset([TIMED, *classes]), where, "was not checked on every class of input")
    blocks = schedule.blocks_for(plan.protocol, pilot)
    require(pilot.blocks == blocks, place(record, case.id), f"its times plan {blocks} blocks")


def check_round(
    plan: Study, case: Case, record: Record, timed: CaseRecord, pilot: CaseRecord, live: list[str]
) -> None:
    where = place(record, case.id)
    # A variant that crashed or hung has a fault and no samples. The round restarted without it.
    stopped = {o.variant for o in timed.outcomes if o.fault and not o.times_us} - {TWIN}
    running = [name for name in live if name not in stopped]
    twin = schedule.twin_of(plan, record.phase, running)
    _require_once([o.variant for o in timed.outcomes], [*live, TWIN] if twin else live, where)
    require(timed.twin_of == twin, where, f"its twin must be that of {twin}")
    require(timed.blocks == pilot.blocks, where, f"the pilot planned {pilot.blocks} blocks")
    visited = [index for index, o in enumerate(timed.outcomes) if o.variant not in stopped]
    key = schedule.round_key(plan, record.phase, record.round, case.id)
    require(not running or len(timed.orders) >= pilot.blocks, where, "has blocks missing")
    orders = schedule.orders_in(plan, record.phase, visited, pilot.blocks, key) if running else []
    require(timed.orders == orders, where, "has an order that the seed does not give")
    for outcome in (timed.outcomes[index] for index in visited):
        name = twin if outcome.variant == TWIN else outcome.variant
        where, first = place(record, case.id, outcome.variant), pilot.outcome(name)
        original = timed.outcome(name)
        assert first and original
        require(not outcome.skipped, where, "was skipped after its pilot")
        require(original.fault or not outcome.fault, where, f"failed, and {name} is passed")
        _check_outcome(
            outcome, plan.variant(name), case, where, len(orders) * plan.protocol.samples
        )
        require(
            outcome.fault or TIMED in outcome.errors, where, "has timed calls that were not checked"
        )
        require(outcome.calls == first.calls, where, f"the pilot planned {first.calls} calls")
        require(
            outcome.setting == first.setting,
            where,
            "timed a different setting from the one that was selected",
        )
        binaries = {o.build.binary if o.build else "" for o in (outcome, first)}
        require(
            len(binaries) == 1,
            where,
            "timed a different binary from the one that the pilot checked",
        )


def _check_outcome(
    outcome: Outcome, variant: Variant, case: Case, where: str, samples: int
) -> None:
    threads, times = variant.threads_in(case), outcome.times_us
    require(outcome.threads == threads, where, f"had {outcome.threads} threads, not {threads}")
    require(outcome.setting in (variant.settings() or [""]), where, "is not a setting in the plan")
    params = variant.params_in(case, outcome.setting)
    require(outcome.params == params, where, f"its switches are not {params}")
    require(len(times) == samples, where, f"has {len(times)} samples, not {samples}")
    require(all(_MIN_US <= time < _MAX_US for time in times), where, "has an impossible time")
    require(0 < outcome.calls <= schedule.MAX_CALLS, where, f"cannot make {outcome.calls} calls")
    noted = {f.input_class for f in outcome.findings if variant.tolerates(f.input_class)} - {TIMED}
    if variant.is_baseline and any(finding.cause == INEXACT for finding in outcome.findings):
        noted.add(TIMED)
    for name, worst in outcome.errors.items():
        hidden = worst > 1 and not outcome.fault and name not in noted
        require(not hidden, where, f"failed the oracle on {name} inputs, but is marked right")
