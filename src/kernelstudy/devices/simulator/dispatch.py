"""Runs a compiled kernel under several thread schedules, and compares their outputs."""

import enum
import math
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelstudy.devices.simulator.build import Program

# The byte that fills unwritten memory in each schedule. As floats they are NaN, huge and -huge.
POISONS = (0xFF, 0x7B, 0xFB)
MAX_THREADS = 1024
TIMEOUT_S = 300.0


class KernelFault(RuntimeError):
    """A kernel did something that Metal leaves undefined. Only its variant fails, as in a crash."""


def _fault(program: Program, cause: str) -> KernelFault:
    return KernelFault(f"Metal kernel {program.kernel.name}: {cause}")


class Space(enum.IntEnum):
    """The kind of a buffer. The values must match the enum in cpp/state.h."""

    CONSTANT = 0
    INPUT = 1
    OUTPUT = 2
    FILLED_OUTPUT = 3


@dataclass(frozen=True)
class Buffer:
    space: Space
    elements: NDArray[np.generic]  # flat
    origin: int = 0  # where the kernel's pointer points; above 0 only if a stride is negative


def dispatch(
    program: Program,
    grid: Sequence[int],
    threadgroup: Sequence[int],
    buffers: Sequence[Buffer],
    *,
    order_matters: bool,
) -> list[NDArray[np.uint8]]:
    """Run the kernel, and return each output's bytes.

    The schedules must give the same bytes, unless `order_matters`, as it does for atomic sums.
    """
    if min(threadgroup) < 1 or min(grid) < 0 or math.prod(threadgroup) > MAX_THREADS:
        raise _fault(
            program,
            f"cannot launch a grid of {tuple(grid)} in threadgroups of {tuple(threadgroup)}: "
            f"a threadgroup holds 1 to {MAX_THREADS} threads",
        )
    clipped = [max(min(pair), 1) for pair in zip(grid, threadgroup, strict=True)]  # as MLX does
    done = _execute(program, [*grid, *clipped, len(POISONS), *POISONS], buffers)
    rest = np.frombuffer(done.stdout, np.uint8).reshape(len(POISONS), -1)
    outputs = []
    for name, buffer in zip(program.kernel.buffers, buffers, strict=True):
        if buffer.space < Space.OUTPUT:
            continue
        results, rest = np.split(rest, [buffer.elements.nbytes], axis=1)
        by_element = results.reshape(len(POISONS), buffer.elements.size, buffer.elements.itemsize)
        if not order_matters and (results != results[0]).any():
            cause = _explain(name, by_element, grid, done.stderr.decode().strip())
            raise _fault(program, cause)
        outputs.append(results[0])
    return outputs


def _execute(
    program: Program, launch: Sequence[int], buffers: Sequence[Buffer]
) -> subprocess.CompletedProcess[bytes]:
    command = [str(program.binary), *map(str, launch)]
    for name, buffer in zip(program.kernel.buffers, buffers, strict=True):
        size = buffer.elements.itemsize
        numbers = (int(buffer.space), buffer.elements.nbytes, size, buffer.origin * size)
        command += [name, *map(str, numbers)]
    sent = b"".join(b.elements.tobytes() for b in buffers if b.space != Space.OUTPUT)
    try:
        done = subprocess.run(command, input=sent, capture_output=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise _fault(program, f"still running in the simulator after {TIMEOUT_S:g} s") from None
    if done.returncode == 0:
        return done
    if fault := re.search(r"^fault (\w+) (.*)", done.stderr.decode(), re.MULTILINE):
        cause = f"{fault[2]}\n{_locate(program, fault[1])}"
    elif done.returncode < 0:
        cause = f"crashed in the simulator: {signal.strsignal(-done.returncode)}"
    else:
        cause = f"the simulator could not run it: {done.stderr.decode().strip()}"
    raise _fault(program, cause)


def _locate(program: Program, address: str) -> str:
    """The line of Metal at a code address, if addr2line can find it, or else just the file."""
    if address != "0" and (tool := shutil.which("addr2line")):
        command = [tool, "-i", "-e", str(program.binary), address]
        frames = subprocess.run(command, capture_output=True, text=True).stdout
        lines = program.source.read_text().splitlines()
        for number in map(int, re.findall(r"kernel\.metal:(\d+)", frames)):
            if 0 < number <= len(lines):
                return f"{program.source}:{number}: {lines[number - 1].strip()}"
    return f"in {program.source}"


def _explain(name: str, results: NDArray[np.uint8], grid: Sequence[int], note: str) -> str:
    """Why the schedules differ. `results` is indexed by schedule, element and byte."""
    unwritten = (results == np.array(POISONS)[:, None, None]).all(axis=(0, 2))
    if unwritten.any() and not note:
        return (
            f"{unwritten.sum()} of the {unwritten.size} elements of {name} are never written, from "
            f"{name}[{unwritten.argmax()}]. The grid is {tuple(grid)}: it counts threads, not "
            "threadgroups. To leave elements alone, pass init_value"
        )
    first = (results != results[0]).any(axis=(0, 2)).argmax()
    cause = note or "threads write different values to one place, or read a lane that is not active"
    return f"{name}[{first}] differs between schedules: {cause}"
