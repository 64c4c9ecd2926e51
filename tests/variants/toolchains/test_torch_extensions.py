import os
import shutil
import subprocess
import sys

import pytest

from kernelstudy.variants.toolchains.torch_extensions import own_extensions

pytest.importorskip("torch")

LOAD = """
import sys
from pathlib import Path
from torch.utils.cpp_extension import load_inline
from kernelstudy.variants.toolchains.torch_extensions import own_extensions

with own_extensions(Path(sys.argv[1])):
    try:
        load_inline("e", sys.argv[2], no_implicit_headers=True, is_python_module=False)
    except RuntimeError:
        sys.stdout.write("fell back")
"""


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("ninja"), reason="torch builds extensions with ninja")
def test_a_failed_build_is_not_repeated_until_its_source_changes(tmp_path):
    (log := tmp_path / "log").touch()
    (compiler := tmp_path / "g++").write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec g++ "$@"\n')
    compiler.chmod(0o755)

    def load(source):
        """Whether a new process fell back, and how often the source has been compiled so far."""
        command = [sys.executable, "-c", LOAD, tmp_path / "builds", source]
        said = subprocess.check_output(command, env=os.environ | {"CXX": str(compiler)})
        return b"fell back" in said, log.read_text().count("main.cpp")

    assert load("int f() { return missing; }") == (True, 1)
    assert load("int f() { return missing; }") == (True, 1)
    assert load("int f() { return 0; }") == (False, 2)


@pytest.mark.parametrize("state", ["failed", "interrupted earlier", "running elsewhere"])
def test_only_a_build_that_failed_in_this_load_is_marked(tmp_path, monkeypatch, state):
    """A variant may build in its first call, so a load can meet a build that is not its own."""

    def start_a_build():
        build.mkdir(parents=True)
        (build / "build.ninja").write_text("default e.so\n")

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", "")
    build = tmp_path / "variant" / "e"
    if state == "interrupted earlier":
        start_a_build()
    with own_extensions(build.parent):
        if state != "interrupted earlier":
            start_a_build()
        if state == "running elsewhere":
            (build / "lock").touch()
    assert any(build.glob("*.failed")) == (state == "failed")
