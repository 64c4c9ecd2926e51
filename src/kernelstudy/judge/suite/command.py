"""Judge a *suite* of problems: run a Snakemake job for each that lacks verdicts, and report all."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.base.errors import (
    EvidenceError,
    InputError,
    KernelstudyError,
    MissingError,
    error_of,
    suggest,
)
from kernelstudy.base.files import FORMAT, read_json, write_json, write_json_in_place
from kernelstudy.base.hashing import document_hash
from kernelstudy.base.locks import holding
from kernelstudy.base.scrub import scrub
from kernelstudy.devices.registry import DEVICES
from kernelstudy.judge.candidates import plain_name
from kernelstudy.judge.suite import layouts, page
from kernelstudy.judge.suite.job import visible_gpus
from kernelstudy.judge.suite.plan import (
    Keys,
    Options,
    Plan,
    Planned,
    SuiteFolder,
    planned,
    without_helpers,
)
from kernelstudy.judge.suite.scores import ProblemResult, SuiteResult, scores_of
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.pipeline.job import RECEIPTS, STATE
from kernelstudy.pipeline.prepare import mark_of
from kernelstudy.pipeline.rules.study import shown
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.launch import run_snakemake, stage_environment
from kernelstudy.pipeline.snakemake.options import only_looks, runs_elsewhere
from kernelstudy.pipeline.snakemake.stage import StageError
from kernelstudy.pipeline.terminal.progress import say
from kernelstudy.report.document import one_line, printable
from kernelstudy.report.wording import counted, some_of

_UNFINISHED = "its job did not finish, or a file was edited meanwhile. The same command resumes."


@dataclass(frozen=True)
class Suite:
    problems: Path  # these three are absolute
    candidates: Path
    out: Path
    options: Options


def judge_suite(suite: Suite, again: bool, snakemake: Sequence[str], json: Path | None) -> None:
    """Judge the suite and write its report. Raise unless every candidate is right.

    `snakemake` holds options to pass on to Snakemake.
    """
    _require_options(suite.options, is_local=not runs_elsewhere(snakemake))
    problems, unmatched = _plan(suite)
    title, state = f"suite-{plain_name(suite.candidates.name)}", suite.out / STATE
    mark_of(state)  # this also makes git ignore the folder
    named = [str(suite.problems), str(suite.candidates), suite.options]
    folder = SuiteFolder(state / title / document_hash(named)[:12])
    waiting = partial(print, "Waiting for another command on this suite.", flush=True)
    with holding(folder.work.with_suffix(".lock"), on_wait=waiting) as lock:
        owners.take_over(folder, waiting)
        is_dry = only_looks(snakemake)
        if again and not is_dry:
            shutil.rmtree(folder.verdicts, ignore_errors=True)
        jobs = {n: p for n, p in problems.items() if p.entries and (again or folder.unjudged(p))}
        stopped = _run_jobs(folder, Plan(FORMAT, suite.options, jobs), snakemake, lock)
        if is_dry:
            return
        results = [_result(suite, folder, *numbered) for numbered in problems.items()]
        scores, report = scores_of(results, not suite.options.check), str(shown(folder.report))
        result = SuiteResult(suite.options.device, scores, results, unmatched, printable(report))
        page.write_report(result, title, suite.options, _machines(folder, problems), folder.report)
        statuses = [read_json(file, StageError).status for file in folder.errors.glob("*.json")]
    if json:
        write_json_in_place(json, result)
    page.print_result(result)
    if stopped:
        raise stopped
    _require_all_right(result, max(statuses, default=EvidenceError.status))


def _require_options(options: Options, is_local: bool) -> None:
    """Refuse at once what would make every problem's job fail."""
    for flag, given, known in (
        ("device", options.device, DEVICES),
        ("dtype", options.dtype, DTYPES),
    ):
        if given and given not in known:
            raise InputError(f"--{flag} {given}: is not known. {suggest(given, known)}")
    device = DEVICES[options.device]
    if is_local and not options.check and (unusable := device.missing() or device.unshareable()):
        raise MissingError(f"nothing can be timed here: {unusable}")


def _plan(suite: Suite) -> tuple[dict[str, Planned], dict[str, str]]:
    """The problems by their numbers, and why each unmatched candidate has no problem."""
    found, strays = layouts.find(suite.problems, suite.candidates, [suite.out / "provenance"])
    if not found:
        raise InputError(f"{shown(suite.problems)}: holds no problem, definition or task.yml.")
    keys = Keys()
    found, strays = without_helpers(found, strays, keys)
    unmatched = {printable(str(f.relative_to(suite.candidates))): why for f, why in strays.items()}
    if not any(problem.candidates for problem in found):
        others = f" These match none: {some_of(list(unmatched), 0)}." if unmatched else ""
        raise InputError(
            f"{shown(suite.candidates)}: holds no candidate for these problems.{others} Use "
            f"KernelBench's names, or a folder for each problem, as in {found[0].name}/new.py."
        )
    problems = planned(found, suite.candidates, suite.options, keys)
    return {str(number): problem for number, problem in enumerate(problems, 1)}, unmatched


