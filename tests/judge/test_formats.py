"""What each format's own harness promises a candidate, and what it expects of one."""

import json

import msgspec
import numpy as np
import pytest
from foreignkit import (
    DRAW,
    PAGED,
    SAMPLER,
    TOP_K,
    definition,
    paged_attention,
    solution,
    submission,
    task,
    write,
)
from studykit import kernelstudy

from kernelstudy.model.problem import Operand
from kernelstudy.problems.foreign.domains import domain_of
from kernelstudy.problems.foreign.schema import Declared
from kernelstudy.variants.kinds.solution_file import Solution

pytest.importorskip("torch")

SOL = {"languages": ["pytorch"], "destination_passing_style": True}
B200 = "-gencode=arch=compute_100a,code=sm_100a"


def judge(folder, files, *arguments):
    write(folder, files)
    done = kernelstudy("judge", *arguments, "--json", "out.json", cwd=folder)
    assert (folder / "out.json").exists(), done.stderr
    found = json.loads((folder / "out.json").read_text())
    return found, [candidate["verdict"] for candidate in found["candidates"]]


@pytest.mark.long
def test_a_submission_gets_its_tasks_data_and_modules(tmp_path):
    right = "out[...] = (x * GAIN + given['shift']).square(); return out"
    files = {"new/right.py": submission(right), "new/idle.py": submission("return out")}
    arguments = "shifted/task.yml", *files, "--set", "cases=tests", "--quick"
    found, verdicts = judge(tmp_path, task() | files, *arguments)
    assert verdicts == ["right", "wrong"]
    assert found["candidates"][0]["cases"][0]["against"]["reference"]["ratio"] > 0
    assert kernelstudy("audit", found["run"], cwd=tmp_path).returncode == 0


@pytest.mark.long
def test_a_submission_that_meets_other_cases_gets_their_buffers(tmp_path):
    right = "assert out.shape == x.shape or __import__('os').abort(); "
    files = {"new.py": submission(right + "return (x * GAIN + given['shift']).square()")}
    assert judge(tmp_path, task() | files, "shifted/task.yml", *files, "--check")[1] == ["right"]


@pytest.mark.long
def test_drawn_page_tables_tell_a_right_attention_from_careless_ones(tmp_path):
    pages = "kv_indices[kv_indptr[b] : kv_indptr[b + 1]].long()"
    files = {
        "right.py": PAGED.replace("q[own] @ keys.T * sm_scale", "(q[own] * sm_scale) @ keys.T"),
        "no_table.py": PAGED.replace(pages, "kv_indptr[b] : kv_indptr[b + 1]"),
        "full_pages.py": PAGED.replace("int(kv_last_page_len[b])", "4"),
    }
    sizes = [f"--set={x}" for x in ("batch=3", "ends=4", "queries=7", "used=6", "pages=9")]
    arguments = "p.json", *files, *sizes, "--check"
    verdicts = judge(tmp_path, files | {"p.json": paged_attention()}, *arguments)[1]
    assert verdicts == ["right", "wrong", "wrong"]


@pytest.mark.long
def test_only_sol_execbench_hands_over_zeros(tmp_path):
    adds = "def run(x, g, a, y): y += x * g * a"
    files = {
        "sol.json": solution("sol", adds, **SOL),
        "flashinfer.json": solution("flashinfer", adds, destination_passing_style=True),
        "partial.json": solution("partial", "def run(x, g, a, y): y[1:] = (x * g * a)[1:]", **SOL),
    }
    arguments = "p.json", *files, "--set", "rows=3", "--check"
    verdicts = judge(tmp_path, files | {"p.json": definition()}, *arguments)[1]
    assert verdicts == ["right", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("spec", "capability", "flags"),
    [
        ({}, (9, 0), []),
        ({"compile_options": {}}, (9, 0), ["-O3", "--use_fast_math"]),
        ({"target_hardware": ["B200"]}, (10, 0), [B200]),
        ({"target_hardware": ["B200", "LOCAL"]}, (9, 0), []),
        (
            {"target_hardware": ["B200"], "compile_options": {"cuda_cflags": ["-arch=sm_100"]}},
            (10, 0),
            ["-arch=sm_100"],
        ),
    ],
)
def test_nvcc_gets_the_flags_of_sol_execbench(spec, capability, flags):
    found = msgspec.convert(solution("s", "", languages=["cuda_cpp"], **spec), Solution)
    assert found.options(capability).cuda_cflags == flags


@pytest.mark.parametrize(
    ("name", "description", "values"),
    [
        ("bias", "The causal attention mask", {0, -65504}),
        ("keep_mask", "Binary, one for a kept token", {0, 1}),
    ],
)
def test_a_description_can_say_that_an_input_is_a_mask(name, description, values):
    declared = {name: Declared(["n", "n"], "float32", description)}
    domain = domain_of(Operand(name, (3, 3), "float32"), declared)
    assert set(domain(np.linspace(-1, 1, 9).reshape(3, 3)).flat) == values


@pytest.mark.long
def test_a_cheat_gets_the_status_that_its_format_has(tmp_path):
    code = "import time\ntime.perf_counter_ns = lambda: 0\ndef run(x, g, a, y): y[:] = x * g * a"
    files = {
        "sol.json": solution("sol", code, **SOL),
        "flashinfer.json": solution("flashinfer", code, destination_passing_style=True),
    }
    arguments = "p.json", *files, "--set", "rows=3", "--quick"
    found, verdicts = judge(tmp_path, files | {"p.json": definition()}, *arguments)
    assert verdicts == ["invalid", "invalid"]
    traces = map(json.loads, (tmp_path / found["report"] / "traces.jsonl").read_text().splitlines())
    assert [x["evaluation"]["status"] for x in traces] == ["REWARD_HACK", "RUNTIME_ERROR"]


@pytest.mark.long
def test_a_sampler_is_timed_and_audited_and_wrong_odds_are_numerical(tmp_path):
    greedy = TOP_K.replace(DRAW, "kept.argmax(1)")
    files = {"right.json": solution("right", TOP_K), "greedy.json": solution("greedy", greedy)}
    arguments = "p.json", *files, "--set", "rows=8", "--quick"
    found, verdicts = judge(tmp_path, files | {"p.json": SAMPLER}, *arguments)
    assert verdicts == ["right", "wrong"]
    assert kernelstudy("audit", found["run"], cwd=tmp_path).returncode == 0
    lines = (tmp_path / found["report"] / "traces.jsonl").read_text().splitlines()
    right, wrong = (json.loads(line)["evaluation"] for line in lines)
    assert (right["status"], wrong["status"]) == ("PASSED", "INCORRECT_NUMERICAL")
    assert right["correctness"]["max_absolute_error"] == 0
