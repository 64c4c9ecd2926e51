import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from studykit import ROOT, git_environment, runs

from kernelstudy import load_run


@pytest.mark.long
def test_the_tutorials_commands_lead_from_init_to_a_gate(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = git_environment() | {"PATH": path}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and (tmp_path / "gate.md").exists(), done.stdout + done.stderr

    gated, quick = sorted(map(load_run, runs(tmp_path)), key=lambda results: results.quick)
    assert (quick.quick, quick.summary[0].rounds, quick.failures) == (True, 6, ())
    assert (gated.quick, gated.failures) == (False, ()) and gated.summary[0].rounds in (8, 12)
    tidied = {
        name: "#pragma" not in next(gated.path.glob(f"sources/**/{name}/**/*.cpp")).read_text()
        for name in ("mine", "main")
    }
    assert tidied == {"mine": True, "main": False}
    slower = gated.summary[0].verdict == "slower"
    assert ("exit status 1" in done.stdout) == slower
    assert ("fails: slower" in (tmp_path / "gate.md").read_text()) == slower
