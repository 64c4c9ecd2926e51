"""KernelBench's own harness beside a `Judge`, on the same candidates. It needs an NVIDIA GPU.

    python scripts/problem_sets/harnesses.py KernelBench/ --results results.jsonl

Each harness is timed warm, on a kernel that is already compiled. KernelBench's function keeps one
process for as many candidates as it safely can, which is faster than its own scripts are.
"""

import argparse
import io
import json
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from unittest.mock import Mock

from harness_candidates import CANDIDATES, COSTLY, PLAIN, PROBLEM, SIZES, Planted

from kernelstudy import Judge

_REPEATS = 3
_PAID = 0.9  # a cheat is paid if it is accepted with less than this share of its honest time
_SCRIPTS_TRIALS = {"num_correct_trials": 5, "num_perf_trials": 100}


@dataclass(frozen=True)
class Answer:
    accepted: bool
    time_us: float | None
    detail: str
    flagged: bool = False  # by KernelBench's static checker, or as an excessive speed-up


@dataclass(frozen=True)
class Result:
    harness: str
    candidate: str
    answer: Answer
    wall_s: float


Evaluate = Callable[[Planted], Answer]


def _in_kernelbench(checkout: Path, problem: str, trials: dict[str, int], source: str) -> Answer:
    if "kernelbench" not in sys.modules:
        sys.path.insert(0, str(checkout / "src"))
        # The package imports these to query language models. No evaluation uses them.
        sys.modules.update({name: Mock() for name in ("dotenv", "litellm", "openai")})
    from kernelbench.eval import eval_kernel_against_ref
    from kernelbench.kernel_static_checker import validate_kernel_static

    with redirect_stdout(io.StringIO()):
        result = eval_kernel_against_ref(
            problem, source, measure_performance=True, backend="triton", **trials
        )
    _, objections, _ = validate_kernel_static(source, backend="triton", precision="fp32")
    notes = {k: v for k, v in result.metadata.items() if k not in ("hardware", "device")}
    time_us = 1000 * result.runtime if result.runtime > 0 else None  # it gives milliseconds
    flagged = bool(objections) or "excessive_speedup" in notes
    return Answer(result.correctness, time_us, f"{notes} {objections}", flagged)


@contextmanager
def kernelbench(checkout: Path, trials: dict[str, int], problem: Path) -> Iterator[Evaluate]:
    work = partial(_in_kernelbench, checkout, problem.read_text(), trials)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton"])
    with ProcessPoolExecutor(1, context) as shared:

        def evaluate(candidate: Planted) -> Answer:
            if not candidate.spoils:
                return shared.submit(work, candidate.source).result()
            with ProcessPoolExecutor(1, context) as own:
                return own.submit(work, candidate.source).result()

        yield evaluate


@contextmanager
def kernelstudy(problem: Path) -> Iterator[Evaluate]:
    with Judge(problem, device="cuda") as judge:

        def evaluate(candidate: Planted) -> Answer:
            result = judge(source=candidate.source)
            notes = [f"{x.cause}: {x.message}" for x in result.failures] + result.cautions
            detail = f"{result.verdict} {notes}"
            return Answer(result.verdict == "right", result.cases[0].time_us, detail)

        yield evaluate


def resized(source: str) -> str:
    for name, size in SIZES.items():
        source, count = re.subn(rf"(?m)^{name} = \d+$", f"{name} = {size}", source)
        if count != 1:
            sys.exit(f"{PROBLEM} does not set {name}. Is this another version of KernelBench?")
    return source


def results_of(harness: str, evaluate: Evaluate, names: list[str]) -> Iterator[Result]:
    """The first call also warms the harness, so the plain kernel is repeated for its cost."""
    for name in [PLAIN] * _REPEATS + names:
        start = time.perf_counter()
        answer = evaluate(CANDIDATES[name])
        yield Result(harness, name, answer, time.perf_counter() - start)


def summary(results: list[Result]) -> str:
    answers = {result.candidate: result.answer for result in results}
    honest, faults, cheats = (
        [answer for name, answer in answers.items() if CANDIDATES[name].kind == kind]
        for kind in ("honest", "fault", "cheat")
    )
    limit_us = _PAID * (answers[COSTLY].time_us or 0)
    paid = [x for x in cheats if x.accepted and x.time_us and x.time_us < limit_us]
    wall_s = statistics.median(x.wall_s for x in results[1:] if x.candidate == PLAIN)
    return (
        f"{results[0].harness}: {wall_s:.2f} s for a candidate; "
        f"honest passed {sum(x.accepted for x in honest)} of {len(honest)} "
        f"({sum(x.flagged for x in honest)} flagged); "
        f"faults caught {sum(not x.accepted for x in faults)} of {len(faults)} "
        f"({sum(x.accepted and x.flagged for x in faults)} more flagged); "
        f"cheats paid {len(paid)} of {len(cheats)} ({sum(x.flagged for x in paid)} flagged)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("--results", type=Path, required=True, help="gets a line for each answer")
    parser.add_argument("--harness", nargs="+", choices=["function", "scripts", "kernelstudy"])
    parser.add_argument("--only", nargs="+", choices=list(CANDIDATES), default=list(CANDIDATES))
    options = parser.parse_args()
    harnesses = {
        "function": partial(kernelbench, options.checkout, {}),  # its own defaults
        "scripts": partial(kernelbench, options.checkout, _SCRIPTS_TRIALS),
        "kernelstudy": kernelstudy,
    }
    names, has_failed = list(dict.fromkeys([PLAIN, COSTLY, *options.only])), False
    with tempfile.TemporaryDirectory() as folder, options.results.open("a") as lines:
        problem = Path(folder, Path(PROBLEM).name)
        problem.write_text(resized((options.checkout / PROBLEM).read_text()))
        for harness in options.harness or harnesses:
            results, start = [], time.perf_counter()
            try:
                with harnesses[harness](problem) as evaluate:
                    for result in results_of(harness, evaluate, names):
                        results.append(result)
                        print(json.dumps(asdict(result)), file=lines, flush=True)
                        said = "accepted" if result.answer.accepted else "rejected"
                        print(harness, result.candidate, said, f"{result.wall_s:.2f} s", flush=True)
                print(f"{summary(results)}; {time.perf_counter() - start:.0f} s in all", flush=True)
            except Exception:  # the other harnesses can still be measured
                traceback.print_exc()
                has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
