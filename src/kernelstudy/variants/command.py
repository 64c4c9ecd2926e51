"""`command: [...]`: an outside program that times itself. docs/programs.md gives the protocol."""

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from kernelstudy.base.errors import EvidenceError, InputError, MissingError
from kernelstudy.base.hashing import file_hash
from kernelstudy.devices.definition import POISON, Buffers
from kernelstudy.model.dtypes import DTYPES, Array, joined
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.variants.arrays import changed_mirror
from kernelstudy.variants.definition import Bind, Kind, Misbehaviour, Task

_ANSWER = "ns "
_CLOCK_SLACK = 1.01  # two clocks may tick at slightly different rates


def search_path() -> str:
    """`python` means the one that kernelstudy runs in, which has NumPy."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def installed_program(variant: Variant) -> Path | None:
    """The program where it is installed on this machine; None where it is frozen with the study."""
    if variant.command[0] in variant.files:
        return None
    if found := shutil.which(variant.command[0], path=search_path()):
        return Path(found)
    raise MissingError(
        f"variant '{variant.name}' needs the program {variant.command[0]}, which is not found. "
        "Install it, or give its path from the study file."
    )


def _program_hash(task: Task) -> str:
    return file_hash(installed_program(task.variant) or task.sources / task.variant.command[0])


def build(task: Task) -> Build:
    return Build(_program_hash(task))


def load(task: Task, made: Build) -> Bind:
    if _program_hash(task) != made.binary:
        raise EvidenceError(f"{task.variant.command[0]} changed during the run. Start it again.")
    return partial(ProgramSampler, task)


class ProgramSampler:
    """One long-lived process, in a folder of its own, stopped whenever it is not its turn."""

    guarded = False

    def __init__(self, task: Task, buffers: Buffers) -> None:
        self._buffers, self._seen = buffers, 0
        self._dtype = DTYPES[task.case.dtype]
        self._folder = Path(tempfile.mkdtemp(dir=task.builds))
        self._inputs = self._files("input", task.op.input_shapes(task.case.shape))
        self._outputs = self._files("output", task.op.output_shapes(task.case.shape))
        self._bring_up_to_date()
        self._poison()
        self._process = _start(task, self._folder)
        weakref.finalize(self, _end, self._process, self._folder)

    def _files(self, stem: str, shapes: Sequence[tuple[int, ...]]) -> dict[Path, int]:
        sizes = {self._folder / f"{stem}{i}.bin": math.prod(s) for i, s in enumerate(shapes)}
        for file, size in sizes.items():
            file.write_bytes(bytes(size * self._dtype.itemsize))
        return sizes

    def _write(self, file: Path, start: int, values: Array) -> None:
        with file.open("r+b") as stream:  # in place, since the program may have mapped it
            stream.seek(start * self._dtype.itemsize)
            stream.write(values.tobytes())

    def _bring_up_to_date(self) -> None:
        changes = self._buffers.changes[self._seen :]
        self._seen += len(changes)
        for index, span in dict.fromkeys(changes):
            self._write([*self._inputs][index], span.start, self._buffers.read(index, span))

    def _poison(self) -> None:
        for file, size in self._outputs.items():
            self._write(file, 0, np.full(size * self._dtype.itemsize // 2, POISON, np.uint16))

    def sample(self, calls: int) -> float:
        process = self._process
        assert process.stdin and process.stdout
        self._bring_up_to_date()
        start_ns = time.perf_counter_ns()
        process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            process.stdin.write(f"run {calls}\n".encode())
        while (line := process.stdout.readline().decode(errors="replace")) and not line.startswith(
            _ANSWER
        ):
            print(line, end="")  # into the log
        waited_ns = time.perf_counter_ns() - start_ns
        if not line:
            raise Misbehaviour(Fault("crash", f"ended with status {process.wait()}, unanswered"))
        process.send_signal(signal.SIGSTOP)
        claimed_ns = math.nan
        with suppress(ValueError):
            claimed_ns = float(line.removeprefix(_ANSWER))
        if not 0 <= claimed_ns <= waited_ns * _CLOCK_SLACK:
            message = f"answered '{line.strip()[:40]}' to a request that took {waited_ns} ns in all"
            raise Misbehaviour(Fault("error", message))
        return claimed_ns / 1000

    def call(self) -> None:
        self._poison()
        self.sample(1)

    def output(self, span: range) -> Array:
        sizes = self._outputs.items()
        return joined([(size, partial(self._read, file, size)) for file, size in sizes], span)

    def _read(self, file: Path, size: int, span: range) -> Array:
        item = self._dtype.itemsize
        found = file.stat().st_size if file.exists() else 0
        if found != size * item:
            sizes = f"{found} bytes", f"{size * item} bytes"
            raise Misbehaviour(
                Fault("wrong", f"left {file.name} the wrong size", got=sizes[0], exact=sizes[1])
            )
        return np.fromfile(file, self._dtype, len(span), offset=span.start * item)

    def discard(self) -> None:
        files = list(self._inputs.items())
        if fault := changed_mirror(self._buffers, lambda i, span: self._read(*files[i], span)):
            raise Misbehaviour(fault)
        self._poison()


def _start(task: Task, folder: Path) -> "subprocess.Popen[bytes]":
    variant, case = task.variant, task.case
    # A copy of the frozen files, where the program is executable and may write what it likes.
    tree = Path("variants", variant.name)
    if (task.sources / tree).exists():
        shutil.copytree(task.sources / tree, folder / tree)
    command = [str(folder / word) if word in variant.files else word for word in variant.command]
    if variant.command[0] in variant.files:
        Path(command[0]).chmod(0o700)
    environment = {
        **os.environ,
        "PATH": search_path(),
        "KS_OP": case.op,
        "KS_DIMS": " ".join(map(str, case.shape)),
        "KS_DTYPE": case.dtype,
        "KS_BOUNDARY": case.boundary,
        **dict.fromkeys(
            ("KS_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(task.threads)
        ),
        **variant.env,
    }
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=folder, env=environment)
    except OSError as error:
        raise InputError(
            f"variant '{variant.name}': {Path(command[0]).name} cannot be started: "
            f"{error.strerror}. Build it for this machine, or put its interpreter before it."
        ) from None


def _end(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


KIND = Kind(load, build, native_on=("cpu", "cuda", "metal"))
