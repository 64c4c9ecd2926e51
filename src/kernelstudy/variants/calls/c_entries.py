"""Load a private copy of a shared library, and time calls of its C entry point."""

import ctypes
import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import bytes_hash, file_hash
from kernelstudy.devices.cpu import Guarded, HostBuffers
from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Breakdown
from kernelstudy.variants.calls.breakdown import break_down
from kernelstudy.variants.calls.functions import CallSampler, Function
from kernelstudy.variants.calls.peak_memory import resident_growth_bytes
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.definition import Task
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.sampler import Probe, Sampler, T, Wrapper, restored_calls
from kernelstudy.variants.toolchains.cxx import compile_text, torchs_libomp

_serial = itertools.count()
_DATA_OFFSET = object.__basicsize__


def store_binary(task: Task, data: bytes, suffix: str = ".so") -> str:
    """Store a binary under its hash, and return the hash, by which later steps load it."""
    write_bytes(task.builds / f"{bytes_hash(data)}{suffix}", data)
    return bytes_hash(data)


def stored_binary(task: Task, binary: str, suffix: str = ".so") -> Path:
    path = task.builds / f"{binary}{suffix}"
    if not path.exists() or file_hash(path) != binary:
        raise EvidenceError(f"{path}: is not what the pilot checked. Start a new run with --again.")
    return path


def load_library(path: Path, folder: Path | None = None) -> ctypes.CDLL:
    """Load a temporary copy of the library, made in `folder` or else beside it.

    dlopen returns one instance for one file, so two variants would otherwise share static
    variables.
    """
    copy = (folder or path.parent) / f"{os.getpid()}-{next(_serial)}.loaded.so"
    try:
        return _opened(shutil.copy(path, copy))
    finally:
        copy.unlink(missing_ok=True)


def _opened(path: Path | str) -> ctypes.CDLL:
    # On macOS, torch's libomp has an install name that is not a real path. A library that links to
    # it therefore loads only if libomp is loaded already.
    if runtime := torchs_libomp():
        ctypes.CDLL(str(runtime))
    return ctypes.CDLL(str(path))


@cache
def timing_loop(builds: Path, compiler: str) -> Any:
    source = Path(__file__).with_name("loop.cpp").read_text()
    loop = _opened(compile_text(source, builds, compiler)[0]).timed_calls
    loop.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64]
    loop.restype = ctypes.c_int64
    return loop


@dataclass(frozen=True)
class Entry:
    """A loaded library's entry point: `void symbol(void *const *buffers, const int64_t *dims)`."""

    task: Task
    library: ctypes.CDLL
    symbol: str

    def __call__(self, buffers: Buffers) -> Sampler:
        assert isinstance(buffers, HostBuffers)
        shape, entry = buffers.problem.dims, self.library[self.symbol]
        entry.restype = None
        dims = (ctypes.c_int64 * len(shape))(*shape)
        scratch_bytes = scratch_bytes_of(self.library, self.symbol, dims)
        scratch = buffers.scratch(max(scratch_bytes, 1))
        sampler = self._sampler(entry, dims, buffers, scratch.flat)
        return _WithScratch(sampler, scratch, scratch_bytes + _output_bytes(buffers))

    def _sampler(self, entry: Any, dims: Any, buffers: HostBuffers, scratch: Array) -> Sampler:
        sets = [
            _pointers(*buffers.inputs(s), *buffers.outputs(s), scratch) for s in range(buffers.sets)
        ]
        if self.task.boundary == "native":
            loop = timing_loop(self.task.builds, self.task.variant.compiler)
            table = (ctypes.POINTER(ctypes.c_void_p) * len(sets))(*sets)
            return LoopSampler(partial(loop, entry, table, len(sets), dims), buffers)
        pointers, address, outputs = sets[0], _address_reader(scratch), len(buffers.outputs(0))

        def call(*inputs: Array, out: Any = ()) -> None:
            """Find each array's address and call the entry point, as any Python wrapper must."""
            for place, array in enumerate(inputs + ((out,) if outputs == 1 else out)):
                pointers[place] = address(id(array) + _DATA_OFFSET)
            entry(pointers, dims)

        return CallSampler(Function(call, "numpy", takes_out=True), buffers)


