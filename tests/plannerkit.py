"""An invented machine's costs, so that a test knows what the planner must do."""

from reportkit import MACHINE

from kernelstudy.base.files import FORMAT
from kernelstudy.planner.counts import TERMS
from kernelstudy.planner.hardware import Hardware
from kernelstudy.planner.model import TASK_TERMS, Calibration

HARDWARE = Hardware(lanes=8, registers=16, cache_bytes=(32 << 10, 512 << 10, 8 << 20))
NATIVE_NS = dict.fromkeys(TERMS, 0.3) | {
    "call": 10,
    "tile": 5,
    "contiguous lane": 0.01,
    "arithmetic lane": 0.01,
    "gathered lane": 1,
    "masked lane": 1,
    "partial vector": 3,
    "transcendental": 3,
    "reduction step": 2,
    "byte past L1": 0.005,
    "byte past L2": 0.01,
    "byte past L3": 0.05,
}
TASK_NS = dict(zip(TASK_TERMS, (1500, 100, 50, 0.02, 0.1), strict=True))


def calibration(machine=MACHINE, compiler="c++"):
    fitted = (("rmsnorm", (9, 75)),)
    return Calibration(
        FORMAT, machine, compiler, HARDWARE, ("costs/1",), fitted, NATIVE_NS, TASK_NS, 800.0
    )
