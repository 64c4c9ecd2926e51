"""Whatever a compiled variant is made from or loads is frozen or hashed."""

import subprocess
import sys

import pytest
from studykit import RMSNORM_CPP, SMALL_STUDY, git, write_study
from trustkit import needs_compiler, try_study

from kernelstudy.base.errors import InputError
from kernelstudy.base.hashing import file_hash
from kernelstudy.variants.toolchains.cxx import compiler_command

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
    spares = project.snapshot("cpp: libouter.so:f").spares
    assert spares["variants/a/libinner.so"].content == inner.read_bytes()


def test_a_prebuilt_kernel_loads_the_frozen_library_beside_it(tmp_path):
    inner = library(tmp_path / "libinner.so", RMSNORM_CPP)
    code = """extern "C" void rmsnorm(void *, void *);
        extern "C" void outer(void *buffers, void *dims) { rmsnorm(buffers, dims); }"""
    library(tmp_path / "libouter.so", code, f"-L{inner.parent}", "-linner", "-Wl,-rpath,$ORIGIN")
    study = write_study(tmp_path, SMALL_STUDY.replace("kernel.cpp:rmsnorm", "libouter.so:outer"))
    assert try_study(study, tmp_path / "elsewhere").passed("b")


@pytest.mark.parametrize("rpath", [None, "$ORIGIN"])
def test_two_libraries_that_the_loader_would_take_for_one_are_refused(project, rpath):
    wrapped(project.root / "old", 1, rpath)
    wrapped(project.root / "new", 2, rpath)
    with pytest.raises(InputError, match=r"'a' and 'b' .*libinner"):
        project.snapshot("cpp: ../old/libouter.so:f", "cpp: ../new/libouter.so:f")


def test_a_revision_does_not_load_the_working_trees_library(project):
    wrapped(project.root / "lib")
    git(project.root, "init", "-b", "main")
    git(project.root, "add", "lib")
    git(project.root, "commit", "-m", "first")
    entry = "cpp: ../lib/libouter.so:f, rev: main"
    assert "libinner.so of a" in project.versions(entry)
    wrapped(project.root / "lib", 2)
    with pytest.raises(InputError, match=r"libinner\.so .*working tree"):
        project.snapshot(entry)
