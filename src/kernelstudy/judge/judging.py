"""Run `judge` on one problem, timed or with --check, and print each candidate's verdict."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.judge import verdicts
from kernelstudy.judge.candidates import Asked, require_candidates, snapshot_of
from kernelstudy.judge.connection import Server
from kernelstudy.judge.keeping import keep_run, stored_seed
from kernelstudy.judge.messages import Answer, Question, Setting, TimeAll, general_cautions, joined
from kernelstudy.judge.verdicts import Judgement
from kernelstudy.method.summary import Summary
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.rules.study import show_results, shown
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.report.command_output import all_cautions, print_checks, print_remarks
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines, wrapped
from kernelstudy.report.results import Results
from kernelstudy.report.tables import headline
from kernelstudy.store.run import Run, read_run


def by_run(
    asked: Asked, files: Mapping[str, str], out: Path, quick: bool, again: bool
) -> Judgement:
    require_candidates(asked, files)
    snapshot = adjusted(snapshot_of(asked, files), quick)
    if (seed := stored_seed(snapshot, out)) is not None and not again:
        job = keep_run(snapshot, out, seed, None)
    else:
        with closing(Server(Setting(asked, Path.cwd(), quick, snapshot))) as server:
            answers = _checked(server, files)
            measured = server.measure(TimeAll({one.result.name: one.pilots for one in answers}))
            printed = "".join(one.printed for one in answers) + measured.printed
            job = keep_run(snapshot, out, measured.seed, replace(measured, printed=printed))
    results = Results(read_run(job.run), show_results(job, partial(_print_verdicts, files))[1])
    candidates = verdicts.timed(files, results)
    notes = all_cautions(results) + notices(job)
    places = str(shown(job.run.path)), str(shown(job.report))
    return Judgement(job.study.cases[0].op, job.study.device, candidates, notes, *places)


def _print_verdicts(files: Mapping[str, str], run: Run, summary: Summary) -> None:
    results = Results(run, summary)
    table = verdicts.verdict_table(verdicts.timed(files, results), results)
    print_lines("", *table_lines(table), "Below 1 is faster. In brackets: the 95% interval.")
    print_lines(*wrapped(headline.scope(results)), "")
    print_remarks(results)


def by_checks(asked: Asked, files: Mapping[str, str]) -> Judgement:
    require_candidates(asked, files)
    with closing(Server(Setting(asked, Path.cwd(), quick=False))) as server:
        answers = _checked(server, files)
    ready, candidates = server.ready, [answer.result for answer in answers]
    print_lines("", *table_lines(verdicts.verdict_table(candidates, None)), "")
    print_checks(joined(ready.reference, *(answer.pilots for answer in answers)))
    notes = general_cautions(ready, answers)
    if ready.no_device:
        print_wrapped(f"note: {notes[-1]}")
    return Judgement(ready.problem, ready.device, candidates, notes)


def _checked(server: Server, files: Mapping[str, str]) -> list[Answer]:
    answers = []
    for name, file in files.items():
        answers.append(server.answer(Question(name, file, file, Path.cwd(), check=True)))
        print_wrapped(f"Checked {name}: {answers[-1].result.verdict}")
    return answers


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
