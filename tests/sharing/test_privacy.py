"""A run, its report and its bundle hold what the study used, and nothing private."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file
from studykit import ROOT, git, kernelstudy, runs
from trustkit import RMSNORM_PY

from kernelstudy.base.credentials import HOW_TO_PASS
from kernelstudy.base.errors import InputError
from kernelstudy.importing.importer import import_run
from kernelstudy.store.folder import RunFolder
from kernelstudy.study.freezing.snapshot import take_snapshot

STUDY = """\
name: private
ops: rmsnorm
shapes: 4x8
inputs: {w: "weights.safetensors:used"}
variants:
  packaged:  # the old password: PRIVATE-comment-1
    python: mine.kernel:rmsnorm
    arrays: numpy
    env: {SERVICE_TOKEN: "PRIVATE-\\x6citeral", LOGIN: $MY_LOGIN}
  local: {python: local.py:rmsnorm, arrays: numpy}
  chatty: {python: chatty.py:rmsnorm, arrays: numpy, env: {API_KEY: PRIVATE-printed}}
compare: [packaged/local, chatty/local]
protocol: {rounds: 2, blocks: 6, sample_ms: 0.05}
"""
PACKAGED = """
import importlib, os, pathlib

def rmsnorm(x, w):
    here = pathlib.Path(__file__).parent
    assert (here / ("table" + ".txt")).read_text() and (here / "licence.dat").read_text()
    assert (here / "args.pkl").read_bytes()
    assert os.environ["SERVICE_TOKEN"][-7:] == "literal" and os.environ["LOGIN"][-5:] == "shell"
    return importlib.import_module(".la" + "te", __package__).rmsnorm(x, w)

def elsewhere():
    from . import other_hardware
"""
CHATTY = """
import os

def rmsnorm(x, w):
    print(os.environ["API_KEY"])
    raise RuntimeError("refused " + os.environ["API_KEY"])
"""
FILES = {
    ".gitignore": "*.dat\nsettings.py\n",
    "study.yaml": STUDY,
    "local.py": f"NAMES = '.env', 'notes.txt'\n{RMSNORM_PY}",
    "chatty.py": CHATTY,
    ".env": "PRIVATE-hidden",
    "notes.txt": "PRIVATE-named",
    "mine/__init__.py": "",
    "mine/kernel.py": PACKAGED,
    "mine/late.py": RMSNORM_PY,
    "mine/other_hardware.py": "",
    "mine/settings.py": "x = 'PRIVATE-module'",
    "mine/table.txt": "1 2",
    "mine/licence.dat": "PRIVATE-opened",
    "mine/unused.dat": "PRIVATE-unopened",
    "mine/args.pkl": pickle.dumps({"hub": "https://bob:PRIVATE-pickled@example.org"}),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        f: gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A project, the folder of its run, and all that the command printed."""
    project, out = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("out")
    write(project, FILES)
    tensors = {"used": np.ones(8, "f4"), "other": np.frombuffer(b"PRIVATE-", "u1")}
    save_file(tensors, project / "weights.safetensors", {"note": "PRIVATE-metadata"})
    git(project, "init")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MY_LOGIN", "PRIVATE-shell")
        done = kernelstudy("run", project / "study.yaml", "--out", out)
    assert "failed: chatty." in done.stderr, done.stdout + done.stderr
    return project, out, done.stdout + done.stderr


def test_nothing_private_is_stored_or_shown(made, tmp_path, command):
    project, out, printed = made
    assert command("bundle", *runs(out), "--out", tmp_path / "run.zip")[0] == 0
    zipfile.ZipFile(tmp_path / "run.zip").extractall(tmp_path / "bundle")
    shared = contents(tmp_path / "bundle")
    assert [f for f, data in (contents(out) | shared).items() if b"PRIVATE-" in data] == []
    assert [f for f, data in shared.items() if bytes(project.parent) in data] == []
    assert "PRIVATE-" not in printed


def test_what_is_imported_or_opened_is_kept_and_a_private_file_only_by_its_hash(made):
    provenance = RunFolder(*runs(made[1])).provenance()

    def names(files):
        return {name.rpartition("/")[2] for name in files if "/mine/" in name}

    assert names(provenance.identity.sources) == {"__init__.py", "kernel.py", "other_hardware.py"}
    assert names(provenance.opened) == {"late.py", "table.txt"} and len(provenance.opened) == 2
    assert names(provenance.withheld) == {"licence.dat", "args.pkl"}
    assert len(provenance.withheld) == 2
    env = provenance.identity.plan.variant("packaged").env
    assert env == {"SERVICE_TOKEN": "$SERVICE_TOKEN", "LOGIN": "$MY_LOGIN"}


def test_reproduce_names_what_it_lacks_and_runs_once_it_has_it(made, tmp_path, monkeypatch):
    project, out, _ = made
    again = ("reproduce", *runs(out), "--out", tmp_path)
    done = kernelstudy(*again)
    assert done.returncode == 3 and "licence.dat" in done.stderr
    monkeypatch.setenv("SERVICE_TOKEN", "another-literal")
    monkeypatch.setenv("MY_LOGIN", "another-shell")
    supplied = (f"--supply={project}/mine/{name}" for name in ("licence.dat", "args.pkl"))
    done = kernelstudy(*again, *supplied)
    assert "$API_KEY" in done.stdout and "failed: chatty." in done.stderr
    before, after = (RunFolder(*runs(folder)).provenance() for folder in (out, tmp_path))
    assert (after.opened, after.withheld) == (before.opened, before.withheld)


