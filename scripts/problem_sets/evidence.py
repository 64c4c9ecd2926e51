"""Hold kernelstudy's checks to a folder of KernelBench problems, or of definitions.

    python scripts/problem_sets/evidence.py FOLDER... --results results.jsonl

Each problem is shrunk. Honest and faulty implementations of it then meet all the checks of
`kernelstudy check`, and the rule of the problem's own harness. The same command resumes.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from checking import Loaded, loaded
from implementations import HONEST, IMPLEMENTATIONS, OMISSIONS
from plain_torch import changes_the_result, passes_its_harness, results_on
from workers import results_of

from kernelstudy import KernelstudyError
from kernelstudy.base.system import usable_cores
from kernelstudy.model.records import BUILD, Outcome

DRAWS = 4  # under a harness's own rule
DTYPES = ("float32", "bfloat16")
_SLOW_IMPORTS = ("torch._dynamo", "torch._inductor.compile_fx", "torch._inductor.codegen.cpp")
Result = dict[str, Any]
Asked = tuple[Path, str, list[str]]  # a problem, a dtype, and the implementations to try


def problems_in(path: Path, dtypes: list[str]) -> Iterator[tuple[Path, str]]:
    """With a dtype, unless it is a definition, which has its own."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.suffix == ".py" and b"def get_init_inputs" in file.read_bytes():
            yield from ((file, dtype) for dtype in dtypes)
        document = json.loads(file.read_bytes()) if file.suffix == ".json" else {}
        if "reference" in document:
            yield file, ""


def _heading(asked: Asked) -> Result:
    return {"problem": _label(asked[0]), "dtype": asked[1], "harness": _harness(asked[0])}


def examine(asked: Asked, hard: bool) -> Result:
    file, dtype, names = asked
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.compiler.reset()
    with tempfile.TemporaryDirectory() as folder:
        try:
            problem = loaded(file, dtype, Path(folder))
            problem = problem if hard else problem.without_hard_inputs()
            return {"set": problem.sizes} | _checked(problem, _harness(file), names)
        except KernelstudyError as error:
            return {"refused": str(error).replace(folder, "")}
        except Exception as error:  # one problem must not end the run
            return {"refused": f"{type(error).__name__}: {error}".replace(folder, "")}


def _checked(problem: Loaded, harness: str, names: list[str]) -> Result:
    form, draws = problem.reference_and_draws(DRAWS)
    dtype, theirs, verdicts = problem.study.cases[0].dtype, {}, {}
    rights = results_on(form, draws)
    for name in (name for name in names if name != "float16_inputs" or dtype == "float32"):
        try:
            if name not in OMISSIONS or changes_the_result(name, form, draws[0]):
                theirs[name] = passes_its_harness(name, form, draws, rights, harness, dtype)
        except Exception as error:
            verdicts[name] = {"raised": f"{type(error).__name__}: {error}"[:200]}
    record = problem.checked(list(theirs))
    verdicts |= {name: _verdict(record.outcome(name), theirs[name]) for name in theirs}
    for verdict in verdicts.values() if problem.study.cases[0].problem.samples else ():
        verdict["theirs"] = None  # their harness has a test for samplers, which is not run here
    return {"tells": not record.cannot_tell, "verdicts": verdicts}


def _verdict(outcome: Outcome, theirs: bool) -> Result:
    """`errors` has the worst error over its bound, for each set of inputs that was judged."""
    if outcome.skipped or (outcome.fault and outcome.fault.cause in ("error", BUILD)):
        return {"raised": str(outcome.fault or outcome.skipped)[:200]}
    return {"fault": str(outcome.fault or ""), "theirs": theirs, "errors": outcome.errors}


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
        for name in IMPLEMENTATIONS:
            honest = name in HONEST
            found = {r["problem"]: r["verdicts"].get(name) for r in ran if honest or r["tells"]}
            tried = {problem: v for problem, v in found.items() if v and "raised" not in v}
            missed = {problem: v for problem, v in tried.items() if bool(v["fault"]) == honest}
            theirs = [v["theirs"] == honest for v in tried.values() if v["theirs"] is not None]
            if tried:
                word, ours = "passes" if honest else "fails", len(tried) - len(missed)
                beside = f"under its own harness, {sum(theirs)} of {len(theirs)}"
                yield f"  {name} {word} {ours} of {len(tried)}; {beside}"
            yield from (f"    not {problem}: {v['fault']}" for problem, v in missed.items())
            raised = ((p, v["raised"]) for p, v in found.items() if v and "raised" in v)
            yield from (f"    could not run {problem}: {text}" for problem, text in raised)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a problem, or a folder of them")
    add("--results", type=Path, required=True, help="gets a line for each problem and dtype")
    add("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    add("--leave-out", nargs="*", default=[], choices=list(IMPLEMENTATIONS))
    add("--inductor-every", type=int, default=1, metavar="N", help="compile one problem in N")
    add(
        "--no-hard-inputs",
        dest="hard",
        action="store_false",
        help="nor hard weights; they take long",
    )
    add("--processes", type=int, default=usable_cores(), help="by default, one for each core")
    add("--minutes", type=float, help="stop then, and count what has been checked")
    return parser


def _asked(arguments: argparse.Namespace) -> Iterator[Asked]:
    """In a fixed random order, so that a run which stops early has a fair sample."""
    found = [x for path in arguments.paths for x in problems_in(path.resolve(), arguments.dtypes)]
    random.Random(0).shuffle(found)
    for place, (file, dtype) in enumerate(found):
        left_out = {
            *arguments.leave_out,
            *(["inductor"] if place % arguments.inductor_every else []),
        }
        yield file, dtype, [name for name in IMPLEMENTATIONS if name not in left_out]


def _earlier(file: Path) -> list[Result]:
    """The results so far. A line that was cut off when the script was killed is removed."""
    file.touch()
    os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
    return list(map(json.loads, file.read_text().splitlines()))


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if missing := [path for path in arguments.paths if not path.exists()]:
        parser.error(f"{missing[0]} does not exist")
    if min(arguments.inductor_every, arguments.processes) < 1:
        parser.error("--inductor-every and --processes must be 1 or more")
    end = None if arguments.minutes is None else time.monotonic() + 60 * arguments.minutes
    results = _earlier(arguments.results)
    done = {(result["problem"], result["dtype"]) for result in results}
    waiting = [asked for asked in _asked(arguments) if (_label(asked[0]), asked[1]) not in done]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    for module in _SLOW_IMPORTS if waiting else ():  # once, and not in each process
        import_module(module)
    work, total = partial(examine, hard=arguments.hard), len(done) + len(waiting)
    with arguments.results.open("a") as stream:
        for asked, found in results_of(work, waiting, arguments.processes, end):
            results.append(result := _heading(asked) | (found or {"refused": "its process died"}))
            print(json.dumps(result), file=stream, flush=True)
            print(f"{len(results)} of {total}:", result["problem"], asked[1], file=sys.stderr)
    print(*summary(results), sep="\n")
    if left := total - len(results):
        print(f"\nThe time was up with {left} left. The same command goes on with those.")


if __name__ == "__main__":
    main()
