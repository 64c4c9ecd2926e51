"""Count a calibration run's verdicts, and torch.utils.benchmark's on the same pairs and budget.

It builds and runs the run's frozen kernel, so give it only a run of your own.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import InputError, KernelstudyError
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.devices.cpu import HostBuffers, warm_up
from kernelstudy.devices.definition import Placement
from kernelstudy.engine.timing.machine_load import ConditionsMeter
from kernelstudy.model.study import Study
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.sharing.bundles import open_run
from kernelstudy.store.folder import SOURCES
from kernelstudy.store.run import Run
from kernelstudy.variants.definition import Task, Workspace
from kernelstudy.variants.kinds import cpp

HEADER = (
    "| Method | Extra work | Comparisons | `slower` | `faster` | Median ratio | Worst error |\n"
    "|---|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Judged:
    method: str
    percent: int  # of extra work on the numerator's side
    ratio: float
    verdict: str


def extra_percent(plan: Study, pair: tuple[str, str]) -> int:
    if not plan.name.startswith("calibration"):
        raise InputError(f"{plan.name}: is not a calibration study.")
    a, b = (int(plan.variant(name).params.get("extra_percent", 0)) for name in pair)
    return a - b


def ours(audited: Audited) -> Iterator[Judged]:
    for case in audited.summary.cases:
        for c in case.comparisons:
            percent = extra_percent(audited.run.plan, (c.numerator, c.denominator))
            if c.ratio is None:
                raise InputError(f"{case.case}: has no ratio: {c.note}")
            yield Judged("kernelstudy", percent, c.ratio, c.verdict)


def torch_measurements(run: Run, work: Path) -> Iterator[dict[str, Any]]:
    """By case: one variant after the other, each for as long as the run timed it."""
    from torch.utils.benchmark import Timer

    workspace = Workspace(run.folder.path.resolve() / SOURCES, work, work)
    # The kernel reads its shape at run time, so one build serves every case.
    tasks = [
        Task(variant, run.plan.cases[0].problem, "native", 1, "cpu", False, workspace)
        for variant in run.plan.variants
    ]
    binds = {task.variant.name: cpp.load(task, cpp.build(task)) for task in tasks}
    warm_up()
    for history in run.histories():
        buffers, measurements = HostBuffers(history.case.problem, Placement()), {}
        inputs = Inputs(history.case.problem)
        for index in range(len(buffers.inputs(0))):
            buffers.fill(index, inputs.period(run.plan.protocol.seed, index))
        # It times the same C loop, so that Python's cost does not dilute the difference.
        calls = history.pilot.outcomes[0].calls
        for name, bind in binds.items():
            timed = [o for record in history.rounds if (o := record.outcome(name))]
            budget_s = sum(sum(o.times_us) * o.calls for o in timed) / 1e6
            timer = Timer(f"sample({calls})", globals={"sample": bind(buffers).sample})
            measurements[name] = timer.blocked_autorange(min_run_time=budget_s)
        yield measurements


def theirs(run: Run, work: Path) -> Iterator[Judged]:
    for measurements in torch_measurements(run, work):
        for pair in run.plan.compare:
            a, b = ((measurements[name].median, measurements[name].iqr) for name in pair)
            percent = extra_percent(run.plan, pair)
            yield from readings("torch", percent, a, b, run.plan.protocol.margin)


def readings(
    method: str, percent: int, a: tuple[float, float], b: tuple[float, float], margin: float
) -> Iterator[Judged]:
    """A timer gives no verdict, so here are two ways in which people read its medians and IQRs."""
    ratio = a[0] / b[0]
    beyond, apart = abs(ratio - 1) > margin, abs(a[0] - b[0]) > (a[1] + b[1]) / 2
    side = "faster" if ratio < 1 else "slower"
    for rule, called in (("medians", beyond), ("medians and IQRs", beyond and apart)):
        yield Judged(f"{method}, {rule}", percent, ratio, side if called else "")


def table(judged: list[Judged]) -> Iterator[str]:
    groups = defaultdict(list)
    for one in judged:
        groups[one.method, one.percent].append(one)
    yield HEADER
    for (method, percent), group in sorted(groups.items()):
        counts = (sum(one.verdict == side for one in group) for side in ("slower", "faster"))
        rates = " | ".join(f"{count} ({count / len(group):.1%})" for count in counts)
        median = statistics.median(one.ratio for one in group)
        worst = max(abs(one.ratio / (1 + percent / 100) - 1) for one in group)
        yield f"| {method} | {percent}% | {len(group)} | {rates} | {median:.4f} | {worst:.2%} |"


def tally(audited: Audited, with_torch: bool) -> str:
    run, judged = audited.run, list(ours(audited))
    comparisons = (c for case in audited.summary.cases for c in case.comparisons)
    scatter = statistics.median(statistics.pstdev(c.round_ratios) for c in comparisons)
    busy = statistics.mean(r.conditions.others_busy for shard in run.records for r in shard[1:])
    facts = [
        f"Run {run.plan.name}/{run.provenance.run}, on {run.provenance.identity.machine.cpu}.",
        f"A comparison's rounds scatter by {scatter:.2%} (the median standard deviation).",
        f"Other processes kept {busy:.2f} cores busy during the run.",
    ]
    if with_torch and run.plan.cases[0].boundary == "native" and run.plan.device == "cpu":
        with holding(machine_lock()), tempfile.TemporaryDirectory() as work:
            meter = ConditionsMeter()
            judged += theirs(run, Path(work))
            facts.append(f"They kept {meter.finish().others_busy:.2f} busy while torch timed.")
    return "\n".join([*facts, "", *table(judged), ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="provenance/calibration/<run>")
    parser.add_argument(
        "--no-torch", action="store_true", help="only count; build and time nothing"
    )
    parser.add_argument("--out", type=Path, help="also save the Markdown in this file")
    arguments = parser.parse_args()
    try:
        with open_run(arguments.run) as opened:
            text = tally(opened.audited, not arguments.no_torch)
    except KernelstudyError as error:
        print(error, file=sys.stderr)
        sys.exit(error.status)
    print(text, end="")
    if arguments.out:
        arguments.out.write_text(text)


if __name__ == "__main__":
    main()