def test_a_source_that_names_the_home_folder_runs_and_reproduces_without_it(tmp_path, monkeypatch):
    home, program = tmp_path / "PRIVATE-ada", (ROOT / "examples/program/rmsnorm.py").read_text()
    opening = f"open({str(home / 'there')!r}).close()  # or /scratch/{home.name}/there\n"
    study = (
        "{name: s, ops: rmsnorm, shapes: 4x8, boundaries: e2e, compare: a/b, "
        "protocol: {rounds: 1, blocks: 2, sample_ms: 0.05}, variants: "
        "{a: {python: k.py:rmsnorm, arrays: numpy}, "
        "b: {command: [python, p.py], env: {EINSUM: 0}}}}"
    )
    naming = "import os\nopen(os.path.join(os.path.dirname(__file__), 't.txt')), 'notes.txt'\n"
    files = {"there": "", "s.yaml": study, "t.txt": str(home), "notes.txt": "PRIVATE-named"}
    write(home, files | {"k.py": opening + RMSNORM_PY, "p.py": naming + program})
    monkeypatch.setenv("HOME", str(home))
    done = kernelstudy("run", home / "s.yaml", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    (run,) = runs(tmp_path / "out")
    assert list(RunFolder(run).provenance().opened) == ["variants/b/t.txt"]
    shared = contents(run) | contents(tmp_path / "out/reports")
    assert [file for file, data in shared.items() if b"PRIVATE-" in data] == []
    done = kernelstudy("reproduce", run, "--out", tmp_path / "again")
    assert done.returncode == 0, done.stdout + done.stderr


def snapshot(folder, entry, **files):
    text = f"name: s\nops: rmsnorm\nshapes: 4x8\ncompare: a/b\nvariants:\n  a: {{{entry}}}\n"
    write(folder, {"s.yaml": text + "  b: {baseline: copy}\n", "k.py": "", "k.cpp": ""} | files)
    return take_snapshot(folder / "s.yaml")


@pytest.mark.parametrize(
    "entry",
    [
        "command: [prog, --token, PRIVATE-1234]",
        "command: prog --password=PRIVATE-",
        "cpp: k.cpp:f, flags: [-O2, -DAPI_KEY=PRIVATE-]",
        "python: k.py:f, params: {secret: PRIVATE-}",
        "python: k.py:f, sweep: {url: [a, 'https://bob:PRIVATE-@example.org']}",
        "python: token.py:f",
    ],
)
def test_a_credential_that_would_have_to_be_stored_is_refused_with_the_way(tmp_path, entry):
    with pytest.raises(InputError, match=r"(s\.yaml:6|token\.py:1): ") as raised:
        snapshot(tmp_path, entry, **{"token.py": f"x = 'hf_{'a' * 34}'"})
    assert HOW_TO_PASS in str(raised.value) and "PRIVATE-" not in str(raised.value)


@pytest.mark.parametrize(
    "data",
    [
        b"\x7fELF\0\0hf_" + b"aB" * 17 + b"\0",
        pickle.dumps(["sk-" + "aB3" * 16]),  # its length, 51, is stored as the character "3"
        ("TOKEN=ghp_" + "aB3" * 12).encode("utf-16"),
    ],
    ids=["program", "pickle", "utf-16"],
)
def test_a_binary_with_a_credential_is_not_frozen(tmp_path, data):
    with pytest.raises(InputError, match=r"t\.bin(:1)?: .*credential"):
        snapshot(tmp_path, "python: k.py:f, files: t.bin", **{"t.bin": data})


def test_pixels_that_spell_a_token_are_frozen(tmp_path):
    np.save(image := io.BytesIO(), np.array([0, 104, 102, 95, *[101, 103] * 17], np.uint8))
    found = snapshot(tmp_path, "python: k.py:f, files: t.npy", **{"t.npy": image.getvalue()})
    assert found.files["variants/a/t.npy"] == image.getvalue()


def test_a_variable_that_is_not_set_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"s\.yaml:6: \$NEVER_SET "):
        snapshot(tmp_path, "python: k.py:f, env: {X: $NEVER_SET}")


def test_an_ignored_file_that_the_study_names_is_frozen(tmp_path):
    git(tmp_path, "init")
    found = snapshot(tmp_path, "python: k.py:f, files: t.dat", **{".gitignore": "*", "t.dat": "1"})
    assert found.files["variants/a/t.dat"] == b"1"


def test_imported_command_lines_lose_their_paths_and_credentials_but_stay_apart(tmp_path):
    old, new = (f"/srv/{at}/prog --token PRIVATE-{n}" for n, at in enumerate("ab"))
    results = [{"command": line, "times": [1, 2, 3, 4, 5, 6]} for line in (old, new)]
    (tmp_path / "times.json").write_text(json.dumps({"results": results}))
    run = import_run([tmp_path / "times.json"], [f"{new}/{old}"], tmp_path / "out")
    assert not any(b"PRIVATE-" in data or b"/srv" in data for data in contents(run).values())
    assert RunFolder(run).provenance().identity.plan.compare == (
        ("prog --token [hidden] #2", "prog --token [hidden] #1"),
    )
