"""An NVIDIA GPU: finding it, describing it and warming it up."""

import ctypes
import importlib.util
import os
import re
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from kernelstudy.base.errors import MissingError, ShortageError
from kernelstudy.base.system import tool_output
from kernelstudy.devices import ceilings, cuda_identity, nvml
from kernelstudy.devices.definition import Buffers, Device, Memory, Placement, StandIn
from kernelstudy.model.problem import Problem

_SETTLED_S, _WARM_UP_LIMIT_S = 0.3, 3.0
_CUDA_ERROR_NO_DEVICE = 100


@cache
def _identity() -> tuple[str, str]:
    """The GPU's name and UUID, from a subprocess: starting CUDA here would rule out forking."""
    said = tool_output(sys.executable, "-I", "-S", cuda_identity.__file__)
    uuid, _, name = said.partition(" ")
    return name, uuid


@cache
def describe() -> tuple[str, str]:
    name = _identity()[0]
    query = "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"
    return name, name and tool_output(*query).partition("\n")[0]


def missing() -> str:
    if not describe()[0]:
        return "CUDA finds no NVIDIA GPU."
    torch = importlib.util.find_spec("torch")
    if not torch or not any(Path(str(torch.origin)).parent.glob("lib/libtorch_cuda*")):
        return "CUDA needs a CUDA build of torch: install kernelstudy[triton]."
    if not importlib.util.find_spec("pynvml"):
        return "The GPU's clocks are read with nvidia-ml-py: install kernelstudy[triton]."
    return ""


def unshareable() -> str:
    """Why several processes cannot use the GPU, or "". Exclusive mode is fine under MPS."""
    modes = tool_output("nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader").split()
    mps = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    if set(modes) != {"Exclusive_Process"} or mps.exists():
        return ""
    return (
        "The GPU admits one process at a time, and each variant has its own. Let it admit "
        "several with `nvidia-smi --compute-mode=DEFAULT`, or use kernelstudy.bench."
    )


def buffers(problem: Problem, placement: Placement) -> Buffers:
    from kernelstudy.devices.cuda_buffers import CudaBuffers

    return CudaBuffers(problem, placement)


def choose_assembler() -> None:
    """Make every Triton kernel in this process use the ptxas that torch ships, if there is one.

    Inductor switches the whole process to that ptxas when it loads. Without this, the machine code
    of every other variant would depend on whether it was compiled before or after.
    """
    if torch := importlib.util.find_spec("torch"):
        for place in ("bin/ptxas", "_inductor/bin/ptxas"):
            if os.access(ptxas := Path(str(torch.origin)).parent / place, os.X_OK):
                os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))


def memory() -> Memory:
    import torch

    free_bytes, total_bytes = torch.cuda.mem_get_info()
    own_bytes = torch.cuda.memory_reserved()
    return Memory(total_bytes, free_bytes, own_bytes, own_bytes - torch.cuda.memory_allocated())


def release_cached_memory() -> None:
    """Give back the GPU memory that torch keeps for reuse, if this process has used any."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        # A buffer that we freed while another process still had it stays allocated until this call.
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()


def connect() -> None:
    """Create the CUDA context early, so that the variants' processes all do so in parallel.

    This calls the driver directly, so that a variant can still configure torch as it is imported.
    """
    with suppress(OSError):  # without a driver or a GPU, whatever needs one will report that
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        status = driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        if status not in (0, _CUDA_ERROR_NO_DEVICE):
            raise ShortageError(
                f"a process could not start CUDA (driver error {status}). If nvidia-smi shows "
                "that the GPU's memory is full, free some and try again."
            )


def warm_up() -> None:
    """Load the GPU until its clock has been steady for 0.3 s, or for 3 s at most."""
    import torch

    load = torch.randn(1 << 26, device="cuda")
    start = changed = now = time.perf_counter()
    clock = 0
    while now - changed < _SETTLED_S and now - start < _WARM_UP_LIMIT_S:
        for _ in range(100):
            load.neg_()
        previous, clock = clock, nvml.state().sm_mhz
        torch.cuda.synchronize()
        now = time.perf_counter()
        changed = changed if clock == previous else now


def start_interpreter(cache: Path) -> None:
    if _release("triton") == (3, 6) and _release("numpy") >= (2, 4):
        raise MissingError(
            "Triton 3.6's interpreter cannot run a loop of variable length under NumPy 2.4 or "
            "later, and would fail a right kernel. Install triton>=3.7, or numpy<2.4."
        )
    os.environ["TRITON_INTERPRET"] = "1"


def _release(package: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, re.findall("[0-9]+", metadata.version(package))[:2]))
    except metadata.PackageNotFoundError:
        return ()


DEVICE = Device(
    buffers=buffers,
    missing=missing,
    unshareable=unshareable,
    describe=describe,
    unit=lambda: _identity()[1],
    start=choose_assembler,
    connect=connect,
    warm_up=warm_up,
    memory=memory,
    state=nvml.state,
    ceilings=ceilings.of_cuda,
    stand_in=StandIn("Triton's interpreter", start_interpreter),
)
