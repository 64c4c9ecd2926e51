"""What a process prints reaches its reader whole."""

import os
import sys

from kernelstudy.engine.processes.printed import Printed


def test_nothing_is_lost_that_is_printed_while_the_text_is_taken():
    printed, lines = Printed(), []

    def print_between_the_steps(frame, event, function):
        if event == "c_return" and frame.f_code is Printed.take.__code__:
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
