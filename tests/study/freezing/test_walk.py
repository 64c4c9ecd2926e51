"""Whatever a Python variant imports is frozen, hashed or named by its version."""

import os
import platform

import msgspec
import pytest

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.pipeline.run_names import name_run
from kernelstudy.study.freezing.public_plan import public_plan
from kernelstudy.variants.versions import tool_versions

OWN = "python: k.py:f, VENV"


def test_of_an_editable_package_what_is_imported_is_frozen_and_the_rest_is_spare(project):
    project.install_editable("mine", "src")
    project.write(
        {
            "bench/k.py": "def f():\n  from mine import inner",
            "src/mine/__init__.py": "",
            "src/mine/inner.py": "import further",
            "src/mine/data/table.txt": "1 2",
            "src/mine/template.py": "{{ not Python",
            "src/mine/__pycache__/inner.pyc": "",
            "src/mine.egg-info/top_level.txt": "mine",
            "src/further.py": "x = 1",
            "src/unused.py": "",
        }
    )
    snapshot = project.snapshot(OWN)
    packages = snapshot.study.variant("a").packages
    inside = {n.removeprefix(packages["mine"]) for n in snapshot.files if packages["mine"] in n}
    assert inside == {"/__init__.py", "/inner.py"}
    spares = {name.removeprefix(packages["mine"]) for name in snapshot.spares}
    assert spares == {"/data/table.txt", "/template.py"}
    assert set(packages) == {"mine", "further"} and snapshot.files[packages["further"]] == b"x = 1"


def test_pythonpath_counts_from_the_shell_and_from_each_variants_env(project, monkeypatch):
    project.write({"bench/k.py": "import lib", "old/lib.py": "old = 1", "new/lib.py": "new = 1"})
    monkeypatch.setenv("PYTHONPATH", str(project.root / "new"))
    found = project.packages("python: k.py:f", "python: k.py:f, env: {PYTHONPATH: ../old}")
    assert found == {"a": {"lib": "new = 1"}, "b": {"lib": "old = 1"}}


@pytest.mark.parametrize(
    "code",
    [
        "import sys; sys.path.insert(0, FOLDER)\nimport lib",
        "import sys; sys.path.append(FOLDER); import lib; sys.path.pop()",
        "from sys import path; path.insert(0, FOLDER[::-1][::-1])\ndef f():\n  import lib",
        "import site; site.addsitedir(FOLDER); __import__('l' + 'ib')",
        "import sys; sys.path.insert(0, '../mine'); import lib",
        "import sys, os; sys.path[:0] = [f'{os.path.dirname(__file__)}/../mine']; import lib",
        "import sys, pathlib\ndef f():\n"
        "  sys.path.append(str(pathlib.Path(__file__).parents[1] / 'mine')); import lib",
        "import sys; sys.path.insert(0, FOLDER); raise SystemExit\nimport lib",
    ],
)
def test_a_folder_that_the_code_puts_on_its_path_is_followed(project, code):
    code = code.replace("FOLDER", repr(str(project.root / "mine")))
    project.write({"bench/k.py": code, "mine/lib/__init__.py": "mine = 1"})
    assert project.packages(OWN)["a"] == {"lib": "mine = 1"}
    assert not list(project.root.glob("[bm]*/**/__pycache__"))


def test_a_downloaded_source_in_a_cache_folder_is_frozen(project):
    folder = str(project.root / ".cache/hub")
    code = f"import sys; sys.path.insert(0, {folder!r}); __import__('l' + 'ib')"
    project.write({"bench/k.py": code, ".cache/hub/lib/__init__.py": "downloaded = 1"})
    assert project.packages(OWN)["a"] == {"lib": "downloaded = 1"}


def test_two_variants_keep_their_own_library_of_one_name_over_an_installed_one(project):
    project.install("lib", "1.0", {"lib/__init__.py": "installed = 1"})
    for name in "ab":
        code = f"import sys; sys.path.insert(0, {str(project.root / name)!r}); import lib"
        project.write({f"bench/{name}.py": code, f"{name}/lib/__init__.py": f"{name} = 1"})
    found = project.packages("python: a.py:f, VENV", "python: b.py:f, VENV")
    assert found == {"a": {"lib": "a = 1"}, "b": {"lib": "b = 1"}}


