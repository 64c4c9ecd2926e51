import io
import os
import pty
import re
import sys
import threading

import pytest
from reportkit import case, imported, invent, many_cases, results_of
from rich.cells import cell_len

from kernelstudy.cli.main import main
from kernelstudy.model.records import CaseRecord, Fault, Outcome
from kernelstudy.pipeline.terminal.progress import Progress, say
from kernelstudy.report.command_output import print_checks, print_results
from kernelstudy.report.document import Table, names, numbers, prose
from kernelstudy.report.formats.plain_text import WIDTH, table_lines

HALF = {case(): {"a": 1, "b": 2}}


def shown(audited, capsys):
    print_results(audited.run, audited.summary)
    text = capsys.readouterr().out
    assert text.isascii() and max(map(len, text.splitlines())) <= 100
    return text


def test_twelve_cases_take_one_line_each(capsys):
    audited = many_cases(12)
    lines = shown(audited, capsys).splitlines()
    for one, summary in results_of(audited).cases:
        (line,) = (line for line in lines if line.startswith(results_of(audited).label(one)))
        assert line.split()[-9::2] == [comparison.verdict for comparison in summary.comparisons]


def test_intervals_are_shown_where_they_fit(capsys):
    assert re.search(r"0\.50\d \[0\.49\d to 0\.50\d\] faster", shown(invent(HALF, "a/b"), capsys))


def test_many_cases_give_means_and_the_worst_losses(capsys):
    results = results_of(audited := many_cases(120))
    text = shown(audited, capsys)
    worst = max((r for r in results.rows if r.pair != "on/copy"), key=lambda r: r.comparison.ratio)
    assert len(text.splitlines()) < 40 and "by operator" in text
    assert results.label(worst.case) in text


def test_comparisons_that_do_not_fit_continue_below(capsys):
    times = {f"a-rather-long-name-{index}": 1 + index for index in range(8)}
    first, *others = times
    text = shown(invent({case(): times}, " ".join(f"{first}/{o}" for o in others)), capsys)
    assert all(f"{first}/{other}" in text for other in others)


def test_a_failure_is_explained_without_its_control_characters(capsys):
    crash = {"fault": Fault("error", "it said \x1b[2J" + "no " * 80)}
    audited = invent({case(): {"a": 1, "b": crash}}, "a/b")
    print_results(audited.run, audited.summary)
    text = capsys.readouterr().out
    assert "failed: b: it said" in text and "\x1b" not in text


def test_the_answer_comes_first_and_a_failure_that_repeats_is_shown_once(capsys):
    def wrong(got):
        return {"fault": Fault("wrong", "wrong output", index=(0,), got=got, exact="1", tensor="y")}

    times = {case((rows, 8)): {"a": 1, "b": 2, "c": wrong(f"{rows}.5")} for rows in (1, 2, 3)}
    text = shown(invent(times, "a/b a/c"), capsys)
    assert re.match(r"\s*[^\n]*'a'[^\n]* 2\.00 [^\n]*faster", text)
    (failure,) = re.findall(r"failed: c.*", text)
    assert "1.5" in failure and "3x8" in failure and "3.5" not in text


def test_checks_give_each_variants_worst_error_and_every_fault(capsys):
    wrong = Fault("wrong", "is off", "large", (1, 2), "0.0", "1.0")
    print_checks(
        [
            CaseRecord("one", [Outcome("a", errors={"timed": 0.1}), Outcome("b", fault=wrong)]),
            CaseRecord("two", [Outcome("a", errors={"tiny": 0.4}), Outcome("b", skipped="no")]),
        ]
    )
    passed, failed, skipped, scenarios = capsys.readouterr().out.splitlines()
    assert re.match(r"a: ok.* 2 of 2 .* 0\.40 ", passed)
    assert (failed, skipped) == (f"b: failed: {wrong} [one]", "b: skipped: no [two]")
    assert re.search(r"'a'.* tiny \[two\]", scenarios)


def test_a_waived_failure_is_not_the_worst_error_of_what_passed(capsys):
    finding = Fault("wrong", "wrong output", "zero")
    outcome = Outcome("a", errors={"tiny": 0.4, "zero": 1e30}, findings=[finding])
    print_checks([CaseRecord("one", [outcome])])
    assert "worst error 0.40 of" in capsys.readouterr().out


MARKUP = "[bold]x[/nothing] :smile:"


def test_a_users_text_is_no_markup_and_wide_characters_line_up():
    table = Table("", [*names("case"), *numbers("us")], [[MARKUP, "1"], ["漢字", "22"]])
    lines = list(table_lines(table))
    assert lines[1].startswith(MARKUP) and len(set(map(cell_len, lines))) == 1


def test_long_cells_wrap_and_lose_nothing():
    row = ["x" * 130, "y" * 120, "z " * 90]
    text = "\n".join(table_lines(Table("", [*names("a", "b"), *prose("c")], [row])))
    assert max(map(len, text.splitlines())) <= WIDTH
    assert text.count("x") % 130 == 0 and (text.count("y"), text.count("z")) == (120, 90)


def test_each_part_of_a_wide_table_says_which_row_is_which():
    rows = [["native", op, "x" * 75, verdict] for op, verdict in (("a", "won"), ("b", "lost"))]
    columns = [*names("boundary", "operator"), *numbers("ratio"), *prose("verdicts of its cases")]
    last = [line.split() for line in table_lines(Table("", columns, rows))][-2:]
    assert last == [["native", "a", "won"], ["native", "b", "lost"]]


def test_commands_survive_an_ascii_terminal(tmp_path, monkeypatch):
    run = imported(out := tmp_path / "é", {"größe 漢": 0.5})
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    for arguments in (
        ["import", out / "samples.csv", "--compare", "new/old", "--out", out],
        ["compare", run, run],
        ["audit", run, run],
    ):
        assert main(list(map(str, arguments))) == 0
    assert stream.buffer.getvalue().count(rb"gr\xf6\xdfe \u6f22  ") == 2


@pytest.mark.parametrize("encoding", ["ascii", "utf-8"])
def test_progress_keeps_one_line_of_a_terminal_and_starts_no_thread(monkeypatch, encoding):
    threads, written = threading.active_count(), []
    reader, writer = pty.openpty()
    with open(reader), open(writer, "w", encoding=encoding) as terminal, monkeypatch.context() as m:
        m.setattr(sys, "stdout", terminal)
        m.setattr(os, "write", lambda _, data: written.append(data.decode(encoding)))
        m.setenv("TERM", "xterm")
        m.setenv("COLUMNS", "100")
        Progress(f"é {MARKUP}", 4, left_s=60).show(1)
        say("x" * 200)
    assert threading.active_count() == threads
    assert f"{MARKUP}: 1/4 cases" in written[0] and written[1].count("x") == 99
    assert ("-----" if encoding == "ascii" else "━━━━━") in written[0]
    assert all(line.startswith("\r\x1b[") and "\n" not in line for line in written)


def test_a_log_gets_one_plain_line_a_step(capfd):
    progress = Progress("Round 1", 2)
    progress.show()
    progress.show(1)
    assert capfd.readouterr().out == "Round 1: 2 cases\n"
