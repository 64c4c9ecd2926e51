"""`params: auto`, `calibrate` and `plan`, as a user meets them."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from plannerkit import calibration
from reportkit import MACHINE, case, invent, variant
from studykit import kernelstudy, runs, write_study
from trustkit import needs_compiler, read_document

from kernelstudy.audit.auditing import audit_run
from kernelstudy.cli.main import main
from kernelstudy.devices.machine import describe_machine
from kernelstudy.planner import store
from kernelstudy.planner.fitting import observations
from kernelstudy.planner.model import choose
from kernelstudy.variants.versions import compiler_version

pytestmark = needs_compiler
STUDY = """\
name: planned
ops: [rmsnorm, swiglu]
shapes: [17x65]
variants:
  planner: {kernel: cpu, params: auto}
  best:
    kernel: cpu
    params: {mapping: shared_row, contiguous: true, grain: 1/1}
    sweep: {width: [2, 4, 8]}
compare: [planner/best]
protocol: {rounds: 1, blocks: 6, sample_ms: 0.05, selection_rounds: 1}
"""


@pytest.fixture
def calibrated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    costs = calibration(describe_machine("cpu"), compiler_version())
    return costs, store.save(costs)


def tables(out):
    (file,) = out.glob("reports/*/*/tables.md")
    return file.read_text()


@pytest.mark.long
def test_auto_times_the_planners_choice_and_the_report_scores_it(tmp_path, calibrated):
    costs, file = calibrated
    done = kernelstudy("run", write_study(tmp_path, STUDY), "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    audited = audit_run(run := runs(tmp_path)[0])
    for history in audited.run.histories():
        assert history.rounds[0].outcome("planner").params == choose(costs, history.case, 1)[0]
    assert read_document(run / "sources/calibrations/planner.json") == read_document(file)
    for split, summary in zip(("sizes", "operators"), audited.summary.cases, strict=True):
        regret = f"{100 * (summary.comparisons[0].ratio - 1):.1f}%"
        assert f"| held-out {split} | native | planner/best | 1 | {regret} |" in tables(tmp_path)
        assert re.search(rf"\| held-out {split} \| native \| 3 \| \d+% ", tables(tmp_path))
    assert [len(found.times_ns) for found in observations(audited)] == [3, 3]

    refused = kernelstudy("calibrate", run)
    assert refused.returncode == 2 and "cpu-native-costs" in refused.stderr
    assert read_document(file)["runs"] == ["costs/1"]


@pytest.mark.long
def test_without_a_calibration_the_general_rules_apply_and_it_says_so(tmp_path, request):
    text = re.sub(r"  best:\n(    .*\n)+", "  best: {kernel: cpu}\n", STUDY).replace(", swiglu", "")
    done = kernelstudy("run", write_study(tmp_path, text), "--out", tmp_path)
    assert done.returncode == 0 and "general rules" in done.stdout
    assert "no calibration" in tables(tmp_path)
    (builds,) = audit_run(runs(tmp_path)[0]).run.provenance.builds.values()
    assert not [word for word in builds["planner"].command if word.startswith("-DWIDTH")]

    request.getfixturevalue("calibrated")  # a reproduction keeps the rules all the same
    assert kernelstudy("reproduce", runs(tmp_path)[0], "--out", tmp_path / "again").returncode == 0
    assert "no calibration" in tables(tmp_path / "again")


def test_an_operator_that_the_model_lacks_keeps_the_general_rules(tmp_path, calibrated):
    text = re.sub(r"  best:\n(    .*\n)+", "  best: {kernel: cpu}\n", STUDY)
    study = write_study(tmp_path, text.replace("rmsnorm, swiglu", "ragged_rmsnorm"))
    done = kernelstudy("run", study, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    auto = audit_run(runs(tmp_path)[0]).run.plan.variant("planner").auto
    assert auto.calibration and not auto.chosen


def test_calibrate_refuses_the_times_of_a_variants_own_compiler(monkeypatch, capsys):
    swept = variant("a", shipped=True, compiler="clang++", sweep={"width": (2, 4)})
    audited = invent({case(): {"a": 1, "b": 2}}, "a/b", variants=[swept])
    audited.run.provenance.identity.versions.update({"compiler": "g", "compiler clang++": "c"})
    opened = nullcontext(SimpleNamespace(audited=audited))
    monkeypatch.setattr("kernelstudy.sharing.bundles.open_run", lambda _: opened)
    monkeypatch.setattr("kernelstudy.devices.machine.describe_machine", lambda _: MACHINE)
    assert main(["calibrate", "run"]) == 2
    assert "CXX=clang++" in capsys.readouterr().err


def test_plan_prints_the_choice_with_terms_that_add_up_to_it(calibrated, capsys):
    assert main(["plan", "softmax", "257x1538", "--threads", "1"]) == 0
    _, terms, changes = capsys.readouterr().out.split("\n\n")
    title, _, *rows = terms.splitlines()
    total_us = float(re.search(r"grain=1/1: ([\d.]+) us", title)[1])
    assert sum(float(row.split()[-1]) for row in rows) == pytest.approx(total_us, rel=0.01)
    assert "mapping=row_per_lane" in changes and "contiguous=false" in changes


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rmsnrom", "4x4"], "Did you mean 'rmsnorm'?"),
        (["attention", "4x4"], "not a shape of attention"),
        (["softmax", "4x4..8"], "5 shapes"),
        (["rope", "4x4", "--threads", "0"], "threads must be"),
    ],
)
def test_plan_refuses_bad_arguments(arguments, words, capsys):
    assert main(["plan", *arguments]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("old", "new"), [('"call": 10', '"call": -1'), ("}", "")])
def test_a_damaged_calibration_is_named_with_the_remedy(calibrated, capsys, old, new):
    _, file = calibrated
    file.write_text(file.read_text().replace(old, new))
    assert main(["plan", "softmax", "4x4"]) == 2
    assert re.search(f"{file.name}: .*kernelstudy calibrate", capsys.readouterr().err)


def test_another_compiler_has_no_calibration(calibrated):
    costs, _ = calibrated
    assert store.find(costs.machine, costs.compiler) and not store.find(costs.machine, "other 1.0")
