"""Whatever a compiled variant is made from or loads is frozen or hashed."""

import subprocess
import sys

import pytest
from studykit import git
from trustkit import needs_compiler

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import file_hash
from kernelstudy.variants.toolchain import compiler_command

pytestmark = [needs_compiler, pytest.mark.skipif(sys.platform != "linux", reason="needs ldd")]


def library(file, code, *flags):
    file.parent.mkdir(parents=True, exist_ok=True)
    command = [compiler_command(), "-shared", "-fPIC", "-xc++", "-", "-o", file, *flags]
    subprocess.run(command, input=code.encode(), check=True)
    return file


def wrapped(folder, value=1, rpath=None):
    """libouter.so, behind which is the libinner.so that this returns."""
    inner = library(folder / "libinner.so", f"int inner() {{ return {value}; }}")
    flags = [f"-L{folder}", "-linner", f"-Wl,-rpath,{rpath or folder}"]
    library(folder / "libouter.so", "int inner(); int f() { return inner(); }", *flags)
    return inner


def test_further_sources_are_frozen_with_their_headers_and_the_entry_point_once(project):
    project.write({"bench/k.cpp": "", "lib/more.cpp": '#include "more.h"', "lib/more.h": "// h"})
    snapshot = project.snapshot("cpp: k.cpp:f, sources: [k.cpp, ../lib/more.cpp]")
    assert snapshot.study.variant("a").units == ("variants/a/lib/more.cpp",)
    assert snapshot.files["variants/a/lib/more.h"] == b"// h"


@pytest.mark.parametrize(
    "entry",
    [
        "cpp: ../lib/libouter.so:f",
        "cpp: k.cpp:f, flags: [-L../lib, -louter, \"'-Wl,-rpath,LIB'\"]",
        "python: k.py:f",
    ],
)
def test_a_library_behind_another_is_hashed(project, entry):
    inner = wrapped(project.root / "lib")
    loading = f"import ctypes; ctypes.CDLL({str(inner.parent)!r} + '/libouter.so')"
    project.write({"bench/k.cpp": "", "bench/k.py": loading})
    versions = project.versions(entry.replace("LIB", str(inner.parent)))
    assert versions["libinner.so of a"] == f"sha256 {file_hash(inner)}"
    assert not any(key.startswith(("libc.", "libstdc++")) for key in versions)


def test_a_library_that_is_found_beside_a_frozen_one_is_frozen(project):
    inner = wrapped(project.root / "bench", rpath="$ORIGIN")
    files = project.snapshot("cpp: libouter.so:f").files
    assert files["variants/a/libinner.so"] == inner.read_bytes()


def test_two_libraries_that_the_loader_would_take_for_one_are_refused(project):
    wrapped(project.root / "old", 1)
    wrapped(project.root / "new", 2)
    with pytest.raises(InputError, match="both would get the same one"):
        project.snapshot("cpp: ../old/libouter.so:f", "cpp: ../new/libouter.so:f")


def test_a_revision_does_not_load_the_working_trees_library(project):
    wrapped(project.root / "lib")
    git(project.root, "init", "-b", "main")
    git(project.root, "add", "lib")
    git(project.root, "commit", "-m", "first")
    entry = "cpp: ../lib/libouter.so:f, rev: main"
    assert "libinner.so of a" in project.versions(entry)
    wrapped(project.root / "lib", 2)
    with pytest.raises(InputError, match=r"loads .*libinner\.so from the working tree"):
        project.snapshot(entry)
