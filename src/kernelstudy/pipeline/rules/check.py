"""The rule `check`: print what the `check_shard` jobs found, and fail if any variant failed."""

from kernelstudy.base.files import read_json
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.records import BUILD, CaseRecord
from kernelstudy.model.study import family_of
from kernelstudy.pipeline.job import Job
from kernelstudy.pipeline.recording import Untimed
from kernelstudy.pipeline.rules.study import require_checked, require_no_failure
from kernelstudy.pipeline.terminal.progress import say
from kernelstudy.pipeline.terminal.tracebacks import first_traceback, logs_with_tracebacks


def checked_cases(job: Job) -> list[CaseRecord]:
    shards = range(len(job.study.shards))
    return [case for shard in shards for case in read_json(job.checked(shard), Untimed).cases]


def stood_in(job: Job, cases: list[CaseRecord]) -> bool:
    """Whether any variant ran in an interpreter or a simulator, in place of the study's device."""
    tried = (o.build and not o.skipped for case in cases for o in case.outcomes)
    return bool(job.setup.stand_in) and any(tried)


def run(job: Job) -> None:
    from kernelstudy.report.command_output import print_checks
    from kernelstudy.report.document import printable
    from kernelstudy.report.formats.plain_text import print_lines

    cases = checked_cases(job)
    say("")
    print_checks(cases, job.study.described)
    if stood_in(job, cases) and (stand_in := DEVICES[job.study.device].stand_in):
        where = f"in {stand_in.name}, on a few rows"
        print(f"No {job.study.device} device was found, so the checks ran {where}.")
    faults = [(o.variant, o.fault) for case in cases for o in case.outcomes if o.fault]
    logs = logs_with_tracebacks(job, (fault for _, fault in faults))
    for traceback in dict.fromkeys(map(first_traceback, logs)):
        print_lines(printable(traceback))
    # A setting of a sweep that does not build is no failure: some combinations are invalid.
    require_no_failure({n for n, fault in faults if fault.cause != BUILD or family_of(n) == n})
    ran = (case for case in cases if any(outcome.live for outcome in case.outcomes))
    require_checked([case.case for case in ran if case.cannot_tell])
