"""`Kind` says how a kind of variant is built and loaded, and `Task` says for which problem."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from kernelstudy import problems
from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.base.scrub import scrub
from kernelstudy.model.problem import Problem
from kernelstudy.model.records import CODE, Build
from kernelstudy.model.study import Variant
from kernelstudy.oracle.operator import Operator
from kernelstudy.variants.own_process.client import VariantProcess
from kernelstudy.variants.sampler import Bind

WarmUp: TypeAlias = Callable[[str, str], None]  # given the device and the boundary


@dataclass(frozen=True)
class Workspace:
    """The folders in which variants are built and run."""

    sources: Path  # variants' and operators' paths are relative to this
    builds: Path  # for binaries and other files that the run does not keep
    evidence: Path  # for the generated code and whole outputs that the run keeps
    # The file that `holding_the_gpu` locks, in builds that do not already hold the device's lock.
    gpu_lock: Path | None = None


@dataclass(frozen=True)
class Task:
    """One variant, and the problem that it must solve."""

    variant: Variant
    problem: Problem
    boundary: str
    threads: int
    device: str
    stand_in: bool  # the device is absent, so an interpreter or simulator runs the checks
    workspace: Workspace
    process: VariantProcess | None = None  # set if the variant runs in its own process
    cold: bool = False  # `cache: cold`: a call's inputs must not be in any cache

    @property
    def operator(self) -> Operator:
        return problems.load(self.problem, self.sources)

    def placed(self, form: Any) -> Any:
        """Move `form`, a baseline's callable, to the GPU if it is a torch module."""
        return form.to("cuda") if self.on_cuda and hasattr(form, "parameters") else form

    @property
    def on_cuda(self) -> bool:
        return self.device == "cuda" and not self.stand_in

    @property
    def sources(self) -> Path:
        return self.workspace.sources

    @property
    def builds(self) -> Path:
        return self.workspace.builds

    @property
    def entry_point(self) -> tuple[str, str]:
        """The variant's source file, relative to `sources`, and the name of its function."""
        file, _, symbol = self.variant.source[self.problem.operator].rpartition(":")
        return file, symbol

    @property
    def keeps_code(self) -> bool:
        """Whether to store generated code. Not for a sweep's settings, which are too many."""
        return not self.variant.is_setting

    def keep_code(self, text: str, suffix: str) -> str:
        """Write generated code to the `evidence` folder, and return its path within that folder.

        The name has a hash of the text, so equal code is stored once.
        """
        data = scrub(text, [self.sources, self.builds], code=True).encode()
        name = f"{CODE}/{self.problem.operator}-{bytes_hash(data)[:12]}{suffix}"
        if self.keeps_code and not (self.workspace.evidence / name).exists():
            write_bytes(self.workspace.evidence / name, data)
        return name


def _nothing_to_build(task: Task) -> Build:
    return Build()


@dataclass(frozen=True)
class Kind:
    load: Callable[[Task, Build], Bind]
    build: Callable[[Task], Build] = _nothing_to_build
    # The devices that a baseline runs on. For a user's variants, see model/kinds.py.
    devices: tuple[str, ...] = ("cpu", "cuda", "metal")
    native_on: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # required modules; a baseline is skipped if one is missing
    # A baseline's params, with the allowed values.
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Given the variant, device and boundary: the modules to import once, before workers are forked.
    libraries: Callable[[Variant, str, str], tuple[str, ...]] = lambda *_: ()
    # Other set-up to do once, before the fork; it must start no thread.
    warm_up: WarmUp = lambda *_: None
    # Given a problem, the positions of the inputs that the variant uses as scratch.
    overwrites: Callable[[Problem], tuple[int, ...]] = lambda problem: ()
    needs_compiler: bool = False  # it needs a C++ compiler when the device is a CPU
    # For a kind with its own compiler, such as nvcc: finds that, given a variant's `compiler`.
    own_compiler: Callable[[str], str] | None = None
    # It may compile in its first call, so that call gets a longer time limit.
    compiles_late: bool = True
    # Whether each `load` makes a new copy of the variant. False in `bench`, where every load gives
    # the user's one callable, with whatever state it has kept.
    reloads: bool = True
    owns_outputs: bool = False  # it takes no output buffer, and may return the same one each time
    own_process: bool = False  # it always runs in its own process, `Task.process`
    times_itself: bool = False  # it is an outside program, whose threads cannot be seen
    takes_any_address: bool = False  # it is also checked on misaligned buffers and guard pages
    # It is a user's Python function or module, so it may get strided inputs.
    is_function: bool = False
    undoes_calls: bool = False  # its sampler restores state before each call, outside the timer
    differentiates: bool = False  # it has a backward pass
    build_s: float = 0.0  # the rough time to build one problem on a CPU
