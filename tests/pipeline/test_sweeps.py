"""A sweep, from its study file to its report, and the audit of its separation."""

import csv
import shutil
from contextlib import contextmanager

import pytest
from studykit import RMSNORM_CPP, kernelstudy, report_rows, runs, summary_rows, write_study
from trustkit import RMSNORM_PY, needs_compiler, read_document, rehash, write_document

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError
from kernelstudy.cli.main import main
from kernelstudy.store.folder import RunFolder, record_name
from kernelstudy.store.selection import selection_hash

pytestmark = needs_compiler
PILOT = record_name("pilot", 0, 0)
SELECTIONS = [record_name("selection", 0, round) for round in range(2)]
ROUNDS = [record_name("reported", 0, round) for round in range(2)]

MODES_CPP = f"""
{RMSNORM_CPP}
#if MODE == 1
#error "this mode is not written"
#endif
extern "C" void moded(void *const *buffers, const int64_t *dims) {{
  if (MODE == 2) __builtin_trap();
  rmsnorm(buffers, dims);
  if (MODE == 3) ((float *)buffers[2])[1] += 1;
}}
"""
STUDY = """\
name: swept
ops: [rmsnorm]
shapes: [17x65]
variants:
  tuned: {cpp: modes.cpp:moded, params: {fixed: 1}, sweep: {mode: [MODES]}}
  plain: {cpp: kernel.cpp:rmsnorm}
compare: [tuned/plain]
protocol: {rounds: 2, blocks: 12, sample_ms: 0.05, selection_rounds: 2}
"""


def study(folder, modes):
    return write_study(folder, STUDY.replace("MODES", modes), modes_cpp=MODES_CPP)