def _run_jobs(
    folder: SuiteFolder, plan: Plan, options: Sequence[str], lock: int
) -> KernelstudyError | None:
    """Run the jobs. If one fails, return its error, so that the others can still be reported."""
    for stale in (folder.work / RECEIPTS, folder.errors):
        shutil.rmtree(stale, ignore_errors=True)
    folder.error_file.unlink(missing_ok=True)
    if not plan.problems:
        say("Not judged now: every candidate has a stored verdict. `--again` judges them anew.")
        return None
    write_json(folder.plan_file, plan)
    # One job for each GPU. On a CPU, one job's compiler would disturb another's timing.
    at_once = max(1, len(visible_gpus())) if plan.options.device == "cuda" else 1
    arguments = [f"{RECEIPTS}/judge/{number}" for number in plan.problems]
    arguments += [
        "--snakefile",
        str(shipped.SUITE_SNAKEFILE),
        "--cores",
        str(at_once),
        "--keep-going",
    ]
    progress = _Progress(folder, plan)
    try:
        run_snakemake(folder, [*arguments, *options], stage_environment(folder), [lock], progress)
    except InputError:  # Snakemake refuses its options
        raise
    except KernelstudyError as error:
        return error
    finally:
        progress()
        say("")
    return None


class _Progress:
    """Prints progress by polling the verdict files, since a cluster's jobs cannot print here."""

    def __init__(self, folder: SuiteFolder, plan: Plan) -> None:
        self._folder, self._open, self._total = folder, dict(plan.problems), len(plan.problems)
        left = sum(len(folder.unjudged(problem)) for problem in plan.problems.values())
        say(f"To judge: {counted(left, 'candidate')} for {counted(self._total, 'problem')}.")

    def __call__(self) -> None:
        folder, left = self._folder, 0
        done = set(os.listdir(folder.verdicts) if folder.verdicts.exists() else ())
        for number, problem in list(self._open.items()):
            missing = sum(folder.verdict_file(e).name not in done for e in problem.entries)
            if missing and not folder.load_error_file(number).exists():
                left += missing
                continue
            del self._open[number]
            stored = map(folder.stored, problem.entries)
            counts = Counter(one.result.verdict if one else page.NOT_JUDGED for one in stored)
            found = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
            place = f"[{self._total - len(self._open)}/{self._total}]"
            say("")
            print(f"{place} {one_line(problem.name)}: {found}", flush=True)
        say(f"Judging: {counted(left, 'candidate')} left", transient=True)


def _result(suite: Suite, folder: SuiteFolder, number: str, problem: Planned) -> ProblemResult:
    stored = [one for one in map(folder.stored, problem.entries) if one]
    cautions = tuple(dict.fromkeys(caution for one in stored for caution in one.cautions))
    unjudged = [entry.name for entry in folder.unjudged(problem)]
    first = next((entry.name for entry in problem.entries if entry.is_first), None)
    error = _UNFINISHED if unjudged else ""
    if (file := folder.load_error_file(number)).exists():
        error = scrub(read_json(file, StageError).message, [suite.problems])
    return ProblemResult(
        problem.name, [one.result for one in stored], unjudged, first, error, cautions
    )


def _machines(folder: SuiteFolder, problems: dict[str, Planned]) -> list[str]:
    stored = (folder.stored(entry) for problem in problems.values() for entry in problem.entries)
    return sorted({one.machine.gpu or one.machine.cpu for one in stored if one})


def _require_all_right(result: SuiteResult, status_of_errors: int) -> None:
    """Raise unless every candidate was judged and is right. The error names the first few."""
    if broken := [problem.problem for problem in result.problems if problem.error]:
        raise error_of(status_of_errors, one_line(f"not judged: {some_of(broken, 0)}."))
    if result.unmatched:
        raise InputError(one_line(f"without a problem: {some_of(list(result.unmatched), 0)}."))
    if others := [c for problem in result.problems for c in problem.candidates if not c.right]:
        kind = MissingError if all(c.verdict == "skipped" for c in others) else EvidenceError
        raise kind(one_line(f"not right: {some_of([c.file for c in others], 0)}."))
