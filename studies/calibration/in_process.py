"""Count the verdicts of `bench`, and of the usual timers on the same pairs of callables.

The kernels and shapes are those of `calibration-e2e`, or with --device cuda of `calibration-gpu`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tally import Judged, readings, table
from torch.utils.benchmark import Timer

from kernelstudy import bench
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.base.modules import load_module
from kernelstudy.model.study import Protocol
from kernelstudy.study.parsing.study_file import read_study

HERE = Path(__file__).parent
STUDIES = {"cpu": ("e2e", "numpy"), "cuda": ("gpu", "triton")}
BUDGET_S = 0.1  # about what six rounds of `bench` time of each variant


def allocating(kernel: Callable[..., None], percent: int, x: Any, w: Any) -> Any:
    out = torch.empty_like(x) if isinstance(x, torch.Tensor) else x.copy()
    kernel(x, w, out, percent)
    return out


def reference(x: Any, w: Any) -> Any:
    return x / ((x * x).mean(-1)[:, None] + 1e-5) ** 0.5 * w


def theirs(
    calls: dict[str, Callable[[], object]], extras: dict[str, int], device: str
) -> Iterator[Judged]:
    timers = {name: Timer("call()", globals={"call": call}) for name, call in calls.items()}
    measured = {name: t.blocked_autorange(min_run_time=BUDGET_S) for name, t in timers.items()}
    methods = {"torch": {name: (found.median, found.iqr) for name, found in measured.items()}}
    if device == "cuda":
        from triton.testing import do_bench

        found = {name: do_bench(call, quantiles=[0.5, 0.25, 0.75]) for name, call in calls.items()}
        methods["do_bench"] = {name: (mid, high - low) for name, (mid, low, high) in found.items()}
    first, *others = calls
    for method, times in methods.items():
        for other in others:
            percent = extras[first] - extras[other]
            yield from readings(method, percent, times[first], times[other], Protocol.margin)


def judged_at(
    shape: tuple[int, ...], kernel: Callable[..., None], extras: dict[str, int], device: str
) -> Iterator[Judged]:
    variants = {name: partial(allocating, kernel, extra) for name, extra in extras.items()}
    args: list[Any] = [torch.randn(shape, device=device), torch.randn(shape[-1], device=device)]
    args = args if device == "cuda" else [tensor.numpy() for tensor in args]
    boundary = "native" if device == "cuda" else "e2e"
    for row in bench(variants, *args, reference=reference, boundary=boundary).summary:
        if row.ratio is None:
            raise SystemExit(f"{shape}: has no ratio: {row.note}")
        percent = extras[row.numerator] - extras[row.denominator]
        yield Judged("bench", percent, row.ratio, row.verdict)
    with holding(machine_lock()):
        yield from theirs(
            {name: partial(call, *args) for name, call in variants.items()}, extras, device
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=STUDIES, default="cpu")
    parser.add_argument("--repeats", type=int, default=5, help="of each shape")
    parser.add_argument("--shapes", type=int, help="take only the first so many")
    parser.add_argument("--extra", type=int, default=3, help="percent of rows computed twice")
    parser.add_argument("--copies", type=int, default=4, help="of the first variant")
    arguments = parser.parse_args()
    # The first is compared with each of the others: with its copies, and twice with less work.
    extras = {f"extra-{copy}": arguments.extra for copy in range(1 + arguments.copies)}
    extras |= {"plain-a": 0, "plain-b": 0}
    study, library = STUDIES[arguments.device]
    kernel = load_module(HERE / f"rmsnorm_{library}.py").rmsnorm
    cases = read_study(HERE.parent / f"calibration-{study}.yaml").cases[: arguments.shapes]
    shapes = [case.shape for case in cases] * arguments.repeats
    judged = [one for shape in shapes for one in judged_at(shape, kernel, extras, arguments.device)]
    print(*table(judged), sep="\n")


if __name__ == "__main__":
    main()
