"""Write results as *traces*, the JSON lines that FlashInfer-Bench and SOL-ExecBench load.

In those benchmarks, a *definition* states a problem, a *workload* is one case of it, and a
*solution* is a kernel for it.
"""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.json_files import read_as
from kernelstudy.method.summary import CaseSummary
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.problem import Problem
from kernelstudy.model.records import REPEATS, UNEARNED, Fault, Outcome
from kernelstudy.model.study import Variant
from kernelstudy.problems.foreign.definitions import read_definition
from kernelstudy.report.reference_errors import is_excused
from kernelstudy.report.results import Results
from kernelstudy.report.tables.headline import machine_text
from kernelstudy.store.folder import SOURCES
from kernelstudy.store.run import History, unearned
from kernelstudy.variants.kinds.solution_file import Solution

TRACES = "traces.jsonl"
_NUMERICAL, _HACK = "INCORRECT_NUMERICAL", "REWARD_HACK"


def trace_lines(results: Results) -> Iterator[str]:
    """A JSON line for each case and non-baseline variant that clearly passed or failed."""
    cheated = unearned(results.plan, results.histories)
    for history, summary in zip(results.histories, results.summary.cases, strict=False):
        problem = history.case.problem
        if not problem.has_traces:
            continue
        definition = read_definition(results.run.folder.path / SOURCES / problem.file)
        axes = [name for name, axis in definition.axes.items() if axis.type == "var"]
        for variant in (v for v in results.plan.variants if not v.is_baseline):
            outcome = history.pilot.outcome(variant.name)
            if outcome and (evaluation := _evaluation(results, history, summary, outcome, cheated)):
                solution = _solution(results, variant, problem)
                if evaluation["status"] == _HACK and not (solution and solution.is_sol_execbench):
                    evaluation["status"] = "RUNTIME_ERROR"  # FlashInfer-Bench has no REWARD_HACK
                trace = {
                    "definition": definition.name,
                    "workload": _workload(history.case.id, problem, axes),
                    "solution": solution.name if solution else variant.name,
                    "evaluation": evaluation,
                }
                yield json.dumps(trace) + "\n"


def _workload(case: str, problem: Problem, axes: list[str]) -> Any:
    assert problem.foreign
    if problem.foreign.workload:
        return json.loads(problem.foreign.workload)
    inputs: dict[str, Any] = {x.name: {"type": "random"} for x in problem.inputs}
    inputs |= {x.name: {"type": "scalar", "value": x.value} for x in problem.scalars}
    name = str(uuid.uuid5(uuid.NAMESPACE_OID, case))
    return {"uuid": name, "axes": dict(zip(axes, problem.dims, strict=False)), "inputs": inputs}


def _solution(results: Results, variant: Variant, problem: Problem) -> Solution | None:
    """The variant's solution file, or None if it has none or that file cannot be read."""
    if not capabilities(variant.kind).packed:
        return None
    file = results.run.folder.path / SOURCES / variant.source[problem.operator].removesuffix(":")
    try:
        return read_as(file, Solution)
    except InputError:
        return None


def _evaluation(
    results: Results,
    history: History,
    summary: CaseSummary,
    outcome: Outcome,
    cheated: dict[str, Fault],
) -> dict[str, Any] | None:
    provenance, fault = results.run.provenance, (cheated | history.faults()).get(outcome.variant)
    if not fault and outcome.variant not in summary.times_us:
        return None
    if _is_in_doubt(results, history, outcome, fault):
        return None  # neither benchmark has a status for an uncertain result
    identity, status = provenance.identity, _status(fault, outcome)
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": machine_text(identity.machine), "libs": identity.versions},
        "timestamp": results.run.records[0][0].started,
        "log": "\n".join(map(str, filter(None, [fault, *outcome.findings, *history.pilot.doubts]))),
    }
    if outcome.distances and status in ("PASSED", _NUMERICAL):
        evaluation["correctness"] = {
            "max_absolute_error": outcome.distances[0],
            "max_relative_error": outcome.distances[1],
            "extra": {"kernelstudy_run": provenance.run, "error_over_bound": outcome.errors},
        }
    if not fault:
        evaluation["performance"] = _performance(results, history, summary, outcome.variant)
    return evaluation


def _is_in_doubt(results: Results, history: History, outcome: Outcome, fault: Fault | None) -> bool:
    """Whether to give no status: the reference fails alike, or a pass cannot be relied on.

    A pass is unreliable if a wrong solution would pass too, or if the variant is much faster on
    inputs that it has seen before.
    """
    if fault:
        peers = _references(results, history)
        return any(is_excused(outcome.variant, fault, peer, history.records) for peer in peers)
    remembers = any(finding.cause == REPEATS for finding in outcome.findings)
    return remembers or bool(history.pilot.cannot_tell)


def _status(fault: Fault | None, outcome: Outcome) -> str:
    if not fault:
        return "PASSED"
    if fault.cause == "hang":
        return "TIMEOUT"
    if fault.cause in UNEARNED:
        return _HACK
    if outcome.is_not_built:
        return "COMPILE_ERROR"
    if fault.cause != "wrong":
        return "RUNTIME_ERROR"
    if fault.mismatch:
        return "INCORRECT_DTYPE" if fault.mismatch == "dtype" else "INCORRECT_SHAPE"
    return _NUMERICAL if outcome.distances else "RUNTIME_ERROR"


def _performance(
    results: Results, history: History, summary: CaseSummary, name: str
) -> dict[str, float]:
    """The trace's latency and, if a `torch` baseline ran, the speedup: 1 / the time ratio to it."""
    found = {"latency_ms": summary.times_us[name] / 1000}
    for peer in _references(results, history):
        row = results.paired.get((history.case.id, name, peer))
        if row and row.comparison.ratio:
            found["reference_latency_ms"] = summary.times_us[peer] / 1000
            found["speedup_factor"] = 1 / row.comparison.ratio
    return found


def _references(results: Results, history: History) -> list[str]:
    """The names of the `torch` baselines, which run the definition's own reference code."""
    return [v.name for v in results.plan.variants if v.source.get(history.case.op) == "torch"]