def swept_rows(out):
    return {row["params"]: row for row in report_rows(out, "sweeps.csv")}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = kernelstudy("run", study(folder, "0, 1, 4, 5"), "--out", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture
def run(out, tmp_path):
    return shutil.copytree(runs(out)[0], tmp_path / "copy")


@contextmanager
def editing(file):
    yield (document := read_document(file))
    write_document(file, document)


def outcome(record, variant):
    return next(o for o in record["cases"][0]["outcomes"] if o["variant"] == variant)


def refused(run, words):
    """Even once every hash has been made to agree with the edit."""
    folder = RunFolder(run)
    ended = selection_hash(folder, folder.provenance().identity.plan, 0)
    for name in (PILOT, *ROUNDS):
        with editing(run / name) as record:
            record["after_selection"] = ended
    rehash(run)
    with pytest.raises(EvidenceError, match=words):
        audit_run(run)


@pytest.mark.long
def test_a_setting_that_does_not_compile_is_recorded_and_the_sweep_goes_on(out):
    states = {params: row["state"] for params, row in swept_rows(out).items()}
    assert states.pop("mode=1") == "not built"
    assert list(states.values()).count("winner") == 1
    assert {*states.values()} <= {"winner", "beaten", "dropped"}
    (tables,) = out.glob("reports/*/*/tables.md")
    assert "this mode is not written" in tables.read_text()
    assert summary_rows(out)[0]["ratio"]


@pytest.mark.long
def test_only_the_winners_fresh_rounds_are_its_result(out):
    (run,) = runs(out)
    (winner,) = (row for row in swept_rows(out).values() if row["state"] == "winner")
    timed = [outcome(read_document(run / name), "tuned") for name in ROUNDS]
    wanted = {"fixed": 1, "mode": int(winner["params"].removeprefix("mode="))}
    assert [(o["setting"], o["params"]) for o in timed] == [(winner["setting"], wanted)] * 2
    with (run / "samples.csv").open(newline="") as stream:
        samples = list(csv.DictReader(stream))
    assert {row["variant"] for row in samples} == {"tuned", "plain", "twin"}
    reported = [float(row["time_us"]) for row in samples if row["variant"] == "tuned"]
    assert reported == [time for o in timed for time in o["times_us"]]


@pytest.mark.long
def test_the_report_maps_the_sweep_and_gives_the_gap(out):
    (report,) = out.glob("reports/*/*")
    (comparison,) = audit_run(runs(out)[0]).summary.cases[0].comparisons
    gap = f"{100 * (comparison.ratio / comparison.selection_ratio - 1):+.1f}%"
    assert f"| {gap} |" in (report / "tables.md").read_text()
    assert "tuned at 17x65" in (report / "plots/sweep-1-1.svg").read_text()
    assert kernelstudy("audit", runs(out)[0], "--report", report).returncode == 0


PYTHON_STUDY = """\
name: swept
ops: [rmsnorm]
shapes: [1x8, 2x8, 3x8, 4x8, 5x8, 6x8, 7x8]
variants:
  tuned: {python: rows.py:only, arrays: numpy, sweep: {remainder: [0, 1, 2]}}
  plain: {python: rows.py:rmsnorm, arrays: numpy}
compare: [plain/tuned]
protocol: {rounds: 1, blocks: 6, sample_ms: 0.05, selection_rounds: 1, shard_cases: 4}
"""
ONLY_PY = """
def only(x, w, remainder):
    if len(x) % 4 != remainder:
        raise NotImplementedError("not these rows")
    return rmsnorm(x, w)
"""


@pytest.mark.long
def test_each_case_has_its_own_winner_or_none(tmp_path):
    file = write_study(tmp_path, PYTHON_STUDY, rows_py=RMSNORM_PY + ONLY_PY)
    assert kernelstudy("run", file, "--out", tmp_path).returncode == 0
    histories = audit_run(runs(tmp_path)[0]).run.histories()
    timed = [history.rounds[0].outcome("tuned") for history in histories]
    assert [o and o.params["remainder"] for o in timed] == [1, 2, None, 0, 1, 2, None]
    assert summary_rows(tmp_path)[2]["note"] == "tuned: not these rows"
    (heat_map,) = tmp_path.glob("reports/*/*/plots/sweep-*.svg")
    assert "tuned, cases 1 to 7" in heat_map.read_text()


@pytest.mark.long
def test_a_wrong_or_crashing_setting_cannot_win_and_fails_the_run(tmp_path):
    done = kernelstudy("run", study(tmp_path, "3, 2, 0"), "--out", tmp_path)
    assert done.returncode == 1 and "failed: tuned@1, tuned@2." in done.stderr
    assert "tuned@1 (mode=3): wrong output" in done.stdout
    assert "'tuned@1 (mode=3)'" in done.stdout and "'tuned' failed" not in done.stdout
    assert [row["state"] for row in swept_rows(tmp_path).values()] == ["failed", "failed", "winner"]
    assert summary_rows(tmp_path)[0]["ratio"]
    assert main(["calibrate", str(runs(tmp_path)[0])]) == 1


@pytest.mark.long
def test_a_sweep_resumes_and_with_no_right_setting_has_no_ratio(tmp_path):
    command = "run", study(tmp_path, "1, 3"), "--out", tmp_path
    assert kernelstudy(*command, "--until", "screening").returncode == 0
    (screening,) = (runs(tmp_path)[0] / "raw").iterdir()
    screened = screening.read_bytes()
    assert kernelstudy(*command).returncode == 1
    assert screening.read_bytes() == screened
    assert summary_rows(tmp_path)[0]["verdict"] == "failed"


@pytest.mark.long
def test_a_sweep_of_which_nothing_compiles_stops_before_any_timing(tmp_path):
    done = kernelstudy("run", study(tmp_path, "1, 1"), "--out", tmp_path)
    assert done.returncode == 2 and "this mode is not written" in done.stderr
    assert not runs(tmp_path)


@pytest.mark.long
def test_check_checks_every_setting(tmp_path):
    done = kernelstudy("check", study(tmp_path, "0, 1, 3"))
    assert done.returncode == 1 and "failed: tuned@3." in done.stderr
    assert "tuned@1 (mode=0): ok" in done.stdout and "tuned@2 (mode=1): not built" in done.stdout


@pytest.mark.long
def test_the_audit_refuses_a_winner_that_the_selection_did_not_pick(run):
    winner = outcome(read_document(run / PILOT), "tuned")["setting"]
    other, mode = ("tuned@3", 4) if winner == "tuned@1" else ("tuned@1", 0)
    for name in (PILOT, *ROUNDS):
        with editing(run / name) as record:
            for found in record["cases"][0]["outcomes"]:
                if found["setting"]:
                    found.update(setting=other, params={"fixed": 1, "mode": mode})
    refused(run, f"the selection's winner is {winner}")


@pytest.mark.long
def test_the_audit_refuses_a_round_of_another_setting(run):
    with editing(run / ROUNDS[1]) as record:
        outcome(record, "tuned").update(setting="tuned@2", params={"fixed": 1, "mode": 1})
    refused(run, "different setting")


@pytest.mark.long
def test_the_audit_refuses_the_selections_samples_as_a_result(run):
    series = [1 + sample / 100 for sample in range(8)]
    with editing(run / SELECTIONS[0]) as record:
        outcome(record, "plain")["times_us"] = series
    with editing(run / ROUNDS[0]) as record:
        outcome(record, "plain")["times_us"][2:10] = series
    refused(run, "selection took")


@pytest.mark.long
def test_the_audit_refuses_a_setting_left_out_of_the_selection(run):
    with editing(run / SELECTIONS[0]) as record:
        record["cases"][0]["outcomes"].remove(outcome(record, "tuned@3"))
    refused(run, "tuned@3: is missing")


@pytest.mark.long
def test_the_audit_refuses_a_selection_changed_after_the_winner_was_frozen(run):
    with editing(run / SELECTIONS[1]) as record:
        record["seconds"] += 1
    rehash(run)
    with pytest.raises(EvidenceError, match=r"follow.*selection"):
        audit_run(run)


@pytest.mark.long
@pytest.mark.parametrize("name", [record_name("screening", 0, 0), SELECTIONS[1]])
def test_the_audit_refuses_a_case_left_out_of_the_selection(run, name):
    with editing(run / name) as record:
        record["cases"].clear()
    refused(run, "is missing")
