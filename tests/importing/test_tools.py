import gzip
import json
import math
import re
from pathlib import Path
from statistics import median

import pytest
from markdown_it import MarkdownIt

from kernelstudy import load_run
from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.cli.main import main
from kernelstudy.importing.importer import import_run
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.seal import write_provenance

TOOLS = Path(__file__).parent / "tools"
SLOW, FAST = "sleep 0.1{n} | cat", "sleep 0.0{n}"


def document(name):
    return json.loads((TOOLS / name).read_text())


def written(folder, content, name="edited.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


def rows(file, compare, out):
    """The comparisons that have a ratio, by case, and the run."""
    run = load_run(import_run([TOOLS / file], [compare], out))
    return {row.case: row for row in run.summary if row.ratio}, run


def command(out, *words):
    return main([*map(str, words), "--out", str(out)])


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("kernelstudy.report.render._all_charts", lambda results: [])


def test_google_benchmarks_repetitions_are_rounds_in_their_own_units(tmp_path):
    def times(name):
        return [e["real_time"] for e in document("google.json")["benchmarks"] if e["name"] == name]

    found, run = rows("google.json", "BM_new/BM_old", tmp_path)
    assert list(found) == ["256", "1024"]
    row = found["1024"]
    assert row.numerator_us == pytest.approx(median(times("BM_new/1024")) / 1000)
    assert row.denominator_us == pytest.approx(median(times("BM_old/1024/repeats:8")))
    assert (row.verdict, row.note, row.wins) == ("faster", "unpaired: 6 and 8 rounds", None)
    assert len(run.samples()) == 2 * (6 + 8)  # no aggregate, and no other benchmark


def test_a_skipped_google_benchmark_and_a_counter_of_nan_stop_nothing(tmp_path):
    content = document("google.json")
    for entry in content["benchmarks"]:
        entry["rate"] = math.nan
        if entry["run_name"] == "BM_new/256":
            entry |= {"skipped": True, "real_time": 0}
    _, run = rows(written(tmp_path, content), "BM_new/BM_old", tmp_path)
    verdicts = {row.case: row.verdict for row in run.summary}
    assert (verdicts["256"], verdicts["1024"]) == ("skipped", "faster")


def test_a_hyperfine_command_is_a_variant(tmp_path):
    found, _ = rows("hyperfine.json", "sleep 0.01/sleep 0.11 | cat", tmp_path)
    fast, slow, *_ = document("hyperfine.json")["results"]
    assert found["all"].ratio == pytest.approx(fast["median"] / slow["median"])
    assert found["all"].numerator_us == pytest.approx(fast["median"] * 1e6)


def test_a_command_that_hides_its_parameter_has_a_case_for_each_value(tmp_path):
    content = document("hyperfine.json")
    for result in content["results"][1::2]:
        result["command"] = "old"
    found, _ = rows(written(tmp_path, content), f"{FAST}/old", tmp_path)
    assert list(found) == ["n=1", "n=2"]


def test_a_pyperf_process_is_one_round_and_warm_ups_are_no_samples(tmp_path):
    found, run = rows("pyperf.json", "new/old", tmp_path)
    _calibration, *processes = document("pyperf.json")["benchmarks"][0]["runs"]
    assert found["all"].rounds == len(processes) == 7
    assert found["all"].numerator_us == pytest.approx(
        1e6 * median(median(process["values"]) for process in processes)
    )
    assert [s.calls for s in run.samples() if s.variant == "new"] == [4096] * 21


def test_pytest_benchmarks_parameters_are_cases(tmp_path):
    found, _ = rows("pytest.json", "test_new/test_old", tmp_path)
    stats = {test["name"]: test["stats"] for test in document("pytest.json")["benchmarks"]}
    assert found["200"].numerator_us == pytest.approx(stats["test_new[200]"]["median"] * 1e6)
    assert (found["200"].verdict, found["200"].note) == ("faster", "unpaired: 45 and 12 rounds")


@pytest.mark.parametrize(
    ("file", "compare", "cases"),
    [
        ("google.json", "count/few/count/many", ["all"]),
        ("google.json", "BM_new/256/BM_new/1024", ["all"]),
        ("hyperfine.json", f"{SLOW}/{FAST}", ["n=1", "n=2"]),
        ("pytest.json", "100/200", ["test_new", "test_old"]),
        ("pytest.json", "test_new[100]/test_old[200]", ["all"]),
    ],
)
def test_compare_chooses_how_a_name_is_split(tmp_path, file, compare, cases):
    assert list(rows(file, compare, tmp_path)[0]) == cases


def test_of_several_files_each_is_a_variant(tmp_path):
    content = document("pyperf.json")
    (tmp_path / "main.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    for process in content["benchmarks"][1]["runs"][1:]:
        process["values"] = [100 * value for value in process["values"]]
    files = [written(tmp_path, content, "branch.json"), tmp_path / "main.json.gz"]
    summary = load_run(import_run(files, ["branch/main"], tmp_path)).summary
    assert {row.case: row.ratio for row in summary} == pytest.approx({"new": 1, "old": 100})
    for other, message in (TOOLS / "pytest.json", "one tool's"), (files[0], "two files"):
        with pytest.raises(InputError, match=message):
            import_run([files[0], other], ["branch/main"], tmp_path)


@pytest.mark.parametrize(
    ("file", "compare", "message"),
    [
        ("google-aggregates.json", "BM_new/BM_old", "'BM_new/256' holds only summaries"),
        ("pytest-saved.json", "test_new/test_old", "only summaries.*--benchmark-save-data"),
        ("hyperfine.csv", "a/b", "`mean`"),
        ("google.csv", "a/b", ":11: the header has no column `case` or `round`"),
        ("google.json", "BM_broken/BM_old", "'BM_broken/256' failed with 'no device'"),
        ("hyperfine-failed.json", "true/false", "'false' failed in 2 of 2 runs"),
        ("google.json", "BM_new/count", "no case in common"),
        ("google.json", "BM_new/BM_olde", "Did you mean 'BM_old'"),
    ],
)
def test_a_tools_file_that_gives_no_comparison_is_refused_for_its_reason(
    tmp_path, file, compare, message
):
    with pytest.raises(InputError, match=message):
        import_run([TOOLS / file], [compare], tmp_path)
    assert not (tmp_path / "provenance").exists()


def commands(**first):
    return {"results": [{"command": "a", **first}, {"command": "b", "times": [1]}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (commands(mean=1), "'a' holds only summaries"),
        (commands(times=[0]), "--shell=none"),
        (commands(times=[-1]), "positive and finite"),
        (commands(times=[math.inf]), "positive and finite"),
        (commands(times=[1], exit_codes=[None]), "failed in 1 of 1"),
        (commands(times=["1"]), r"hyperfine writes.*results\[0\].times\[0\]"),
        ({"results": [{"command": name, "times": [1]} for name in "aAb"]}, "there 2 times"),
        ({"context": {}, "benchmarks": [{"run_name": "a"}]}, "missing required field `run_type`"),
        ({"context": {}, "benchmarks": []}, "known tool"),
        ([{"time": 1}], "known tool"),
        ('{"results": [', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("case,variant,mean_us,std_us\nc,a,1,0.1\n", "only summaries"),
        ("c,0,a,1.5\nc,0,b,2.5\n", "no header row"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_for_its_reason(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        import_run([written(tmp_path, content, "results")], ["a/b"], tmp_path)


@pytest.mark.parametrize("content", ["", "Running ./sums\n" + json.dumps(commands(times=[1]))])
def test_a_damaged_json_file_is_not_taken_for_csv(tmp_path, content):
    with pytest.raises(InputError, match="not valid JSON"):
        import_run([written(tmp_path, content)], ["a/b"], tmp_path)


def test_pyperfs_sizes_of_memory_are_no_times(tmp_path):
    content = document("pyperf.json")
    content["metadata"]["unit"] = "byte"
    with pytest.raises(InputError, match="unit 'byte'"):
        import_run([written(tmp_path, content)], ["new/old"], tmp_path)


def test_a_runs_samples_cannot_be_imported_again_as_pairs(tmp_path):
    run = import_run([TOOLS / "pyperf.json"], ["new/old"], tmp_path)
    with pytest.raises(InputError, match="is unpaired"):
        import_run([run / "samples.csv"], ["new/old"], tmp_path)


@pytest.mark.parametrize("field", ["ci_high", "unpaired"])
def test_an_edited_statistic_fails_the_audit_even_with_its_hashes_recomputed(tmp_path, field):
    folder = RunFolder(import_run([TOOLS / "pyperf.json"], ["new/old"], tmp_path))
    summary = json.loads((folder.path / "summary.json").read_text())
    summary["cases"][0]["comparisons"][0][field] = None
    written(folder.path, summary, "summary.json")
    write_provenance(folder, folder.provenance())
    with pytest.raises(EvidenceError, match=f"new/old: {field}"):
        audit_run(folder.path)


def test_the_run_renders_bundles_audits_and_compares(tmp_path, capsys):
    assert command(tmp_path, "import", TOOLS / "pytest.json", "--compare", "test_new/test_old") == 0
    assert "drift" in capsys.readouterr().out
    (run,), (report,) = tmp_path.glob("provenance/*/*"), tmp_path.glob("reports/*/*")
    for name in ("index.html", "tables.md"):
        text = (report / name).read_text()
        assert "drift" in text and "from paired" not in text
    assert main(["audit", str(run), "--report", str(report)]) == 0
    assert command(tmp_path / "run.zip", "bundle", run) == 0
    assert main(["compare", str(run), str(tmp_path / "run.zip")]) == 0
    assert "2 held" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "compare", "status", "said"),
    [
        ("hyperfine.json", f"{SLOW}/{FAST}", 1, "slower in 2 of 2"),
        ("hyperfine.json", f"{FAST}/{SLOW}", 0, "gate passes"),
        ("google.json", "count/many/count/few", 2, "with 1 round, .* rounds or more"),
    ],
)
def test_the_gate_on_unpaired_samples(tmp_path, capsys, no_plots, file, compare, status, said):
    words = "import", TOOLS / file, "--compare", compare, "--fail-on", "slower"
    assert command(tmp_path, *words) == status
    assert re.search(said, "".join(capsys.readouterr()))


def test_the_gate_on_paired_samples_keeps_names_as_text(tmp_path, no_plots):
    name, page = "`a` | <b>", tmp_path / "page.md"
    lines = (f"c,{round},{name},2\nc,{round},old,1\n" for round in range(6))
    file = written(tmp_path, "".join(["case,round,variant,time_us\n", *lines]), "times.csv")
    words = "import", file, "--compare", f"{name}/old", "--summary", page
    assert command(tmp_path, *words) == 2
    assert command(tmp_path, *words, "--fail-on", "slower") == 1
    html = MarkdownIt().enable("table").render(page.read_text())
    assert "<td><code>`a` | &lt;b&gt;/old</code></td>" in html


def google_file(folder, name, benchmarks):
    entries = [
        {"run_name": benchmark, "run_type": "iteration", "real_time": 10 + i, "time_unit": "us"}
        for benchmark in benchmarks
        for i in range(8)
    ]
    return written(folder, {"context": {}, "benchmarks": entries}, name)


@pytest.mark.parametrize(("new", "old", "status"), [("a", "ab", 1), ("ab", "a", 0)])
def test_a_vanished_benchmark_fails_the_gate_and_an_added_one_passes(
    tmp_path, no_plots, new, old, status
):
    files = google_file(tmp_path, "new.json", new), google_file(tmp_path, "old.json", old)
    words = "import", *files, "--compare", "new/old", "--fail-on", "slower"
    assert command(tmp_path, *words) == status


def test_a_benchmark_that_is_not_compared_adds_no_case(tmp_path):
    file = google_file(tmp_path, "mixed.json", ["new/64", "old/64", "other", "third/128"])
    assert [row.case for row in load_run(import_run([file], ["new/old"], tmp_path)).summary] == [
        "64"
    ]


def test_hyperfine_2_gives_wall_clock_times_by_name_and_parameter(tmp_path):
    found, _ = rows("hyperfine-2.json", "fast {n}/slow {n}", tmp_path)
    assert list(found) == ["n=1", "n=2"]
    runs = document("hyperfine-2.json")["results"][0]["measurements"]
    wanted_us = 1e6 * median(run["time_wall_clock"]["value"] for run in runs)
    assert found["n=1"].numerator_us == pytest.approx(wanted_us)


@pytest.mark.parametrize("exit_code", [1, None])
def test_a_failed_run_of_hyperfine_2_is_refused(tmp_path, exit_code):
    content = document("hyperfine-2.json")
    content["results"][0]["measurements"][3]["exit_code"] = exit_code
    with pytest.raises(InputError, match="1 of 6"):
        import_run([written(tmp_path, content)], ["fast {n}/slow {n}"], tmp_path)


@pytest.mark.parametrize("version", [5, 6])
def test_an_older_pyperf_format_gives_the_same_rows(tmp_path, version):
    content = document("pyperf.json") | {"version": version}
    for benchmark in content["benchmarks"] if version == 5 else ():
        benchmark["common_metadata"] = content["metadata"] | benchmark.pop("metadata")
        for run in benchmark["runs"]:
            run["samples"] = run.pop("values", [])
    older, today = written(tmp_path, content), "pyperf.json"
    assert rows(older, "new/old", tmp_path)[0] == rows(today, "new/old", tmp_path)[0] != {}
