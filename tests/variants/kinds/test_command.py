import json
import shutil
import subprocess

import psutil
import pytest
from studykit import ROOT, kernelstudy, runs, summary_rows, write_study

from kernelstudy.base.hashing import file_hash
from kernelstudy.store.folder import RunFolder

EXAMPLE = ROOT / "examples/program"
MISBEHAVING = {
    "boasts": ('print("ns", spent_ns', 'print("ns", 10**12', "by kernelstudy's own clock"),
    "microseconds": ('print("ns", spent_ns', 'print("ns", spent_ns // 1000', "own clock"),
    "quits": ('print("ns", spent_ns, flush=True)', "sys.exit(7)", "ended with status 7"),
    "wrong": ("out.tofile(", "(out + 1).tofile(", "wrong output: output[0, 0]"),
    "short": ("out.tofile(", "out[1:].tofile(", "output0.bin the wrong size"),
    "vandal": ("    out.tofile(", '    (w * 2).tofile("input1.bin"); out.tofile(', "the input w"),
    "deaf": ("    x = np.fromfile(", "    x = x if 'x' in dir() else np.fromfile(", "wrong output"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a program")
    subprocess.run(["c++", "-O2", "-o", folder / "rmsnorm", EXAMPLE / "rmsnorm.cpp"], check=True)
    source = (EXAMPLE / "rmsnorm.py").read_text()
    faulty = {f"{name}_py": source.replace(a, b) for name, (a, b, _) in MISBEHAVING.items()}
    entries = "".join(f"  {name}: {{command: [python, {name}.py]}}\n" for name in MISBEHAVING)
    text = f"""
name: programs
ops: rmsnorm
shapes: 17x65
variants:
  off: {{command: [./rmsnorm], env: {{SPLIT_SUM: 0}}}}
  on: {{command: [./rmsnorm], env: {{SPLIT_SUM: 1}}}}
  chatty: {{command: python chatty.py, env: {{EINSUM: 1}}}}
{entries}
compare: [{", ".join(f"{name}/off" for name in ["on", "chatty", *MISBEHAVING])}]
protocol: {{rounds: 1, blocks: 4, sample_ms: 0.05}}
"""
    chatty = source.replace("    out.tofile(", "    print('done')\n    out.tofile(")
    study = write_study(folder, text, chatty_py=chatty, **faulty)
    done = kernelstudy("run", study, "--out", folder)
    assert done.returncode == 1, done.stderr
    return folder


@pytest.mark.long
def test_the_two_examples_get_ratios(folder):
    on, chatty, *_ = summary_rows(folder)
    assert on["boundary"] == "native"
    assert float(on["ratio"]) > 0 and float(chatty["ratio"]) > 0


@pytest.mark.long
def test_the_binary_is_hashed_and_the_switch_reaches_it(folder):
    (run,) = runs(folder)
    provenance = json.loads((run / "provenance.json").read_text())
    (builds,) = provenance["builds"].values()
    assert builds["on"]["binary"] == builds["off"]["binary"] == file_hash(folder / "rmsnorm")
    off, on = provenance["identity"]["plan"]["variants"][:2]
    assert (off["env"], on["env"]) == ({"SPLIT_SUM": "0"}, {"SPLIT_SUM": "1"})
    outcomes = RunFolder(run).record("pilot", 0).cases[0].outcomes
    assert outcomes[0].output != outcomes[1].output  # the sums were taken in another order
    assert "SPLIT_SUM" in next(folder.glob("reports/*/*/tables.md")).read_text().replace("\\", "")


@pytest.mark.parametrize("name", MISBEHAVING)
@pytest.mark.long
def test_a_program_that_misbehaves_fails_alone(folder, name):
    (row,) = (row for row in summary_rows(folder) if row["numerator"] == name)
    assert row["verdict"] == "failed" and MISBEHAVING[name][2] in row["note"]


@pytest.mark.long
def test_no_program_outlives_the_run(folder):
    commands = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    assert not [command for command in commands if str(folder) in command]


@pytest.mark.parametrize(("program", "status"), [("./rmsnorm", 2), ("no-such-program", 3)])
def test_a_missing_program_is_named(tmp_path, program, status):
    study = shutil.copy(EXAMPLE / "cpp.yaml", tmp_path / "cpp.yaml")
    study.write_text(study.read_text().replace("./rmsnorm", program))
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == status and program in done.stderr