def scratch_bytes_of(library: ctypes.CDLL, symbol: str, dims: Any) -> int:
    if not (sizer := getattr(library, f"{symbol}_scratch_bytes", None)):
        return 0
    sizer.restype = ctypes.c_int64
    return int(sizer(dims))


def _output_bytes(buffers: Buffers) -> int:
    return sum(output.size_bytes for output in buffers.problem.outputs)


class _WithScratch(Wrapper):
    """Checks the guard bytes around an entry point's scratch buffer after each sample or call.

    The engine checks the other buffers, but the scratch exists only in the calling process.
    """

    def __init__(self, sampler: Sampler, scratch: Guarded, given_bytes: int) -> None:
        super().__init__(sampler)
        self._scratch, self._given_bytes = scratch, given_bytes

    def sample(self, calls: int) -> float:
        sample_us = self._sampler.sample(calls)
        self._require_guards()
        return sample_us

    def call(self, use: Use | None = None) -> None:
        self._scratch.poison()
        self._sampler.call(use)
        self._require_guards()

    def _require_guards(self) -> None:
        if fault := self._scratch.repair():
            raise Misbehaviour(fault)

    def peak_bytes(self) -> int | None:
        """The entry's outputs and scratch, plus whatever it allocates for itself."""
        own_bytes = resident_growth_bytes(self.call)
        return None if own_bytes is None else self._given_bytes + own_bytes

    def discard(self) -> None:
        self._sampler.discard()
        self._scratch.poison()


def _pointers(*arrays: Array) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _address_reader(example: Array) -> Callable[[int], ctypes.c_void_p]:
    """Return a fast reader of an array's data pointer, which it takes from NumPy's C struct.

    Every public way from Python, such as `.ctypes.data`, costs more than a small kernel does.
    """
    read = ctypes.c_void_p.from_address
    if read(id(example) + _DATA_OFFSET).value != example.ctypes.data:
        raise MissingError("a `cpp` variant at `e2e` needs CPython, with NumPy's usual layout.")
    return read


class LoopSampler:
    """Times the `native` boundary on a CPU: a C loop calls the entry point, without Python."""

    guarded = True

    def __init__(self, timed_calls: Callable[[int], int], buffers: HostBuffers) -> None:
        self._timed_calls, self._buffers = timed_calls, buffers

    def sample(self, calls: int) -> float:
        if changed := self._buffers.problem.changeable:
            return restored_calls(calls, partial(self._buffers.restore, changed), self._timed)
        return self._timed(calls)

    def _timed(self, calls: int) -> float:
        return self._timed_calls(calls) / 1000

    def call(self, use: Use | None = None) -> None:
        self.sample(1)

    def probe(self, probe: Probe[T]) -> T | None:
        call, changed = partial(self._timed_calls, 1), self._buffers.problem.changeable
        return probe.run(self._buffers, call, self.result, changed)

    def result(self, index: int, span: range) -> Array:
        inputs, mutated = self._buffers.inputs(0), self._buffers.problem.mutated
        arrays = [*self._buffers.outputs(0), *(inputs[place] for place in mutated)]
        return arrays[index].reshape(-1)[span.start : span.stop].copy()

    def peak_bytes(self) -> int | None:
        return None

    def breakdown(self) -> Breakdown | None:
        def prepared() -> Callable[[], object]:
            self._buffers.restore(self._buffers.problem.changeable)
            return partial(self._timed_calls, 1)

        return break_down(self._buffers.device, prepared)

    def discard(self) -> None:
        """Nothing to free: the entry point writes into the buffers' own outputs."""
