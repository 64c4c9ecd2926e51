"""Check variants on buffers at awkward addresses."""

from collections.abc import Iterator, Mapping

from kernelstudy.devices.definition import Placement, label
from kernelstudy.engine.checks.whole_results import judge_whole
from kernelstudy.engine.trial import Trial
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.exact import Oracle
from kernelstudy.variants.sampler import Bind


def check_addresses(trial: Trial, oracle: Oracle, binds: Mapping[str, Bind]) -> None:
    """Where a caller may hand a kernel any address, as on a CPU."""
    if trial.request.stand_in or not trial.device.any_address:
        return
    for doing, placement in (*_fences(), *misalignments(trial.problem)):
        outcomes = [outcome for outcome in trial.live() if trial.kind(outcome).takes_any_address]
        if not outcomes:
            return
        trial.shrink()
        _check_at(trial, oracle, {o.variant: binds[o.variant] for o in outcomes}, doing, placement)


def _check_at(
    trial: Trial, oracle: Oracle, binds: Mapping[str, Bind], doing: str, placement: Placement
) -> None:
    buffers, answers = trial.buffers(placement), []
    trial.fill(buffers, trial.protocol.seed)
    for outcome in (o for o in trial.live() if o.variant in binds):
        with trial.attend(outcome, doing=doing, slow=trial.kind(outcome).compiles_late):
            sampler = binds[outcome.variant](buffers)
            buffers.poison()
            sampler.call()
            answers.append((outcome, trial.read(sampler)))
            trial.release(outcome, sampler, buffers)
        trial.shrink()
    judge_whole(trial, oracle, answers)


def _fences() -> Iterator[tuple[str, Placement]]:
    """With an unreadable page at one end of every buffer, even an unused stray read is a crash."""
    for end in ("end", "start"):
        yield f"running on buffers whose {end} touches an unreadable page", Placement(fence=end)


def misalignments(problem: Problem) -> Iterator[tuple[str, Placement]]:
    labels = tuple(map(label, (*problem.inputs, *problem.outputs)))
    for name in labels:
        yield f"running with the {name} misaligned", Placement(misaligned=(name,))
    yield "running with every buffer misaligned", Placement(misaligned=labels)
