"""Take KernelBench problems, at their own sizes, through all the checks of `kernelstudy check`.

    python scripts/problem_sets/full_size.py KernelBench/level1

The candidate is each problem's own `Model`, on the GPU and in this process. A line says how it
fared, how long that took, the most GPU memory that was held, and which hard inputs were left out.
With --survey it calls no candidate, and only finds the hard inputs that the oracle has bounds for.
"""

import argparse
import gc
import tempfile
import time
import warnings
from pathlib import Path

import torch
from checking import Loaded, loaded

from kernelstudy import KernelstudyError, problems
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs


def examine(file: Path, folder: Path, survey: bool) -> str:
    try:
        problem = loaded(file, "float32", folder, full_size=True)
    except KernelstudyError as error:
        return f"refused: {str(error).rpartition(': ')[2]}"
    if survey:
        return f"accepted, with the hard classes {', '.join(_hard_classes(problem))}"
    record, classes = problem.checked(["eager"]), problem.study.cases[0].problem.hard
    (outcome,) = (outcome for outcome in record.outcomes if outcome.variant == "eager")
    if not outcome.live:
        return f"not passed: {outcome.fault or outcome.skipped}"
    verdict = f"cannot tell ({record.cannot_tell[0]})" if record.cannot_tell else "right"
    ran = len(classes) - len(record.left_out)
    return f"{verdict}, with {ran} of {len(classes)} hard classes; left out: {record.left_out}"


def _hard_classes(loaded: Loaded) -> list[str]:
    problem, sources = loaded.study.cases[0].problem, loaded.workspace.sources
    operator = problems.load(problem, sources)
    oracle = Oracle(operator, problem, Inputs(problem, sources, operator, problem.device).reader(1))
    return [hard.name for hard in operator.hard if next(hard_rows(oracle, hard), None)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path, help="a problem, or a folder of them")
    parser.add_argument("--survey", action="store_true", help="only find the hard inputs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for path in arguments.paths:
        for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
            start = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                found = examine(file.resolve(), Path(folder), arguments.survey)
            peak_gib = torch.cuda.max_memory_allocated() / 2**30
            seconds = time.monotonic() - start
            print(f"{file.stem}: {seconds:.1f} s, {peak_gib:.0f} GiB: {found}", flush=True)
            problems._frozen.cache_clear()  # an operator keeps its last bound
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
