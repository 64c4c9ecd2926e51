"""`cpp: file.cpp:symbol`, or a prebuilt object or library in place of the source."""

import ctypes
import sys
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.scrub import scrub
from kernelstudy.devices.host_memory import cache_bytes, own_cache_bytes
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.records import Build
from kernelstudy.model.study import family_of
from kernelstudy.variants.calls.c_entries import (
    Entry,
    load_library,
    store_binary,
    stored_binary,
    timing_loop,
)
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip
from kernelstudy.variants.sampler import Bind
from kernelstudy.variants.toolchains import cxx
from kernelstudy.variants.toolchains.cxx import COMPILED
from kernelstudy.variants.toolchains.disassembly import with_disassembly


def macros(task: Task) -> list[str]:
    values = {
        **{f"KS_{dtype.upper()}": code for code, dtype in enumerate(DTYPES)},
        "KS_DTYPE": f"KS_{task.problem.dtype.upper()}",
        "KS_THREADS": task.threads,
        **(_cache_macros(task.threads) if task.device == "cpu" else {}),
        **({"KS_BACKWARD": 1} if task.problem.pass_ != "forward" else {}),
        **{f"KS_DIM{axis}": size for axis, size in enumerate(task.problem.dims)},
        **{f"KS_SIZE{place}": x.size for place, x in enumerate(task.problem.forward_inputs)},
        **{f"KS_ARG_{scalar.name.upper()}": scalar.value for scalar in task.problem.scalars},
        **{name.upper(): value for name, value in task.variant.params.items()},
    }
    return [f"-D{name}={int(v) if isinstance(v, bool) else v}" for name, v in values.items()]


def _cache_macros(threads: int) -> dict[str, int]:
    return {"KS_CACHE_BYTES": cache_bytes()[-1], "KS_OWN_CACHE_BYTES": own_cache_bytes(threads)}


def symbol_of(task: Task) -> str:
    """The entry point's name: `symbol` for a forward pass, or else `symbol_<pass>`."""
    symbol, pass_ = task.entry_point[1], task.problem.pass_
    return symbol if pass_ == "forward" else f"{symbol}_{pass_}"


def build(task: Task) -> Build:
    file, symbol = task.entry_point[0], symbol_of(task)
    what, command = f"variant '{task.variant.name}' ({Path(file).name})", []
    library = task.sources / file
    if not COMPILED.search(file):
        compiler = cxx.require_compiler(task.variant.compiler)
        keep = _whole_entry(symbol) if file.endswith(".a") else []
        flags = [*cxx.default_flags(compiler), *macros(task), *keep]
        command = [compiler, *flags, file, *task.variant.units, *task.variant.flags]
        library = cxx.compile_library(command, task.sources, task.builds, what)
    binary = store_binary(task, library.read_bytes())
    require_entry(task, binary, what)
    if task.boundary == "native":
        timing_loop(task.builds, task.variant.compiler)
    made = Build(binary, tuple(map(scrub, command)))
    return with_disassembly(task, made, [stored_binary(task, binary)], symbol)


def require_entry(task: Task, binary: str, what: str) -> None:
    symbol = symbol_of(task)
    try:
        library_of(task, binary)[symbol]
    except OSError as error:
        problem = str(error).partition(".so: ")[2] or error
        raise InputError(
            f"{what} does not load: {problem}. Link what it needs in `flags`."
        ) from None
    except AttributeError:
        if task.problem.pass_ != "forward":
            raise Skip(f"it has no symbol {symbol}, so it has no such pass") from None
        raise InputError(f'{what} has no symbol {symbol}. Declare it extern "C".') from None


def _whole_entry(symbol: str) -> list[str]:
    """Flags that link the entry point from an archive, whose unused members would be dropped."""
    if sys.platform == "darwin":
        return ["-Wl,-all_load"]
    return [f"-Wl,-u,{symbol}", f"-Wl,-u,{symbol}_scratch_bytes"]


def library_of(task: Task, binary: str) -> ctypes.CDLL:
    """Load the binary from a folder that also has the variant's own shared libraries.

    The binary may link to those by a relative path.
    """
    tree, copies = Path("variants", family_of(task.variant.name)), task.builds / "libraries"
    for frozen in (task.sources / tree).rglob("*"):
        copy = copies / frozen.relative_to(task.sources)
        if COMPILED.search(frozen.name) and frozen.is_file() and not copy.exists():
            write_bytes(copy, frozen.read_bytes())
    folder = (copies / task.entry_point[0]).parent
    folder.mkdir(parents=True, exist_ok=True)
    return load_library(stored_binary(task, binary), folder)


def load(task: Task, made: Build) -> Bind:
    return Entry(task, library_of(task, made.binary), symbol_of(task))


def _warm_up(device: str, boundary: str) -> None:
    """Probe the compiler's flags before the fork, which saves each worker three compiler runs."""
    cxx.default_flags(cxx.require_compiler())


KIND = Kind(
    load,
    build,
    native_on=("cpu",),
    warm_up=_warm_up,
    needs_compiler=True,
    compiles_late=False,
    takes_any_address=True,
    differentiates=True,
    build_s=0.5,
)