def test_a_file_that_is_loaded_by_its_path_is_hashed(project):
    code = (
        "import importlib.util as u\n"
        f"spec = u.spec_from_file_location('any', {str(project.root)!r} + '/far/away.py')\n"
        "spec.loader.exec_module(u.module_from_spec(spec))"
    )
    project.write({"bench/k.py": code, "far/away.py": "x = 1"})
    before = project.versions(OWN)["away.py of a"]
    project.write({"far/away.py": "x = 2"})
    assert project.versions(OWN)["away.py of a"] != before


def test_a_distribution_is_recorded_by_its_own_name_with_what_it_requires(project):
    project.install("Duck-Kernels", "0.3", {"duck/__init__.py": ""}, requires=["pond>=1", "mine"])
    project.install("pond", "2.1", {"water.py": ""})
    project.install_editable("mine", "src")
    project.write({"bench/k.py": "import duck", "src/mine.py": "x = 1"})
    versions = project.versions(OWN)
    assert (versions["Duck-Kernels of a"], versions["pond of a"]) == ("0.3", "2.1")
    assert project.packages(OWN)["a"] == {"mine": "x = 1"}


def test_an_edit_to_an_installed_distribution_changes_its_version(project):
    project.install("lib", "1.0", {"lib/__init__.py": "x = 1"})
    project.write({"bench/k.py": "import lib"})
    file = project.root / project.site / "lib/__init__.py"
    later = (file.stat().st_mtime + 60,) * 2
    os.utime(file, later)
    assert project.versions(OWN)["lib of a"] == "1.0"
    file.write_text("x = 2")
    os.utime(file, later)
    assert project.versions(OWN)["lib of a"].startswith("1.0 sha256 ")


def test_a_copy_installed_from_a_folder_is_frozen_since_its_version_says_nothing(project):
    project.install("mine", "1.0", {"mine/__init__.py": "copied = 1"}, source=".")
    project.write({"bench/k.py": "import mine"})
    assert project.packages(OWN)["a"] == {"mine": "copied = 1"}


def test_a_compiled_package_stays_in_place_and_is_hashed(project):
    project.install_editable("mine", "src")
    project.write({"bench/k.py": "import mine", "src/mine/__init__.py": "", "src/mine/_c.so": "1"})
    before = project.versions(OWN)["mine of a"]
    project.write({"src/mine/_c.so": "2"})
    assert project.versions(OWN)["mine of a"] != before
    assert project.packages(OWN)["a"] == {}


def test_a_package_with_an_extension_beside_the_kernel_is_used_where_it_is(project):
    project.write({"bench/k.py": "import mine", "bench/mine/__init__.py": "from . import _c"})
    project.write({"bench/mine/_c.abi3.so": ""})
    variant = project.snapshot(OWN).study.variant("a")
    assert variant.packages == {"mine": str(project.root / "bench/mine")}


def test_a_folder_that_is_installed_under_another_name_is_frozen_under_that_name(project):
    project.write({"bench/k.py": "import mine", "source/__init__.py": "x = 1"})
    (project.root / project.site / "mine").symlink_to(project.root / "source")
    snapshot = project.snapshot(OWN)
    place = snapshot.study.variant("a").packages["mine"]
    assert place.endswith("/mine") and snapshot.files[f"{place}/__init__.py"] == b"x = 1"


def test_a_source_that_a_string_names_by_its_full_path_is_hashed(project):
    project.write({"bench/k.py": f"SOURCE = {str(project.root / 'k.cu')!r}", "k.cu": "// 1"})
    assert project.versions(OWN)["k.cu of a"] == f"sha256 {bytes_hash(b'// 1')}"


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        ("python: k.py:f", "def f():\n  return open('ROOT/far/t.txt')"),
        ("python: k.py:f", "import os\nopen(os.path.join('ROOT', 'far', 't.txt'))"),
        ("python: k.py:f", "from folders import FAR\nopen(f'{FAR}/t.txt')"),
        ("python: k.py:f", "import pathlib\nopen(pathlib.Path.home() / 'far/t.txt')"),
        ("python: k.py:f", "import os\nopen(os.environ['HOME'] + '/far/t.txt')"),
        ("python: k.py:f, params: {table: ROOT/far/t.txt}", ""),
        ("python: k.py:f, env: {FOLDER: ROOT/far}", "NAME = 't.txt'"),
        ("cpp: k.cpp:f", 'auto table = fopen("ROOT/far/t.txt", "r");'),
        ("command: ['true', --table=ROOT/far/t.txt]", ""),
    ],
)
def test_an_edit_to_a_file_that_is_opened_by_its_full_path_names_another_run(
    project, monkeypatch, entry, code
):
    def identity(text):
        project.write({"far/t.txt": text})
        return name_run(project.snapshot(entry), lambda: b"mark").identity

    monkeypatch.setenv("HOME", root := str(project.root))
    entry, code = entry.replace("ROOT", root), code.replace("ROOT", root)
    code += '\nSTATE = "/proc/uptime";'
    project.write(
        {"bench/k.py": code, "bench/k.cpp": code, "bench/folders.py": f"FAR = '{root}/far'"}
    )
    first = identity("1")
    assert identity("2") != first == identity("1")
    assert bytes_hash(b"1") not in msgspec.json.encode(first).decode()


