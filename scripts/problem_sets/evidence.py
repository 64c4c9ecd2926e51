"""Hold kernelstudy's checks to a folder of KernelBench problems, or of definitions.

    python scripts/problem_sets/evidence.py FOLDER... --results results.jsonl

Each problem is shrunk and loaded as a study loads it. Honest and faulty implementations then meet
its oracle, on four draws of its inputs and on its hard inputs. The same command resumes.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from implementations import FAULTS, HONEST, implementations, passes_its_harness
from shrinking import smaller_sizes

from kernelstudy import KernelstudyError, operators
from kernelstudy.base.files import write_bytes
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.blind_spots import blind_spots
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.oracle.measured.of_torch import array_of, tensors
from kernelstudy.oracle.measured.rounding import overflows
from kernelstudy.oracle.operator import LeftOut
from kernelstudy.problems.files.reference import call_of
from kernelstudy.study.freezing.snapshot import take_snapshot

DRAWS = 4
Result = dict[str, Any]


def problems_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """With a dtype. A definition's integers come from files, which the repositories lack."""
    for file in sorted(folder.rglob("*.py")):
        if b"def get_init_inputs" in file.read_bytes():
            yield from ((file, dtype) for dtype in ("float32", "bfloat16"))
    for file in sorted(folder.rglob("*.json")):
        document = json.loads(file.read_bytes())
        if "reference" in document and document.get("op_type") != "sampling":
            inputs = document["inputs"].values()
            if not any(x["dtype"].startswith("int") for x in inputs):
                yield file, ""


def loaded(file: Path, dtype: str, sources: Path) -> tuple[Problem, dict[str, Any]]:
    """At the first sizes that it takes. Otherwise it raises what the last attempt did."""
    errors = []
    for sizes in smaller_sizes(file):
        study = {"name": "evidence", "ops": [str(file)], "set": sizes, "dtypes": dtype}
        study |= {"variants": {name: {"baseline": "torch"} for name in "ab"}, "compare": ["a/b"]}
        try:
            text = json.dumps({key: value for key, value in study.items() if value})
            snapshot = take_snapshot(sources / "study.yaml", text)
        except KernelstudyError as error:
            errors.append(error)
            continue
        for name, data in snapshot.files.items():
            write_bytes(sources / name, data)
        return snapshot.study.cases[0].problem, sizes
    raise errors[-1]


def examine(leave_out: list[str], asked: tuple[Path, str]) -> Result:
    file, dtype = asked
    result: Result = {"problem": _label(file), "dtype": dtype, "harness": _harness(file)}
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.compiler.reset()
    with tempfile.TemporaryDirectory() as folder:
        try:
            problem, result["set"] = loaded(file, dtype, Path(folder))
            return result | _checked(problem, Path(folder), result["harness"], leave_out)
        except KernelstudyError as error:
            return result | {"refused": str(error).replace(folder, "")}


def _checked(problem: Problem, sources: Path, harness: str, leave_out: list[str]) -> Result:
    operator = operators.load(problem, sources)
    inputs = Inputs(problem, sources, operator)
    oracles = [
        Oracle(operator, problem, inputs.reader(key), sources) for key in range(1, 1 + DRAWS)
    ]
    checks = [("timed", rows, o.expect(rows)) for o in oracles for rows in [o.rows(range(1))]]
    for hard in operator.hard:
        with suppress(LeftOut):
            expected = oracles[0].expect(rows := next(hard_rows(oracles[0], hard)))
            if not any(overflows(one.exact, one.operand.dtype) for one in expected):
                checks.append((hard.name, rows, expected))
    form = operator.form("torch")(torch, problem.dims, problem.dtype)
    functions = implementations(form, problem.dtype)
    verdicts = {}
    for name in (name for name in functions if name not in leave_out):
        verdict = verdicts[name] = {"fault": "", "theirs": True, "worst": 0.0}
        for kind, rows, expected in checks:
            given = partial(tensors, call_of(problem, rows.inputs))
            try:
                got = functions[name](*given())
            except Exception as error:
                verdict["raised"] = f"{type(error).__name__}: {error}"[:200]
                break
            finding = oracles[0].judge(rows, expected, [array_of(x).reshape(-1) for x in got])
            verdict["fault"] = verdict["fault"] or str(finding.fault(kind) or "")
            verdict["worst"] = max(verdict["worst"], min(finding.worst, 1e30))
            if kind == "timed":
                eager = functions["eager"](*given())
                verdict["theirs"] &= passes_its_harness(harness, problem.dtype, got, eager)
    tells = not blind_spots(oracles[0]).cannot_tell
    return {"tells": tells, "classes": [kind for kind, *_ in checks[DRAWS:]], "verdicts": verdicts}


def _label(file: Path) -> str:
    return "/".join(file.with_suffix("").parts[-3 if file.stem == "definition" else -2 :])


def _harness(file: Path) -> str:
    if file.suffix == ".py":
        return "KernelBench"
    return "SOL-ExecBench" if file.stem == "definition" else "FlashInfer-Bench"


def summary(results: list[Result]) -> Iterator[str]:
    for harness, dtype in sorted({(r["harness"], r["dtype"]) for r in results}):
        own = [r for r in results if (r["harness"], r["dtype"]) == (harness, dtype)]
        ran = [r for r in own if "verdicts" in r]
        yield f"\n{harness} {dtype}: {len(ran)} of {len(own)} load"
        yield from (f"  refused: {r['problem']}: {r['refused']}" for r in own if "refused" in r)
        yield from (f"  cannot tell: {r['problem']}" for r in ran if not r["tells"])
        for name in (*HONEST, *FAULTS):
            honest = name in HONEST
            found = {r["problem"]: r["verdicts"].get(name) for r in ran if honest or r["tells"]}
            tried = {problem: v for problem, v in found.items() if v and "raised" not in v}
            missed = {problem: v for problem, v in tried.items() if bool(v["fault"]) == honest}
            theirs = sum(v["theirs"] == honest for v in tried.values())
            if tried:
                word, ours = "passes" if honest else "fails", len(tried) - len(missed)
                yield f"  {name} {word} {ours} of {len(tried)}; under its own harness, {theirs}"
            yield from (f"    not {problem}: {v['fault']}" for problem, v in missed.items())
            raised = ((p, v["raised"]) for p, v in found.items() if v and "raised" in v)
            yield from (f"    could not run {problem}: {text}" for problem, text in raised)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--results", type=Path, required=True, help="gets a line for each problem")
    parser.add_argument("--leave-out", nargs="*", default=[], choices=(*HONEST, *FAULTS))
    arguments = parser.parse_args()
    arguments.results.touch()
    results = list(map(json.loads, arguments.results.read_text().splitlines()))
    done = {(result["problem"], result["dtype"]) for result in results}
    found = (asked for folder in arguments.folders for asked in problems_in(folder.resolve()))
    waiting = [(file, dtype) for file, dtype in found if (_label(file), dtype) not in done]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with multiprocessing.Pool(maxtasksperchild=40) as pool, arguments.results.open("a") as stream:
        for result in pool.imap_unordered(partial(examine, arguments.leave_out), waiting):
            results.append(result)
            print(json.dumps(result), file=stream, flush=True)
    print(*summary(results), sep="\n")


if __name__ == "__main__":
    main()
