import os
import shutil
import subprocess
import sys

import pytest

from kernelstudy.variants.toolchains.torch_extensions import forget_failed_builds

pytest.importorskip("torch")
pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("ninja"), reason="torch builds extensions with ninja"),
]

LOAD = """
import sys
from pathlib import Path
from kernelstudy.variants.failures import is_compilers
from kernelstudy.variants.toolchains.torch_extensions import own_extensions

def build():
    from torch.utils.cpp_extension import load_inline
    try:
        load_inline("e", sys.argv[2], no_implicit_headers=True, is_python_module=False)
    except RuntimeError as error:
        print("fell back" if is_compilers(error) and "missing" in str(error) else error)

with own_extensions(Path(sys.argv[1])):
    if sys.argv[3] == "imported":
        build()
if sys.argv[3] == "called":
    build()
"""


@pytest.mark.parametrize("when", ["imported", "called"])
def test_a_failed_build_is_not_repeated_until_its_source_changes(tmp_path, when):
    (log := tmp_path / "log").touch()
    (compiler := tmp_path / "g++").write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec g++ "$@"\n')
    compiler.chmod(0o755)

    def load(source):
        """Whether a new process fell back, and how often the source has been compiled so far."""
        command = [sys.executable, "-c", LOAD, tmp_path / "builds", source, when]
        said = subprocess.check_output(command, env=os.environ | {"CXX": str(compiler)})
        return b"fell back" in said, log.read_text().count("main.cpp")

    assert load("int f() { return missing; }") == (True, 1)
    assert load("int f() { return missing; }") == (True, 1)
    forget_failed_builds(tmp_path / "builds")
    assert load("int f() { return missing; }") == (True, 2)
    assert load("int f() { return 0; }") == (False, 3)
