"""Where calibrations are kept: one file for each kind of machine and compiler."""

import os
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.base.files import read_json, write_json
from kernelstudy.base.hashing import document_hash
from kernelstudy.model.records import Machine
from kernelstudy.planner.counts import TERMS
from kernelstudy.planner.model import TASK_TERMS, Calibration

UNCALIBRATED = (
    "this machine and compiler have no calibration, so the general rules apply. "
    "`kernelstudy calibrate` makes one."
)


def calibration_file(machine: Machine, compiler: str) -> Path:
    """The calibration's path. Its name hashes the terms too, so a new model reads no old costs."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    kind = [machine.cpu, machine.architecture, machine.cores, machine.features, compiler]
    name = document_hash([kind, TERMS, TASK_TERMS])[:16]
    return data.absolute() / "kernelstudy" / "calibrations" / f"{name}.json"


def save(calibration: Calibration) -> Path:
    file = calibration_file(calibration.machine, calibration.compiler)
    write_json(file, calibration)
    return file


def find(machine: Machine, compiler: str) -> Calibration | None:
    file = calibration_file(machine, compiler)
    if not file.exists():
        return None
    remedy = "Remove it, or run `kernelstudy calibrate` again."
    try:
        calibration = read_json(file, Calibration, str(file))
    except EvidenceError as error:
        raise InputError(f"{error}. {remedy}") from None
    costs = calibration.native_ns | calibration.task_ns
    sizes = calibration.hardware.lanes, *calibration.hardware.cache_bytes
    if any(costs.get(term, -1) < 0 for term in TERMS + TASK_TERMS) or min(sizes) < 1:
        raise InputError(f"{file}: a cost or a size is missing or negative. {remedy}")
    return calibration
