"""What defines a kind of variant: how it is built, and how it becomes something to sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Protocol, TypeAlias

from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.base.locks import machine_lock
from kernelstudy.base.modules import load_module
from kernelstudy.base.scrub import scrub
from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Build, Fault
from kernelstudy.model.study import Case, Variant
from kernelstudy.operators.definition import Operator
from kernelstudy.operators.own import loaded
from kernelstudy.store.folder import CODE, SOURCES


class Skip(Exception):
    """The variant cannot serve this case, through no fault of its own."""


class Misbehaviour(Exception):
    """The variant did something after which its output cannot be judged."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault


@lru_cache(maxsize=1)
def runnable_operator(case: Case, run: Path, builds: Path) -> Operator:
    """With its code: a user's own is loaded from the frozen sources."""
    if not case.signature:
        return case.operator
    sources = run / SOURCES
    module = load_module(sources / case.signature.source, sources / "operators" / case.op)
    return loaded(case.op, case.signature, module, builds)


@dataclass(frozen=True)
class Task:
    """One variant in one case."""

    variant: Variant
    case: Case
    device: str
    stand_in: bool  # the device is absent, and something else checks in its place
    run: Path
    builds: Path  # binaries, which are no part of the run

    @property
    def op(self) -> Operator:
        return runnable_operator(self.case, self.run, self.builds)

    @property
    def threads(self) -> int:
        return self.variant.threads_in(self.case)

    @property
    def on_cuda(self) -> bool:
        return self.device == "cuda" and not self.stand_in

    @property
    def sources(self) -> Path:
        return self.run / SOURCES

    @property
    def gpu_lock(self) -> Path:
        """Held by a build while it keeps the GPU busy, so that another can tune undisturbed."""
        return machine_lock().with_suffix(".gpu")

    @property
    def entry_point(self) -> tuple[str, str]:
        """The file, relative to `sources`, and the symbol."""
        file, _, symbol = self.variant.source[self.case.op].rpartition(":")
        return file, symbol

    @property
    def keeps_code(self) -> bool:
        """A sweep has too many settings to keep the code of each."""
        return not self.variant.is_setting

    def keep_code(self, text: str, suffix: str) -> str:
        """Store generated code in the run, once for each content, and return its name there."""
        data = scrub(text, [self.sources, self.builds]).encode()
        name = f"{CODE}/{self.case.op}-{bytes_hash(data)[:12]}{suffix}"
        if self.keeps_code and not (self.run / name).exists():
            write_bytes(self.run / name, data)
        return name


class Sampler(Protocol):
    """A loaded variant, bound to buffers."""

    guarded: bool  # whether `call` writes into the buffers' own output

    def sample(self, calls: int) -> float:
        """Make so many calls, and return the microseconds that they took."""

    def call(self) -> None:
        """One untimed call: into the guarded output if it can, though timed calls allocate."""

    def output(self, span: range) -> Array:
        """A copy of flat elements that the last call wrote."""

    def discard(self) -> None:
        """Spoil and free what the last call returned, so that no one finds an answer there."""


Bind: TypeAlias = Callable[[Buffers], Sampler]


@dataclass(frozen=True)
class Kind:
    load: Callable[[Task, Build], Bind]  # every call gives a separately loaded copy
    build: Callable[[Task], Build] = lambda task: Build()
    devices: tuple[str, ...] = ("cpu", "cuda", "metal")
    native_on: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # modules; a baseline that lacks one is skipped
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a baseline's choices
