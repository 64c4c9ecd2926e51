"""What a Python variant does to its process reaches no other variant."""

import subprocess
import sys

import numpy as np
import pytest
from studykit import RMSNORM_CPP, runs, write_study
from trustkit import RMSNORM_PY, needs_compiler, read_document, try_study

from kernelstudy.base.errors import MissingError

PATCHES = """
import builtins, os, sys, time

os.environ["LEFT_BEHIND"], builtins.left_behind = "1", True
sys.path.append("left-behind")
np.seterr(all="ignore")
exact, np.cbrt = np.cbrt, None
"""
INNOCENT = """
import builtins, os, sys

plain = rmsnorm

def rmsnorm(x, w):
    assert "LEFT_BEHIND" not in os.environ and not hasattr(builtins, "left_behind")
    assert "left-behind" not in sys.path and np.cbrt and np.geterr()["divide"] == "warn"
    return plain(x, w)
"""
SEES_ITS_ENV = """
import os

assert os.environ["CHOICE"] == "mine"
"""
KEEPS_A_THREAD = """
import pathlib, threading, time

def tick():
    while True:
        time.sleep(0.002)
        with open("ticks", "a") as ticks:
            ticks.write(".")

threading.Thread(target=tick, daemon=True).start()
"""
WATCHES_THE_THREAD = """
import os, time

plain = rmsnorm

def rmsnorm(x, w):
    time.sleep(0.001)  # a signal takes a moment
    before = os.path.exists("ticks") and os.path.getsize("ticks")
    time.sleep(0.005)
    assert before == (os.path.exists("ticks") and os.path.getsize("ticks"))
    return plain(x, w)
"""


def study_of(folder, protocol="", keys=None, **sources):
    entries = "".join(
        f"  {name}: {{python: {name}.py:rmsnorm, arrays: numpy, {(keys or {}).get(name, '')}}}\n"
        for name in sources
    )
    text = (
        f"name: apart\nops: rmsnorm\nshapes: 3x17\nvariants:\n{entries}"
        f"compare: {'/'.join(list(sources)[:2])}\n"
        f"protocol: {{blocks: 2, sample_ms: 0.02, {protocol}}}\n"
    )
    return write_study(folder, text, **{f"{n}_py": RMSNORM_PY + s for n, s in sources.items()})


@pytest.mark.parametrize("protocol", ["", "fork: false"])
def test_patches_paths_and_modes_stay_with_their_variant(tmp_path, protocol):
    study = study_of(tmp_path, protocol, patches=PATCHES, innocent=INNOCENT)
    tried = try_study(study, tmp_path)
    assert tried.passed("innocent") and tried.passed("patches") and tried.passed("twin")


def test_env_reaches_its_own_variant_alone(tmp_path):
    other = "import os\nassert 'CHOICE' not in os.environ"
    study = study_of(tmp_path, "", {"own": "env: {CHOICE: mine}"}, own=SEES_ITS_ENV, other=other)
    tried = try_study(study, tmp_path)
    assert tried.passed("own") and tried.passed("other")


def test_a_sleeping_thread_does_not_wake_in_another_variants_turn(tmp_path):
    study = study_of(tmp_path, watches=WATCHES_THE_THREAD, ticks=KEEPS_A_THREAD)
    tried = try_study(study, tmp_path)
    assert tried.passed("watches") and tried.passed("ticks")
    assert (tmp_path / "builds/ticks").read_text()


def test_two_variants_import_their_own_libraries_of_one_name(tmp_path):
    sources = {}
    for name, factor in (("right", 1), ("zeros", 0)):
        (library := tmp_path / "libraries" / name).mkdir(parents=True)
        (library / "scaling.py").write_text(f"FACTOR = {factor}")
        sources[name] = (
            f"import sys\nsys.path.insert(0, {str(library)!r})\nimport scaling\n"
            "plain = rmsnorm\ndef rmsnorm(x, w): return plain(x, w) * np.float32(scaling.FACTOR)"
        )
    tried = try_study(study_of(tmp_path / "study", **sources), tmp_path)
    assert tried.passed("right") and tried.fault("zeros").cause == "wrong"


