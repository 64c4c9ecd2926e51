import io
import os
import pty
import sys
import threading

import pytest
from reportkit import imported
from rich.cells import cell_len

from kernelstudy.cli.main import main
from kernelstudy.pipeline.progress import Progress, say
from kernelstudy.report.console import WIDTH, table_lines
from kernelstudy.report.document import Table, names, numbers, prose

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
        Progress(f"é {MARKUP}", 4, left_s=60).advance()
        say("x" * 200)
    assert threading.active_count() == threads
    assert f"{MARKUP}: 1/4 cases" in written[0] and written[1].count("x") == 99
    assert ("-----" if encoding == "ascii" else "━━━━━") in written[0]
    assert all(line.startswith("\r\x1b[") and "\n" not in line for line in written)


def test_a_log_gets_one_plain_line_a_step(capfd):
    progress = Progress("Round 1", 2)
    progress.show()
    progress.advance()
    assert capfd.readouterr().out == "Round 1: 2 cases\n"
