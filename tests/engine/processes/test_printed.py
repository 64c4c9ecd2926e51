"""What a process prints reaches its reader whole, unless it is very long."""

import os
import sys

import pytest

from kernelstudy.engine.processes.printed import KEPT_BYTES, Printed


def test_nothing_is_lost_that_is_printed_while_the_text_is_taken():
    printed, lines = Printed(), []

    def print_between_the_steps(frame, event, function):
        if event == "c_return" and frame.f_code is Printed.drain.__code__:
            lines.append(f"line {len(lines)}\n")
            os.write(printed.descriptor, lines[-1].encode())

    earlier = sys.getprofile()
    sys.setprofile(print_between_the_steps)
    try:
        text = printed.take()
    finally:
        sys.setprofile(earlier)
    assert lines
    assert text + printed.take() == "".join(lines)
    assert printed.take() == ""


@pytest.mark.parametrize("lines_at_once", [500, 4000, 9000])
def test_a_long_output_keeps_whole_lines_of_both_ends_and_does_not_fill_the_disk(lines_at_once):
    printed, lines = Printed(), [f"{number:0999}\n" for number in range(9000)]
    for start in range(0, len(lines), lines_at_once):
        os.write(printed.descriptor, "".join(lines[start : start + lines_at_once]).encode())
        printed.drain()
        assert os.fstat(printed.descriptor).st_size <= KEPT_BYTES
    kept = printed.take().splitlines(keepends=True)
    assert (kept[:1000], kept[-1000:]) == (lines[:1000], lines[-1000:])
    assert len(kept) < 3 * KEPT_BYTES / 1000 and len(set(kept) - set(lines)) == 1
    os.write(printed.descriptor, b"next")
    assert printed.take() == "next"
