"""What a warm `Judge` costs for each candidate, and whether it stays sound over many.

    python studies/judge_costs.py                  # times, beside an import of torch
    python studies/judge_costs.py --copies 100     # false verdicts on copies of the reference
    python studies/judge_costs.py --stream 500     # memory and descriptors, with a fifth crashing
    python studies/judge_costs.py --problem 23_Softmax.py --device cuda

Every candidate that does not crash is the problem's own `Model`.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from kernelstudy import Judge

SOFTMAX = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)

def get_inputs():
    return [torch.randn(16, 4099)]

def get_init_inputs():
    return []
"""
COPY = "class ModelNew(Model):\n    pass\n"
CRASH = "import ctypes\nclass ModelNew(Model):\n    forward = lambda *_: ctypes.string_at(0)\n"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def judged(judge: Judge, source: str, check: bool, expected: str = "right") -> None:
    if (result := judge(source=source, check=check)).verdict != expected:
        sys.exit(f"expected {expected}, but got {result}")


def show_times(judge: Judge, repeats: int) -> None:
    command = [sys.executable, "-c", "import torch"]
    import_s = statistics.median(seconds(lambda: subprocess.run(command)) for _ in range(3))
    print(f"an import of torch: {import_s:.2f} s")
    works = {
        "does not parse": lambda: judged(judge, "(", True, "not built"),
        "checked": lambda: judged(judge, COPY, True),
        "checked and timed": lambda: judged(judge, COPY, False),
    }
    for label, work in works.items():
        first_s, *later_s = (seconds(work) for _ in range(1 + repeats))
        median_s = statistics.median(later_s)
        print(
            f"{label}: {median_s:.2f} s, or {median_s / import_s:.2f} imports "
            f"(at most {max(later_s):.2f} s; the first took {first_s:.2f} s)"
        )


def show_verdicts(judge: Judge, copies: int) -> None:
    results = []
    for number in range(1, copies + 1):
        start = time.perf_counter()
        results.append(result := judge(source=COPY))
        ratios = [
            f"{against.verdict} against {name}, at {against.ratio or math.nan:.3f}"
            for case in result.cases
            for name, against in case.against.items()
        ]
        taken_s = time.perf_counter() - start
        print(f"copy {number}: {result.verdict} in {taken_s:.2f} s", *ratios, sep="; ", flush=True)
    print("verdicts:", dict(Counter(result.verdict for result in results)))
    verdicts = (case.against["reference"].verdict for result in results for case in result.cases)
    print("against the reference:", dict(Counter(verdicts)))


def show_growth(judge: Judge, candidates: int) -> None:
    for done in range(1, candidates + 1):
        if done % 5:
            judged(judge, COPY, True)
        else:
            judged(judge, CRASH, True, "failed")
        if done == 10 or done % max(5, candidates // 5) == 0:
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            size_mib = sum(process.memory_full_info().pss for process in processes) / 2**20
            descriptors = sum(process.num_fds() for process in processes)
            print(
                f"after {done}: {len(processes)} processes, {size_mib:.0f} MiB, {descriptors} fds",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--problem", type=Path, help="by default, a softmax at 16x4099")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--copies", type=int, default=0)
    parser.add_argument("--stream", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (softmax := Path(folder, "softmax.py")).write_text(SOFTMAX)
        start = time.perf_counter()
        with Judge(options.problem or softmax, device=options.device) as judge:
            print(f"preparing: {time.perf_counter() - start:.2f} s", flush=True)
            if options.copies:
                show_verdicts(judge, options.copies)
            if options.stream:
                show_growth(judge, options.stream)
            if not (options.copies or options.stream):
                show_times(judge, options.repeats)


if __name__ == "__main__":
    main()
