"""Read a FlashInfer-Bench or SOL-ExecBench solution file, and refuse one that we cannot build."""

from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from kernelstudy.base.errors import InputError
from kernelstudy.base.json_files import read_as

_PYTHON = {"python", "pytorch", "triton", "tilelang", "cute_dsl", "cutile", "cudnn_frontend"}
_COMPILED = {"cpp", "cuda", "cuda_cpp", "cublas"}
_FOR_ANY_DEVICE = {"python", "pytorch", "cpp"}
_FOR_B200 = "-gencode=arch=compute_100a,code=sm_100a"


@dataclass(frozen=True)
class Options:
    """SOL-ExecBench's `compile_options`. These defaults apply only if a solution has that key."""

    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = field(default_factory=lambda: ["-lcuda"])


@dataclass(frozen=True)
class Spec:
    entry_point: str
    language: str = ""  # FlashInfer-Bench sets this key, and SOL-ExecBench sets `languages`
    languages: list[str] = field(default_factory=list)
    destination_passing_style: bool = True
    target_hardware: list[str] = field(default_factory=list)
    binding: str | None = None
    compile_options: Options | None = None


@dataclass(frozen=True)
class File:
    path: str
    content: str


@dataclass(frozen=True)
class Solution:
    name: str
    definition: str
    spec: Spec
    sources: list[File]

    @property
    def languages(self) -> list[str]:
        return self.spec.languages or [self.spec.language]

    @property
    def entry_point(self) -> tuple[str, str]:
        file, _, symbol = self.spec.entry_point.partition("::")
        return file, symbol

    @property
    def is_compiled(self) -> bool:
        return not _COMPILED.isdisjoint(self.languages)

    @property
    def needs_gpu(self) -> bool:
        return not _FOR_ANY_DEVICE.issuperset(self.languages)

    @property
    def is_sol_execbench(self) -> bool:
        return bool(self.spec.languages)

    def options(self, capability: tuple[int, int] | None) -> Options:
        """The flags that the solution's benchmark uses, for a GPU of this capability or for no GPU.

        FlashInfer-Bench passes no flags.
        """
        if not self.is_sol_execbench:
            return Options([], [], [])
        # On a GPU, SOL-ExecBench always creates `compile_options`, whose default links the CUDA
        # driver.
        own = self.spec.compile_options or Options([], [], ["-lcuda"] if capability else [])
        names_one = any("-gencode" in flag or "-arch" in flag for flag in own.cuda_cflags)
        is_b200 = capability == (10, 0) and "B200" in self.spec.target_hardware
        if is_b200 and not names_one:  # tcgen05 needs sm_100a. For other GPUs, torch sets the flag.
            return replace(own, cuda_cflags=[_FOR_B200, *own.cuda_cflags])
        return own

    def python_files(self) -> dict[str, str]:
        return {file.path: file.content for file in self.sources if file.path.endswith(".py")}


def read_solution(file: Path) -> Solution:
    solution = read_as(file, Solution)
    paths = [PurePosixPath(source.path) for source in solution.sources]
    if outside := [p for p in paths if p.is_absolute() or ".." in p.parts or not p.parts]:
        raise InputError(f"{file.name}: the source {outside[0]} lies outside the solution.")
    entry, symbol = solution.entry_point
    if PurePosixPath(entry) not in paths or not symbol:
        raise InputError(
            f"{file.name}: its entry_point must be FILE::FUNCTION, with a file of its sources."
        )
    if lacking := [name for name in solution.languages if name not in _PYTHON | _COMPILED]:
        raise InputError(
            f"{file.name}: we cannot build the language '{lacking[0]}'. We build: "
            f"{', '.join(sorted(_PYTHON | _COMPILED))}."
        )
    binding = solution.spec.binding or ("torch" if solution.is_sol_execbench else "tvm-ffi")
    if solution.is_compiled and binding != "torch":
        raise InputError(f"{file.name}: we cannot build the binding '{binding}', but only 'torch'.")
    return solution
