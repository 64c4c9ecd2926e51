"""Apply --quick, --rounds and --fail-on to a study's protocol, before the run stores it."""

from dataclasses import replace

from kernelstudy.base.errors import InputError
from kernelstudy.method import gate
from kernelstudy.method.interval import MIN_ROUNDS
from kernelstudy.method.sweeps import planned_samples
from kernelstudy.model.keys import MAX_ROUNDS, MAX_SAMPLES, PROTOCOL_KEYS, STUDY_KEYS
from kernelstudy.model.study import Study
from kernelstudy.study.freezing.snapshot import Snapshot
from kernelstudy.study.parsing.yaml_nodes import compose, read_text

_QUICK_BLOCKS, _QUICK_SAMPLE_MS = 12, 0.5
_QUICK_SELECTION_ROUNDS = 2


def adjusted(
    snapshot: Snapshot, quick: bool = False, rounds: int | None = None, gated: bool = False
) -> Snapshot:
    study = _quick(snapshot.study) if quick else snapshot.study
    if rounds is not None and not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {MAX_ROUNDS}, not {rounds}.")
    if gated:
        rounds = _given_gate_rounds(snapshot, rounds)
    if rounds:
        study = replace(study, protocol=replace(study.protocol, rounds=rounds), stopping="fixed")
    elif gated:
        planned = gate.planned_rounds(len(gate.gated(study)))
        study = replace(study, protocol=replace(study.protocol, rounds=planned), stopping="gate")
    if planned_samples(study) > MAX_SAMPLES:
        raise InputError(
            f"{snapshot.origin}: {study.protocol.rounds} rounds would take over "
            f"{MAX_SAMPLES:,} samples. Split the study, or use fewer blocks."
        )
    return replace(snapshot, study=study)


def _quick(study: Study) -> Study:
    """Shorten the protocol for --quick, to the fewest rounds that give a verdict."""
    protocol = replace(
        study.protocol,
        rounds=min(study.protocol.rounds, MIN_ROUNDS),
        blocks=min(study.protocol.blocks, _QUICK_BLOCKS),
        sample_ms=min(study.protocol.sample_ms, _QUICK_SAMPLE_MS),
        selection_rounds=min(study.protocol.selection_rounds, _QUICK_SELECTION_ROUNDS),
    )
    return replace(study, protocol=protocol, quick=True, stopping="fixed")


def _given_gate_rounds(snapshot: Snapshot, rounds: int | None) -> int | None:
    """The number of rounds that --rounds or the study file sets, or None if neither does.

    Raises if that is too few for `--fail-on` to detect a slowdown.
    """
    count, place = len(gate.gated(snapshot.study)), "--rounds"
    if not count:
        raise InputError(
            f"{snapshot.origin}: every comparison is with `copy`, which the gate leaves out. "
            "Compare with an earlier version, or a library."
        )
    if rounds is None and snapshot.study.stopping == "fixed":
        file = snapshot.origin
        protocol = compose(file, read_text(file)).fields("the study", STUDY_KEYS).get("protocol")
        if protocol and (given := protocol.fields("`protocol`", PROTOCOL_KEYS).get("rounds")):
            rounds, place = snapshot.study.protocol.rounds, f"{file}:{given.line}"
    if rounds is not None and rounds < gate.least_rounds(count):
        comparisons = f"{count} comparisons" if count > 1 else "1 comparison"
        raise InputError(
            f"{place}: {rounds} rounds are too few to show a slowdown in a gate of {comparisons}. "
            f"Give at least {gate.least_rounds(count)}, or leave the number out to get up to "
            f"{gate.planned_rounds(count)}."
        )
    return rounds
