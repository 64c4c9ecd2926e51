"""What a process prints reaches its reader whole."""

import subprocess
import sys

from kernelstudy.engine.processes.printed import Printed

LINES = 50_000


def test_nothing_is_lost_that_a_process_prints_while_its_text_is_taken():
    printed, parts = Printed(), []
    script = f"import os\nfor n in range({LINES}): os.write(1, b'%d\\n' % n)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=printed.descriptor) as process:
        while process.poll() is None:
            parts.append(printed.take())
    text = "".join([*parts, printed.take()])
    assert text.splitlines() == list(map(str, range(LINES)))
    assert printed.take() == ""
