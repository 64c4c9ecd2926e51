"""Take the study that `judge` wrote to a verdict for each candidate."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.judge import verdicts
from kernelstudy.judge.candidates import Asked, does_not_parse, require_candidates, snapshot_of
from kernelstudy.judge.connection import Server
from kernelstudy.judge.messages import Answer, Question, joined
from kernelstudy.judge.verdicts import Judgement
from kernelstudy.method.seeded import draw
from kernelstudy.method.summary import Summary
from kernelstudy.pipeline.job import STATE
from kernelstudy.pipeline.prepare import mark_of
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.rules.study import show_results, shown
from kernelstudy.pipeline.running import run_snapshot
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.report import cautions
from kernelstudy.report.command_output import (
    all_cautions,
    print_checks,
    print_remarks,
)
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines
from kernelstudy.report.results import Results
from kernelstudy.report.tables import headline
from kernelstudy.store.run import Run, read_run


def by_run(
    asked: Asked, files: Mapping[str, str], out: Path, quick: bool, again: bool
) -> Judgement:
    require_candidates(asked, files)
    if asked.problem.suffix == ".py" and all(map(does_not_parse, files.values())):
        # This skips building Inductor. A definition needs a run, for its traces.
        return by_checks(asked, files)
    # The seed comes from the output folder's random mark. So a candidate's author cannot know it,
    # and the same command still resumes its run.
    seed = draw(1 << 48, "judge", mark_of(out.absolute() / STATE).hex())
    snapshot = adjusted(snapshot_of(asked, files, seed), quick)
    job = run_snapshot(snapshot, out, again, (), None)
    results = Results(read_run(job.run), show_results(job, partial(_print_verdicts, files))[1])
    candidates = verdicts.timed(files, results)
    notes = all_cautions(results) + notices(job)
    places = str(shown(job.run.path)), str(shown(job.report))
    return Judgement(job.study.cases[0].op, job.study.device, candidates, notes, *places)


def _print_verdicts(files: Mapping[str, str], run: Run, summary: Summary) -> None:
    results = Results(run, summary)
    print_wrapped(headline.scope(results))
    print_remarks(results)
    table = verdicts.verdict_table(verdicts.timed(files, results), results)
    print_lines("", *table_lines(table), "Below 1 is faster. In brackets: the 95% interval.", "")


def by_checks(asked: Asked, files: Mapping[str, str]) -> Judgement:
    require_candidates(asked, files)
    server, answers = Server(asked, Path.cwd(), quick=False), list[Answer]()
    with closing(server):
        for name, file in files.items():
            answers.append(server.answer(Question(name, file, file, Path.cwd(), check=True)))
            print_wrapped(f"Checked {name}: {answers[-1].result.verdict}")
    ready, candidates = server.ready, [answer.result for answer in answers]
    cases = joined(ready.reference, *(answer.pilots for answer in answers))
    print_lines("")
    print_checks(cases)
    notes = list(cautions.doubts({case.case: case for case in cases}))
    if ready.stands_in:
        notes.append(f"No {ready.device} device was found, so the checks ran on the CPU.")
        print_wrapped(f"note: {notes[-1]}")
    print_lines("", *table_lines(verdicts.verdict_table(candidates, None)))
    return Judgement(ready.problem, ready.device, candidates, notes)


def require_all_right(judged: Judgement) -> None:
    if failed := [f"{c.name} ({c.verdict})" for c in judged.candidates if c.right is False]:
        raise EvidenceError(f"not right: {', '.join(failed)}.")
    if incomplete := [c.name for c in judged.candidates if c.verdict == "incomplete"]:
        raise EvidenceError(f"skipped some of the cases: {', '.join(incomplete)}.")
    if unknown := [c for c in judged.candidates if c.verdict == "cannot tell"]:
        why = "".join(f" {caution}." for caution in unknown[0].cautions)
        raise EvidenceError(f"the problem cannot tell whether {unknown[0].name} is right.{why}")
    if skipped := [c.name for c in judged.candidates if c.verdict == "skipped"]:
        raise MissingError(f"not judged here: {', '.join(skipped)}.")
