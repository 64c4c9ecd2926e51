"""What release 03c4019 stored still opens, whole, and damage to it is still found."""

import base64
import csv
import gzip
import hashlib
import json
import shutil
import zipfile

import numpy as np
import pytest
from trustkit import needs_compiler, read_document, write_document

import kernelstudy

STUDIES = ["shipped", "operators", "own", "sweep", "failed", "timings"]
MEASURED = STUDIES[:-1]
PILOT, ROUND = "raw/pilot-s000-r000.json.gz", "raw/reported-s000-r000.json.gz"


def only(folder):
    (found,) = folder.iterdir()
    return found


def rows_of(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def rehash(run):
    """As docs/runs.md defines the hashes, and without today's code."""
    provenance = read_document(run / "provenance.json")
    provenance["files"] = {name: sha256((run / name).read_bytes()) for name in provenance["files"]}
    del provenance["digest"]
    text = json.dumps(provenance, sort_keys=True, separators=(",", ":"))
    write_document(run / "provenance.json", provenance | {"digest": sha256(text.encode())})


@pytest.mark.parametrize("study", STUDIES)
def test_a_run_and_its_report_audit_as_deeply_as_they_did(released, command, study):
    run, report = (only(released / top / study) for top in ("provenance", "reports"))
    then = read_document(run / "audit.json")
    status, printed = command("audit", run, "--report", report, "--digest", then["digest"])
    assert status == 0, printed
    assert f"at depth '{then['depth']}'" in printed
    assert then["depth"] == ("samples" if study == "timings" else "full")


@pytest.mark.parametrize("study", STUDIES)
def test_a_run_loads_with_the_figures_that_it_reported(released, study):
    run, report = (only(released / top / study) for top in ("provenance", "reports"))
    results = kernelstudy.load_run(run)
    for row, then in zip(results.summary, rows_of(report / "summary.csv"), strict=True):
        assert (row.case, row.verdict) == (then["case"], then["verdict"])
        for name in ("ratio", "ci_low", "ci_high", "numerator_us", "control_ratio"):
            assert getattr(row, name) == (float(then[name]) if then[name] else None)
    times_us = [float(row["time_us"]) for row in rows_of(run / "samples.csv")]
    assert [sample.time_us for sample in results.samples()] == times_us
    assert len(results.failures) == (2 if study == "failed" else 0)


@pytest.mark.parametrize("study", ["own", "sweep", "failed", "timings"])
def test_a_run_renders_with_the_released_columns(released, command, tmp_path, study):
    assert command("report", only(released / "provenance" / study), "--out", tmp_path)[0] == 0
    now, then = (only(top / "reports" / study) for top in (tmp_path, released))
    for file in then.glob("*.csv"):
        for new, old in zip(rows_of(now / file.name), rows_of(file), strict=True):
            del old["note" if "note" in old else "case"]
            assert old.items() <= new.items()
    assert (now / "index.html").exists() and (now / "tables.md").exists()


def test_a_bundle_audits_in_full_and_compares_with_its_run(released, command):
    bundle, run = released / "bundle.zip", only(released / "provenance/shipped")
    assert command("audit", bundle, "--require", "full")[0] == 0
    status, printed = command("compare", bundle, run)
    assert status == 0 and "nothing in sources" in printed


@pytest.mark.long
@needs_compiler
@pytest.mark.parametrize(
    ("study", "status"), [("shipped", 0), ("own", 0), ("sweep", 0), ("failed", 1)]
)
def test_a_run_is_reproduced(released, command, tmp_path, study, status):
    source = (
        released / "bundle.zip" if study == "shipped" else only(released / "provenance" / study)
    )
    found, printed = command("reproduce", source, "--out", tmp_path)
    assert found == status and "What differs" in printed, printed
    new = kernelstudy.load_run(only(tmp_path / "provenance" / study))
    old = kernelstudy.load_run(only(released / "provenance" / study))
    assert [(row.case, row.ratio is None) for row in new.summary] == [
        (row.case, row.ratio is None) for row in old.summary
    ]


def test_a_calibration_still_plans(released, command, monkeypatch, tmp_path):
    from kernelstudy.planner import store

    monkeypatch.setattr(store, "calibration_file", lambda *_: released / "calibration.json")
    status, printed = command("plan", "rmsnorm", "257x1538", "--threads", "1")
    assert status == 0 and "mapping=shared_row" in printed


def changed_time(run):
    record = read_document(run / ROUND)
    next(o for o in record["cases"][0]["outcomes"] if o["times_us"])["times_us"][0] *= 0.5
    write_document(run / ROUND, record)
    return "samples.csv"


def changed_order(run):
    record = read_document(run / ROUND)
    record["cases"][0]["orders"][0].reverse()
    write_document(run / ROUND, record)
    return "seed"


def changed_median(run):
    summary = read_document(run / "summary.json")
    times_us = summary["cases"][0]["times_us"]
    times_us[next(iter(times_us))] *= 0.999
    write_document(run / "summary.json", summary)
    return "summary.json"


def unchecked_class(run):
    record = read_document(run / PILOT)
    del record["cases"][0]["outcomes"][0]["errors"]["large"]
    write_document(run / PILOT, record)
    return "every class"


def changed_output(run):
    record = read_document(run / PILOT)
    excerpt = record["cases"][0]["outcomes"][0]["kept"][0]
    values = np.frombuffer(base64.b64decode(record["arrays"][excerpt["data"]]), np.uint8)
    data = np.roll(values, 4).tobytes()
    excerpt["data"] = sha256(data)[:24]
    record["arrays"][excerpt["data"]] = base64.b64encode(data).decode()
    write_document(run / PILOT, record)
    return "fails the oracle"


@pytest.mark.parametrize("study", MEASURED)
@pytest.mark.parametrize(
    "damage", [changed_time, changed_order, changed_median, unchecked_class, changed_output]
)
def test_damage_is_found_before_and_after_new_hashes(released, command, study, damage):
    run = only(released / "provenance" / study)
    words = damage(run)
    status, printed = command("audit", run)
    assert status == 1 and "sealed" in printed
    rehash(run)
    status, printed = command("audit", run)
    assert status == 1 and words in printed, printed


@pytest.mark.parametrize("study", MEASURED)
def test_a_changed_whole_output_is_found_and_a_missing_one_lowers_the_depth(
    released, command, study
):
    run = only(released / "provenance" / study)
    file = (
        run / "outputs" / f"{read_document(run / PILOT)['cases'][0]['outcomes'][0]['output']}.bin"
    )
    file.write_bytes(file.read_bytes()[::-1])
    assert command("audit", run)[0] == 1
    shutil.rmtree(run / "outputs")
    status, printed = command("audit", run)
    assert status == 0 and "at depth 'rows'" in printed


def test_a_changed_imported_sample_is_found(released, command):
    run = only(released / "provenance/timings")
    lines = (run / "samples.csv").read_text().splitlines()
    (run / "samples.csv").write_text("\n".join([*lines[:-1], lines[-1] + "1", ""]))
    rehash(run)
    status, printed = command("audit", run)
    assert status == 1 and "samples.csv" in printed


@pytest.mark.parametrize("name", ["summary.csv", "tables.md", "index.html", ROUND])
def test_a_changed_figure_in_a_bundle_is_found(released, command, tmp_path, name):
    """a/copy is 11.2 at native, and the tables give its interval as 9 to 14."""
    old, new = (b",11.2", b",1.12") if name == "summary.csv" else (b"9 to 14", b"9 to 10")
    with (
        zipfile.ZipFile(released / "bundle.zip") as source,
        zipfile.ZipFile(tmp_path / "edited.zip", "w") as target,
    ):
        for member in source.namelist():
            data = source.read(member)
            if member.endswith(name):
                edited = gzip.compress(b"{}") if name == ROUND else data.replace(old, new)
                assert edited != data
                data = edited
            target.writestr(member, data)
    status, printed = command("audit", tmp_path / "edited.zip")
    assert status == 1 and name in printed, printed
