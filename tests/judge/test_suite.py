"""`judge PROBLEMS/ CANDIDATES/`."""

import csv
import json
import os
from contextlib import ExitStack
from dataclasses import replace

import pytest
from foreignkit import candidate, definition, problem, solution, submission, task, workload, write
from studykit import kernelstudy

from kernelstudy.base.errors import EvidenceError
from kernelstudy.devices import cuda
from kernelstudy.judge.suite import job, layouts
from kernelstudy.judge.suite.command import _require_all_right
from kernelstudy.judge.suite.plan import Keys, Options, planned, without_helpers
from kernelstudy.judge.suite.scores import ProblemResult, SuiteResult, pass_at, scores_of
from kernelstudy.judge.verdicts import Candidate, Ratio, Timed

pytest.importorskip("torch")

RIGHT = "return torch.tanh(torch.sin(x))"
OPTIONS = Options("cpu", 10.0, {}, None, check=True, quick=False)


def sample(level, number, which=0):
    return f"level_{level}_problem_{number}_sample_{which}_kernel.py"


def matched(folder, files, problems="p", candidates="c"):
    write(folder, files)
    found, strays = without_helpers(
        *layouts.find(folder / problems, folder / candidates, []), Keys()
    )
    return {one.name: [file.name for file in one.candidates] for one in found}, strays


def test_kernelbenchs_names_find_their_level_and_number(tmp_path):
    problems = {f"p/level{level}/{name}.py": "" for level in (1, 2) for name in ("1_A", "10_B")}
    names = sample(1, 1, 10), sample(1, 1, 2), sample(2, 10), sample(3, 1), "notes.py"
    others = {"c/eval_results.json": {"1": []}, "c/generation_config.yaml": "", "p/tool.py": ""}
    found, strays = matched(tmp_path, problems | {f"c/{name}": "" for name in names} | others)
    assert found == {
        "level1/1_A": [sample(1, 1, 2), sample(1, 1, 10)],
        "level1/10_B": [],
        "level2/1_A": [],
        "level2/10_B": [sample(2, 10)],
    }
    assert {file.name for file in strays} == {sample(3, 1), "notes.py"}
    found, strays = matched(tmp_path, {}, "p/level2")
    assert found == {"1_A": [], "10_B": [sample(2, 10)]}


def test_only_sample_0_is_kernelbenchs_first(tmp_path):
    problems = {f"p/{name}.py": "" for name in ("1_A", "2_B", "3_C")}
    names = "1_A/a.py", sample(1, 1), sample(1, 2, 1), "3_C/try10.py", "3_C/try9.py"
    write(tmp_path, problems | {f"c/{name}": "" for name in names})
    found = layouts.find(tmp_path / "p", tmp_path / "c", [])[0]
    assert [one.first and one.first.name for one in found] == [sample(1, 1), None, "try9.py"]


def test_a_folder_names_its_problem_and_a_helper_is_no_candidate(tmp_path):
    files = {
        "p/a/sine.py": problem(RIGHT),
        "p/b/sine.py": problem(RIGHT),
        "p/cosine.py": problem(RIGHT),
        "c/a/sine/one.py": candidate(RIGHT, before="import helper, two"),
        "c/a/sine/two.py": candidate(RIGHT),
        "c/a/sine/helper.py": "# for ModelNew",
        "c/cosine.py": "",
        "c/sine/either.py": "",
        "c/shifted/mine.py": submission("return x"),
    }
    found, strays = matched(tmp_path, files | {f"p/{name}": x for name, x in task().items()})
    assert found == {
        "a/sine": ["one.py", "two.py"],
        "b/sine": [],
        "cosine": ["cosine.py"],
        "shifted": ["mine.py"],
    }
    assert [file.name for file in strays] == ["either.py"]


def test_in_one_folder_no_candidate_is_taken_for_a_problem(tmp_path):
    files = {
        "sine.py": problem(RIGHT),
        "sine/copies.py": problem(RIGHT) + candidate(RIGHT),
        "sine/1_try.py": candidate(RIGHT),
        "sine/marked.py": "\ufeffclass ModelNew(Model): pass",
        "sine/imports.py": "from marked import ModelNew",
        "rows/definition.json": definition(),
        "rows/cut.json": json.dumps(solution("S", ""))[:-9],
    }
    sine = ["1_try.py", "copies.py", "imports.py", "marked.py"]
    assert matched(tmp_path, files, ".", ".") == ({"rows": ["cut.json"], "sine": sine}, {})


