"""`command: [...]`: an outside program that times itself. docs/study-file.md gives the protocol."""

import math
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from kernelstudy.base.credentials import resolved
from kernelstudy.base.errors import EvidenceError, InputError, MissingError
from kernelstudy.base.hashing import file_hash
from kernelstudy.devices.definition import POISON, Buffers, NewChanges, repeated
from kernelstudy.model.dtypes import Array, numpy_dtype
from kernelstudy.model.problem import Operand
from kernelstudy.model.records import Breakdown, Build, Fault
from kernelstudy.model.study import Variant
from kernelstudy.variants.calls.arrays import changed_mirror
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Misbehaviour, Skip
from kernelstudy.variants.sampler import Bind, Probe, T, restored_calls

_ANSWER = "ns "


def search_path() -> str:
    """PATH with this Python's folder first, so that `python` is one that has NumPy."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def installed_program(variant: Variant) -> Path | None:
    """The path of the installed program, or None if it is one of the variant's own files."""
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


@dataclass(frozen=True)
class _TensorFile:
    path: Path
    operand: Operand

    def write(self, start: int, values: Array) -> None:
        with self.path.open("r+b") as stream:  # in place, since the program may have mapped it
            stream.seek(start * self.operand.itemsize)
            stream.write(values.tobytes())

    def read(self, span: range) -> Array:
        operand, found = self.operand, self.path.stat().st_size if self.path.exists() else 0
        if found != operand.size_bytes:
            message = f"left {self.path.name} the wrong size"
            got, exact = f"{found} bytes", f"{operand.size_bytes} bytes"
            raise Misbehaviour(Fault("wrong", message, got=got, exact=exact, mismatch="shape"))
        offset = span.start * operand.itemsize
        return np.fromfile(self.path, numpy_dtype(operand.dtype), len(span), offset=offset)


def _files(folder: Path, stem: str, operands: Sequence[Operand]) -> list[_TensorFile]:
    files = [_TensorFile(folder / f"{stem}{i}.bin", x) for i, x in enumerate(operands)]
    for file in files:
        file.path.write_bytes(bytes(file.operand.size_bytes))
    return files


class ProgramSampler:
    """Times one long-lived program, which has its own folder and is paused between samples."""

    guarded = False

    def __init__(self, task: Task, buffers: Buffers) -> None:
        if task.device == "cpu" and task.cold:
            raise Skip("a program reads its inputs from files, so `cache: cold` cannot hold for it")
        self._buffers, self._changes = buffers, NewChanges(buffers)
        self._folder = Path(tempfile.mkdtemp(dir=task.builds))
        self._inputs = _files(self._folder, "input", task.problem.inputs)
        self._outputs = _files(self._folder, "output", task.problem.outputs)
        self._mutated = task.problem.mutated
        self._bring_up_to_date()
        self._poison()
        self._process = _start(task, self._folder)
        weakref.finalize(self, _end, self._process, self._folder)

    def _bring_up_to_date(self) -> None:
        for index, span in dict.fromkeys(self._changes.take()):
            self._inputs[index].write(span.start, self._buffers.read(index, span))

    def _poison(self) -> None:
        for file in self._outputs:
            item = file.operand.itemsize
            file.write(0, np.full(file.operand.size, repeated(POISON, item), f"i{item}"))

    def _restore(self) -> None:
        for index in self._mutated:
            file = self._inputs[index]
            file.write(0, self._buffers.read(index, file.operand.whole))

    def sample(self, calls: int) -> float:
        if self._mutated:
            return restored_calls(calls, self._restore, self._timed)
        return self._timed(calls)

    def _timed(self, calls: int) -> float:
        process = self._process
        assert process.stdin and process.stdout
        self._bring_up_to_date()
        process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            process.stdin.write(f"run {calls}\n".encode())
        while (line := process.stdout.readline().decode(errors="replace")) and not line.startswith(
            _ANSWER
        ):
            print(line, end="")  # into the log
        if not line:
            raise Misbehaviour(
                Fault("crash", f"ended with status {process.wait()}, without an answer")
            )
        process.send_signal(signal.SIGSTOP)
        claimed_ns = math.nan
        with suppress(ValueError):
            claimed_ns = float(line.removeprefix(_ANSWER))
        if not 0 <= claimed_ns < math.inf:
            raise Misbehaviour(
                Fault("error", f"answered '{line.strip()[:40]}', which is not a time")
            )
        return claimed_ns / 1000

    def call(self, use: Use | None = None) -> None:
        self._poison()
        self.sample(1)

    def probe(self, probe: Probe[T]) -> T | None:
        """Return None: a probe must make the calls itself, and this program makes its own."""
        return None

    def result(self, index: int, span: range) -> Array:
        return [*self._outputs, *(self._inputs[i] for i in self._mutated)][index].read(span)

    def peak_bytes(self) -> int | None:
        """Return None, since the program's protocol has no way to report memory."""
        return None

    def breakdown(self) -> Breakdown | None:
        return None

    def discard(self) -> None:
        self._bring_up_to_date()
        files = self._inputs
        if fault := changed_mirror(self._buffers, lambda i, s: files[i].read(s), self._mutated):
            raise Misbehaviour(fault)
        self._poison()


def _start(task: Task, folder: Path) -> "subprocess.Popen[bytes]":
    variant, problem = task.variant, task.problem
    # Run from a copy of the variant's stored sources, so the program cannot change the originals.
    tree = Path("variants", variant.name)
    if (task.sources / tree).exists():
        shutil.copytree(task.sources / tree, folder / tree, symlinks=True, copy_function=_copy)
    command = [str(folder / word) if word in variant.files else word for word in variant.command]
    if variant.command[0] in variant.files:
        Path(command[0]).chmod(0o700)
    environment = {
        **os.environ,
        "PATH": search_path(),
        "KS_OP": problem.operator,
        "KS_DIMS": " ".join(map(str, problem.dims)),
        "KS_DTYPE": problem.dtype,
        "KS_BOUNDARY": task.boundary,
        **{f"KS_ARG_{scalar.name.upper()}": str(scalar.value) for scalar in problem.scalars},
        **dict.fromkeys(
            ("KS_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(task.threads)
        ),
        **resolved(variant.env),
    }
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=folder, env=environment)
    except OSError as error:
        raise InputError(
            f"variant '{variant.name}': {Path(command[0]).name} cannot be started: "
            f"{error.strerror}. Build it for this machine, or put its interpreter before it."
        ) from None


def _copy(source: str, target: str) -> None:
    """Copy a writable file, and make a symbolic link to a read-only one.

    Read-only files were found near the variant's sources, with no sign that it needs them. The run
    stores such a file only if something opens it, and copying would open it.
    """
    if os.stat(source).st_mode & stat.S_IWUSR:
        shutil.copy2(source, target)
    else:
        os.symlink(os.path.abspath(source), target)


def _end(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


KIND = Kind(load, build, native_on=("cpu", "cuda", "metal"), times_itself=True)