def test_the_program_that_starts_the_command_does_not_name_the_run(project, monkeypatch):
    project.write({"bench/k.py": "SEPARATOR = '_'", "launcher": ""})
    monkeypatch.setenv("_", str(project.root / "launcher"))
    assert not project.snapshot("python: k.py:f").outside


def test_each_variant_has_the_versions_of_its_own_interpreter_and_env(project):
    project.install("numpy", "1.26.4", {"numpy/__init__.py": ""})
    project.install("numpy", "2.0.1", {"numpy/__init__.py": ""}, into="target")
    project.write({"bench/k.py": "import numpy"})
    versions = project.versions(OWN, "python: k.py:f, env: {PYTHONPATH: ../target}")
    assert (versions["numpy of a"], versions["numpy of b"]) == ("1.26.4", "2.0.1")
    assert versions["python of a"] == platform.python_version() and "torch of a" not in versions


def test_the_public_plan_holds_no_path_of_this_machine(project):
    project.write({"bench/k.py": "import ext, lib", "bench/ext.so": "", "old/lib.py": ""})
    snapshot = project.snapshot(f"{OWN}, env: {{PYTHONPATH: ../old}}")
    variant = snapshot.study.variant("a")
    assert variant.interpreter == str(project.root / "venv/bin/python")
    assert variant.packages["ext"] == str(project.root / "bench/ext.so")
    public = public_plan(snapshot.study)
    assert project.root.parent.name not in msgspec.json.encode(public).decode()
    with pytest.raises(MissingError, match=r"'a'.*`interpreter`"):
        tool_versions(public, ())


@pytest.mark.parametrize("folder", ["src", "bench"])
def test_an_entry_point_may_name_a_package(project, folder):
    project.install_editable("mine", "src")
    project.write({f"{folder}/mine/__init__.py": "x = 1", f"{folder}/mine/norms.py": ""})
    entry = "python: mine.norms:rms, VENV"
    assert project.snapshot(entry).study.variant("a").source == {"rmsnorm": "mine.norms:rms"}
    assert project.packages(entry)["a"] == {"mine": "x = 1"}


def test_an_operators_own_imports_name_the_run(project, monkeypatch):
    operator = "import exact\ninputs = lambda M, N: {'x': (M, N)}\nreference = exact.f"
    project.write({"bench/double.py": operator, "lib/exact.py": "f = lambda x: x + x"})
    monkeypatch.setenv("PYTHONPATH", str(project.root / "lib"))
    monkeypatch.syspath_prepend(project.root / "lib")
    before = project.versions("baseline: copy", ops="double.py")["exact"]
    project.write({"lib/exact.py": "f = lambda x: 2 * x"})
    assert project.versions("baseline: copy", ops="double.py")["exact"] != before


@pytest.mark.parametrize(
    ("entry", "error", "words"),
    [
        ("python: absent.norms:f", InputError, "s.yaml:6: no package 'absent'"),
        ("python: a-b:f", InputError, "s.yaml:6: .* package.module:function"),
        ("python: k.py:f, interpreter: ../venv", InputError, "s.yaml:6: no such program"),
        ("python: k.py:f, interpreter: python0", MissingError, "s.yaml:6: python0 is not on"),
        ("python: k.py:f, interpreter: 'false'", MissingError, "/false: "),
        ("baseline: torch, VENV", InputError, "s.yaml:6: .* takes no `interpreter`"),
    ],
)
def test_a_mistake_is_named(project, entry, error, words):
    project.write({"bench/k.py": "import numpy"})
    with pytest.raises(error, match=words):
        project.snapshot(entry)


def test_a_helper_whose_name_is_computed_on_import_is_frozen(project):
    code = "import importlib\nf = importlib.import_module(f'impl_{1 + 1}').f"
    project.write({"bench/k.py": code, "bench/impl_1.py": "f = 1", "bench/impl_2.py": "f = 2"})
    assert project.packages(OWN)["a"] == {"impl_2": "f = 2"}
