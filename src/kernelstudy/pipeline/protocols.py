"""What a command's options do to a study's protocol. The run's plan shows the result."""

from dataclasses import replace

from kernelstudy.base.errors import InputError
from kernelstudy.method import gate
from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.method.sweeps import planned_samples
from kernelstudy.model.keys import MAX_SAMPLES, PROTOCOL, ROUNDS, STUDY
from kernelstudy.model.kinds import capabilities
from kernelstudy.model.study import Study, Variant
from kernelstudy.model.values import allows
from kernelstudy.study.freeze import Snapshot
from kernelstudy.study.nodes import compose, read_text
from kernelstudy.variants.registry import kind_of

_QUICK_BLOCKS, _QUICK_SAMPLE_MS, _QUICK_TORCH_ROUNDS = 12, 0.5, 2
_QUICK_SELECTION_ROUNDS = 2


def adjusted(
    snapshot: Snapshot, quick: bool = False, rounds: int | None = None, gated: bool = False
) -> Snapshot:
    study = _quick(snapshot.study) if quick else snapshot.study
    if rounds is not None and not allows(ROUNDS, rounds):
        raise InputError(f"--rounds must be from {ROUNDS.low} to {ROUNDS.high}, not {rounds}.")
    if gated:
        rounds = _gate_rounds(snapshot, rounds)
    protocol = replace(study.protocol, rounds=rounds or study.protocol.rounds)
    study = replace(study, protocol=protocol)
    if planned_samples(study) > MAX_SAMPLES:
        raise InputError(
            f"{snapshot.origin}: {protocol.rounds} rounds would take over {MAX_SAMPLES:,} samples. "
            "Split the study, or use fewer blocks."
        )
    return replace(snapshot, study=study)


def imports_torch(variant: Variant) -> bool:
    """Which takes most of a short round's time."""
    if "arrays" in capabilities(variant.kind).keys:
        return variant.arrays == "torch"
    return any("torch" in kind_of(variant, op).needs for op in variant.source)


def _quick(study: Study) -> Study:
    """The fewest rounds that give a verdict; where each would wait for torch, only a ratio."""
    rounds = _QUICK_TORCH_ROUNDS if any(map(imports_torch, study.variants)) else MIN_ROUNDS
    protocol = replace(
        study.protocol,
        rounds=min(study.protocol.rounds, rounds),
        blocks=min(study.protocol.blocks, _QUICK_BLOCKS),
        sample_ms=min(study.protocol.sample_ms, _QUICK_SAMPLE_MS),
        selection_rounds=min(study.protocol.selection_rounds, _QUICK_SELECTION_ROUNDS),
    )
    return replace(study, protocol=protocol, quick=True)


def _gate_rounds(snapshot: Snapshot, rounds: int | None) -> int:
    count, place = len(gate.gated(snapshot.study)), "--rounds"
    if not count:
        raise InputError(
            f"{snapshot.origin}: every comparison is with `copy`, which the gate leaves out. "
            "Compare with an earlier version, or a peer."
        )
    if rounds is None:
        file = snapshot.origin
        protocol = compose(file, read_text(file)).fields("the study", STUDY.values).get("protocol")
        if protocol and (given := protocol.fields("`protocol`", PROTOCOL.values).get("rounds")):
            rounds, place = snapshot.study.protocol.rounds, f"{file}:{given.line}"
    if rounds is not None and rounds < gate.least_rounds(count):
        comparisons = f"{count} comparisons" if count > 1 else "1 comparison"
        raise InputError(
            f"{place}: {rounds} rounds could never fail a gate of {comparisons}, "
            f"which takes at least {gate.least_rounds(count)}. "
            f"Give more, or none: then it plans {gate.planned_rounds(count)}."
        )
    return rounds or gate.planned_rounds(count)