def test_an_exception_names_the_users_file_and_line(tmp_path):
    raises = "def rmsnorm(x, w):\n    return {}['missing']"
    tried = try_study(study_of(tmp_path, fine="", raises=raises), tmp_path)
    line = len(RMSNORM_PY.splitlines()) + 2
    assert tried.fault("raises").message == f"raised KeyError at raises.py:{line}: 'missing'"


def test_torchs_default_dtype_and_flags_stay_with_their_variant(tmp_path):
    pytest.importorskip("torch")
    call = "def f(x, w):\n    {}\n    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-5)\n"
    sets = "torch.set_default_dtype(torch.float64)\ntorch.backends.mkldnn.enabled = False\n"
    looks = "assert torch.empty(1).dtype == torch.float32 and torch.backends.mkldnn.enabled"
    text = """{name: torch, ops: rmsnorm, shapes: 3x17, compare: sets/looks,
      variants: {sets: {python: "sets.py:f"}, looks: {python: "looks.py:f"}},
      protocol: {blocks: 2, sample_ms: 0.02}}"""
    files = {"sets_py": sets + call.format("pass"), "looks_py": call.format(looks)}
    study = write_study(tmp_path, text, **{k: f"import torch\n{v}" for k, v in files.items()})
    tried = try_study(study, tmp_path)
    assert tried.passed("sets") and tried.passed("looks")


def bare_python(folder, *packages):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if packages:
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q"]
        subprocess.run([*pip, *packages], check=True)
    return f"interpreter: {folder / 'bin/python'}"


def test_an_interpreter_without_numpy_is_named(tmp_path):
    study = study_of(tmp_path, "", {"own": bare_python(tmp_path / "venv")}, own="", other="")
    with pytest.raises(MissingError, match=r"'own'.*(NumPy|numpy)"):
        try_study(study, tmp_path)


@pytest.mark.system
def test_two_versions_of_numpy_run_side_by_side(tmp_path, command):
    keys = {"old": bare_python(tmp_path / "venv", "numpy==1.26.4")}
    old, new = (f"assert np.__version__ == '{version}'" for version in ("1.26.4", np.__version__))
    study = study_of(tmp_path, "rounds: 2", keys, old=old, new=new)
    status, printed = command("run", study, "--out", tmp_path)
    assert status == 0, printed
    versions = read_document(runs(tmp_path)[0] / "provenance.json")["identity"]["versions"]
    assert (versions["numpy of old"], versions["numpy"]) == ("1.26.4", np.__version__)


@needs_compiler
@pytest.mark.parametrize("fork", ["true", "false"])
def test_on_a_cpu_at_e2e_every_variant_has_a_process_of_its_own(tmp_path, fork):
    pytest.importorskip("torch")
    text = f"""{{name: mixed, ops: rmsnorm, shapes: 3x17, boundaries: [e2e, native],
      compare: a/eager,
      variants: {{a: {{cpp: "a.cpp:rmsnorm"}}, b: {{python: "b.py:rmsnorm", arrays: numpy}},
        eager: {{baseline: torch}}, copy: {{baseline: copy}}}},
      protocol: {{blocks: 2, sample_ms: 0.02, fork: {fork}}}}}"""
    tried = try_study(write_study(tmp_path, text, a_cpp=RMSNORM_CPP, b_py=RMSNORM_PY), tmp_path)
    apart = [{o.variant: o.own_process for o in case.outcomes if o.live} for case in tried.round]
    assert apart == [
        dict.fromkeys(["a", "b", "eager", "copy", "twin"], True),
        dict.fromkeys(["a", "copy", "twin"], False),
    ]