def test_definitions_find_their_workloads_and_solutions(tmp_path):
    files = {
        "fib/definitions/scale/rows.json": definition(),
        "fib/workloads/scale/rows.jsonl": [workload(3)],
        "fib/solutions/me/s.json": solution("S", ""),
    }
    for kind in ("cuda", "triton"):  # as in SOL-ExecBench's examples, they share their name
        files[f"sol/{kind}/rows/definition.json"] = definition()
        files[f"sol/{kind}/rows/workload.jsonl"] = [workload(3)]
        files[f"sol/{kind}/rows/reference.py"] = ""
        files[f"sol/{kind}/rows/{kind}.json"] = solution(kind, "")
    found = matched(tmp_path, files, "fib/definitions", "fib/solutions")
    assert found == ({"scale/rows": ["s.json"]}, {})
    found = matched(tmp_path, {}, "sol", "sol")
    assert found == ({"cuda/rows": ["cuda.json"], "triton/rows": ["triton.json"]}, {})
    workloads = [one.workloads for one in layouts.find(tmp_path, tmp_path, [])[0]]
    assert workloads == [tmp_path / name for name in files if name.endswith(".jsonl")]


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("c/sine/a.py", {"sine/a.py"}),
        ("c/sine/helper.py", {"sine/b.py"}),
        ("c/sine/kernel.cu", {"sine/b.py"}),
        ("p/sine.py", {"sine/a.py", "sine/b.py"}),
        ("p/common.py", {"shifted/s.py"}),
        ("c/sine/notes.txt", set()),
    ],
)
def test_an_edit_outdates_only_the_verdicts_that_rest_on_it(tmp_path, edited, stale):
    def entries():
        keys = Keys()
        found = without_helpers(*layouts.find(tmp_path / "p", tmp_path / "c", []), keys)[0]
        return {e for one in planned(found, tmp_path / "c", OPTIONS, keys) for e in one.entries}

    files = {
        "p/sine.py": problem(RIGHT),
        "c/sine/a.py": candidate(RIGHT),
        "c/sine/b.py": candidate(RIGHT, before="import helper"),
        "c/sine/helper.py": "source = 'kernel.cu'",
        "c/sine/kernel.cu": "",
        "c/shifted/s.py": submission("return x"),
    } | {f"p/{name}": text for name, text in task().items()}
    write(tmp_path, files)
    before = entries()
    write(tmp_path, {edited: files.get(edited, "") + "\n\n"})
    assert {entry.name for entry in entries() - before} == stale


def timed(file, *ratios, right=True):
    cases = [Timed("", 1, {"reference": Ratio(*ratio, "", 1)}) for ratio in ratios]
    return Candidate(file, file, "right" if right else "wrong", True, right, [], [], cases)


def test_fast_p_counts_first_candidates_over_all_problems():
    clear, unsure = (0.4, 0.38, 0.45, "faster"), (0.6, 0.5, 1.1, "inconclusive")
    firsts = [
        timed("0", clear),
        timed("0", unsure),
        timed("0", (0.99, 0.985, 0.995, "same")),  # its interval excludes 1, within the margin
        timed("0", (0.5, 0.5, 0.5, "faster")),  # exactly twice as fast is not over 2
        timed("0", (0.25, 0.2, 0.3, "faster"), (9, 8, 10, "slower")),  # two thirds as fast
        timed("0", clear, right=False),
    ]
    problems = [ProblemResult("", [one, timed("1", clear)], [], "0", "") for one in firsts]
    problems += [ProblemResult("", [], ["0"], "0", "broken"), ProblemResult("", [], [], None, "")]
    (scores,) = scores_of(problems, timed=True)
    assert (scores.problems, scores.attempted) == (8, 7)
    counts = [[8 * x for x in found.values()] for found in (scores.fast_p, scores.fast_p_supported)]
    assert counts == [[5, 5, 4, 4, 3, 1], [5, 5, 4, 2, 2, 1]]
    assert scores.pass_at_k == pytest.approx({1: 5.5 / 7, 2: 6 / 7})
    levels = [replace(one, problem=f"level{1 + n // 7}/p") for n, one in enumerate(problems)]
    assert [(s.folder, s.problems) for s in scores_of(levels, False)] == [("", 8), ("level1", 7)]


@pytest.mark.parametrize(
    ("k", "count", "right", "chance"), [(1, 4, 1, 0.25), (2, 5, 2, 0.7), (3, 4, 2, 1), (5, 2, 0, 0)]
)
def test_pass_at_k_draws_without_replacement(k, count, right, chance):
    assert pass_at(k, count, right) == pytest.approx(chance)


@pytest.mark.parametrize(("wrong", "named"), [(1, 1), (3, 3), (40, 3)])
def test_the_last_line_names_the_first_candidates_that_are_not_right(wrong, named):
    candidates = [timed("good.py"), *(timed(f"p/{n}.py", right=False) for n in range(wrong))]
    result = SuiteResult("cpu", [], [ProblemResult("p", candidates, [], None, "")], {}, "")
    with pytest.raises(EvidenceError) as raised:
        _require_all_right(result, 1)
    assert [c for c in candidates if c.file in str(raised.value)] == candidates[1 : 1 + named]


def test_no_two_jobs_take_one_gpu(monkeypatch):
    def taken(held):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-5")
        job.take_a_gpu(held)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    with ExitStack() as first, ExitStack() as second:
        assert [taken(first), taken(second)] == ["3", "GPU-5"]
        first.close()
        assert taken(second) == "3"


def suite(folder, *options):
    done = kernelstudy("judge", "p", "c", "--json", "out.json", *options, cwd=folder)
    assert (folder / "out.json").exists(), done.stderr
    result = json.loads((folder / "out.json").read_text())
    found = {c["file"]: c["verdict"] for one in result["problems"] for c in one["candidates"]}
    return done, result, found


