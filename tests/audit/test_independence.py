"""Checking a run takes no peer, no compiler, and nothing that the run itself holds."""

import os
import subprocess
import sys

import pytest
from trustkit import needs_compiler, real_run

WATCHED = """
import importlib, pkgutil, sys
from kernelstudy.cli.main import main

run, out = sys.argv[1:]

def refuse(event, arguments):
    if event == "pickle.find_class" or event in ("exec", "ctypes.dlopen") and run in str(arguments):
        sys.exit(f"{event}: {arguments}")

sys.addaudithook(refuse)
for name in ("audit", "method", "report"):
    package = importlib.import_module(f"kernelstudy.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"kernelstudy.{name}."):
        importlib.import_module(module.name)
assert main(["audit", run, "--require", "full"]) == 0
main(["report", run, "--out", out])
assert not {"torch", "triton", "mlx"} & {*sys.modules}
"""


@pytest.mark.long
@needs_compiler
def test_audit_and_report_load_no_peer_and_run_nothing_of_the_run(tmp_path, tmp_path_factory):
    run = real_run(tmp_path_factory.getbasetemp())
    command = [sys.executable, "-c", WATCHED, str(run), str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": ""})
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.rglob("index.html"))
