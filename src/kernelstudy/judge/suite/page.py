"""Write a suite's result as an HTML page and a CSV table, and print it in the terminal."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelstudy.base.files import write_bytes
from kernelstudy.judge.candidates import INDUCTOR
from kernelstudy.judge.suite.plan import Options
from kernelstudy.judge.suite.scores import SuiteResult, least_speed_up, speed_up
from kernelstudy.judge.verdicts import Candidate
from kernelstudy.model.records import TIMED
from kernelstudy.report.document import (
    Block,
    Document,
    Section,
    Table,
    names,
    numbers,
    prose,
    table,
)
from kernelstudy.report.formats.page import document_html
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines
from kernelstudy.report.formats.spreadsheet import cell
from kernelstudy.report.wording import clipped, counted, significant
from kernelstudy.store.folder import IGNORE, IGNORE_ALL

PAGE, TABLE = "index.html", "candidates.csv"
NOT_JUDGED = "not judged"
_MESSAGE_CHARACTERS = 300
_FIGURES = ("speed_up", "least_speed_up", "over_inductor", "own_share")
_HEADER = ("problem", "candidate", "verdict", "cause", "scenario", *_FIGURES, "message")
_PASS_NOTE = (
    "The chance that k of a problem's candidates include a right one, as a mean over the problems "
    "that have any."
)
_FAST_NOTE = (
    "The share of all problems whose first candidate is right, and over p times as fast as the "
    "reference. A speed-up is supported if its whole 95% interval is over p."
)
_CANDIDATES_NOTE = (
    "A speed-up is the reference's time over the candidate's. The least is the slow end of its "
    "95% interval, and is at most 1 unless the verdict is faster."
)


def write_report(
    result: SuiteResult, title: str, options: Options, machines: Sequence[str], folder: Path
) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_HEADER, *(map(cell, row) for row in _rows(result))]
    )
    columns = [*names(*_HEADER[:5]), *numbers(*_FIGURES), *prose(_HEADER[-1])]
    note = "" if options.check else _CANDIDATES_NOTE
    of_cautions = names("problem") + prose("caution")
    cautions = [(one.problem, caution) for one in result.problems for caution in one.cautions]
    sections = [
        Section("Answer", [_headline(result), *_score_tables(result), *_causes(result)]),
        Section("Left out", _left_out(result)),
        Section("Cautions", table("What the checks leave open", of_cautions, cautions)),
        Section("Candidates", table("Every candidate", columns, _rows(result), note)),
        Section("Method", _method(options, machines)),
    ]
    document = Document(title, "", [section for section in sections if section.blocks])
    write_bytes(folder / IGNORE, IGNORE_ALL)
    write_bytes(folder / TABLE, text.getvalue().encode())
    write_bytes(folder / PAGE, document_html(document, {}).encode())


def print_result(result: SuiteResult) -> None:
    print_lines("")
    print_wrapped(_headline(result))
    for one in (*_score_tables(result), *_causes(result), *_left_out(result)):
        print_lines("", one.title, *table_lines(one))
    if doubted := sum(bool(problem.cautions) for problem in result.problems):
        print_lines("", f"The report has cautions on {counted(doubted, 'problem')}.")
    print_lines("", f"Table:  {Path(result.report, TABLE)}", f"Report: {Path(result.report, PAGE)}")


def _headline(result: SuiteResult) -> str:
    problems, whole = result.problems, result.scores[0]
    right, count = sum(len(p.right) for p in problems), sum(p.count for p in problems)
    solved = sum(bool(problem.right) for problem in problems)
    return (
        f"Right: {right} of {counted(count, 'candidate')}. Of "
        f"{counted(whole.problems, 'problem')}, {whole.attempted} had a candidate, and {solved} "
        "had a right one."
    )


def _score_tables(result: SuiteResult) -> list[Table]:
    whole, passes, fast = result.scores[0], [], []
    for scores in result.scores:
        folder = scores.folder or "all"
        passes.append([folder, str(scores.attempted), *map(_percent, scores.pass_at_k.values())])
        for kind, shares in (("measured", scores.fast_p), ("supported", scores.fast_p_supported)):
            if shares:
                fast.append([folder, kind, str(scores.problems), *map(_percent, shares.values())])
    of_passes = names("folder") + numbers("problems", *(f"pass@{k}" for k in whole.pass_at_k))
    of_fast = numbers("problems", *(f"fast_{p:g}" for p in whole.fast_p))
    return [
        *table("fast_p", names("folder", "speed-ups") + of_fast, fast, _FAST_NOTE),
        *table("pass@k", of_passes, passes, _PASS_NOTE),
    ]


def _causes(result: SuiteResult) -> list[Table]:
    counts = Counter(tuple(row[2:5]) for row in _rows(result))
    rows = ([*kind, str(count)] for kind, count in counts.most_common())
    return table("Verdicts by cause", names(*_HEADER[2:5]) + numbers("candidates"), rows)


def _left_out(result: SuiteResult) -> list[Table]:
    errors = [(p.problem, _short(p.error)) for p in result.problems if p.error]
    strays = result.unmatched.items()
    return [
        *table("Problems that were not judged", names("problem") + prose("why"), errors),
        *table("Candidates without a problem", names("candidate") + prose("why"), strays),
    ]


def _method(options: Options, machines: Sequence[str]) -> list[Block]:
    given = [f"--device {options.device}", f"--timeout {options.timeout_s:g}"]
    given += [f"--set {name}={value}" for name, value in options.constants.items()]
    given += [f"--dtype {options.dtype}"] if options.dtype else []
    given += [flag for flag, on in (("--check", options.check), ("--quick", options.quick)) if on]
    return [f"Options: {' '.join(given)}", *(f"Judged on: {machine}" for machine in machines)]


def _rows(result: SuiteResult) -> Iterator[list[str]]:
    for problem in result.problems:
        for one in problem.candidates:
            message = [failure.message for failure in one.failures] + one.cautions
            figures = speed_up(one), least_speed_up(one), speed_up(one, INDUCTOR)
            yield [
                *(problem.problem, one.file, one.verdict, *_cause(one)),
                *(significant(figure) if figure and one.right else "" for figure in figures),
                "" if one.own_share is None else f"{one.own_share:g}",
                _short(message[0]) if message else "",
            ]
        for file in problem.unjudged:
            yield [problem.problem, file, NOT_JUDGED, "", "", *("" for _ in _FIGURES), ""]


def _cause(candidate: Candidate) -> tuple[str, str]:
    """The cause of the candidate's first failure, and its scenario ("" for the timed inputs)."""
    if not candidate.failures:
        return "", ""
    first = candidate.failures[0]
    return first.cause, "" if first.input_class == TIMED else first.input_class


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _short(message: str) -> str:
    return clipped(message, _MESSAGE_CHARACTERS)