def test_a_suite_goes_on_past_what_is_broken_and_resumes(tmp_path):
    odd, calls = "1_Sine/=<b>{x} $(é).py", tmp_path / "calls"
    noted = f"import os\nopen({str(tmp_path)!r} + '/calls', 'a').write(os.path.basename(__file__))"
    files = {
        "p/1_Sine.py": problem(RIGHT),
        "p/2_Broken.py": "import no_such_package\n" + problem(RIGHT),
        f"c/{sample(1, 1)}": candidate("assert len(x) == 5\n" + RIGHT, before=noted),
        f"c/{sample(1, 2)}": candidate(RIGHT),
        f"c/{sample(1, 3)}": candidate(RIGHT),
        f"c/{odd}": candidate("raise ValueError('<script>')", before=noted),
        "c/1_Sine/cut.json": "{",
    }
    write(tmp_path, files)
    options = "--check", "--set", "rows=5", "--out", "o{ut}"
    done, result, found = suite(tmp_path, *options)
    assert done.returncode == 2
    assert found == {sample(1, 1): "right", odd: "failed", "1_Sine/cut.json": "not built"}
    (cut,) = (c for c in result["problems"][0]["candidates"] if c["verdict"] == "not built")
    assert (cut["built"], cut["right"], cut["failures"][0]["cause"]) == (False, False, "build")
    assert "no_such_package" in result["problems"][1]["error"]
    assert list(result["unmatched"]) == [sample(1, 3)]
    page = (tmp_path / result["report"] / "index.html").read_text()
    assert "=&lt;b&gt;{x} $(é).py" in page and "&lt;script&gt;" in page
    with (tmp_path / result["report"] / "candidates.csv").open() as table:
        assert [row["verdict"] for row in csv.DictReader(table)][-2:] == ["right", "not judged"]

    for name in (calls, f"c/{sample(1, 2)}", f"c/{sample(1, 3)}", "c/1_Sine/cut.json"):
        (tmp_path / name).unlink()
    write(tmp_path, {f"c/{odd}": candidate(RIGHT)})
    done, _, found = suite(tmp_path, *options)
    assert (done.returncode, set(found.values())) == (0, {"right"})
    assert not calls.exists()


@pytest.mark.long
def test_a_timed_suite_of_definitions_has_fast_p_and_is_judged_again_on_request(tmp_path):
    code = f"open({str(tmp_path)!r} + '/calls', 'w')\ndef run(x, g, a): return x * g * a"
    files = {
        "p/rows/definition.json": definition(),
        "p/rows/workload.jsonl": [workload(3), workload(7)],
        "c/s.json": solution("S", code),
    }
    write(tmp_path, files)
    done, result, _ = suite(tmp_path, "--quick")
    assert (done.returncode, result["scores"][0]["fast_p"]["0.0"]) == (0, 1)
    assert len(result["problems"][0]["candidates"][0]["cases"]) == 2
    (tmp_path / "calls").unlink()
    for options in ([], ["--again", "--dry-run"], []):
        assert suite(tmp_path, "--quick", *options)[1] == result
    assert not (tmp_path / "calls").exists()
    assert suite(tmp_path, "--quick", "--again")[0].returncode == 0
    assert (tmp_path / "calls").exists()


@pytest.mark.cuda
@pytest.mark.skipif(bool(cuda.missing()), reason="needs a GPU")
def test_a_suite_is_timed_on_this_hosts_gpus(tmp_path):
    files = {f"p/{n}_Sine.py": problem(RIGHT) for n in (1, 2)}
    files[f"c/{sample(1, 1)}"] = candidate("assert x.is_cuda\n" + RIGHT)
    write(tmp_path, files | {f"c/{sample(1, 2)}": candidate("return x")})
    done, result, found = suite(tmp_path, "--quick", "--set", "rows=4096")
    assert (done.returncode, list(found.values())) == (1, ["right", "wrong"])
    assert result["scores"][0]["fast_p"]["0.0"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["p", "c/sine/new.py"], "one folder"),
        (["p/sine.py", "c"], "two folders"),
        (["c", "p"], "no problem"),
        (["p", "empty"], "no candidate"),
        (["p", "c", "--set", "row=3"], "row"),
        (["p", "c", "--dtype", "int8"], "int8"),
        (["p", "c", "--device", "tpu"], "tpu"),
        (["p", "c", "--workloads", "w.jsonl"], "--workloads"),
        (["p", "c", "--no-such-option"], "--no-such-option"),
        (["p/sine.py", "c/sine/new.py", "--cores=2"], "--cores"),
    ],
)
def test_bad_input_exits_2(tmp_path, monkeypatch, command, arguments, message):
    write(tmp_path, {"p/sine.py": problem(RIGHT), "c/sine/new.py": "", "empty/notes.txt": ""})
    monkeypatch.chdir(tmp_path)
    status, said = command("judge", *arguments)
    assert status == 2 and message in said
