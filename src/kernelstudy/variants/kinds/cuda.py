"""`cuda: file.cu:symbol`, which launches its kernels on the stream that it is given."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelstudy.base.scrub import scrub
from kernelstudy.devices.definition import GUARD_BYTES, Buffers
from kernelstudy.model.records import Build, Fault
from kernelstudy.variants.calls.c_entries import scratch_bytes_of, store_binary
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Misbehaviour, Skip
from kernelstudy.variants.kinds import cpp
from kernelstudy.variants.sampler import Bind, Sampler, Wrapper
from kernelstudy.variants.toolchains import nvcc
from kernelstudy.variants.toolchains.cxx import COMPILED
from kernelstudy.variants.toolchains.ptx import with_ptx

_GUARD = 0xA5
NOT_RUN = "it compiles, but was not run, since there is no GPU"


def build(task: Task) -> Build:
    file, variant = task.entry_point[0], task.variant
    what = f"variant '{variant.name}' ({Path(file).name})"
    if COMPILED.search(file):
        made = Build(store_binary(task, (task.sources / file).read_bytes()))
    else:
        flags = [*nvcc.default_flags(_capability(task), variant.flags), *cpp.macros(task)]
        command = [
            nvcc.require_nvcc(variant.compiler),
            *flags,
            file,
            *variant.units,
            *variant.flags,
        ]
        built = nvcc.compile_cuda(command, task.sources, task.builds, what)
        binary, shown = store_binary(task, built.library), tuple(map(scrub, command))
        made = Build(binary, shown, registers=built.registers, local_bytes=built.local_bytes)
        made = with_ptx(task, made, built.ptx)
    cpp.require_entry(task, made.binary, what)
    if task.stand_in:
        raise Skip(NOT_RUN)
    return made


def _capability(task: Task) -> tuple[int, int]:
    if task.stand_in:
        return nvcc.WITHOUT_A_GPU
    import torch

    major, minor = torch.cuda.get_device_capability()
    return major, minor


def load(task: Task, made: Build) -> Bind:
    import torch

    def stream() -> int:
        return int(torch.cuda.current_stream().cuda_stream)

    return Launcher(cpp.library_of(task, made.binary), task.entry_point[1], task.boundary, stream)


@dataclass(frozen=True)
class Launcher:
    library: ctypes.CDLL
    symbol: str
    boundary: str
    stream: Callable[[], int]  # returns the current stream, which changes in a graph capture

    def __call__(self, buffers: Buffers) -> Sampler:
        import torch

        problem, entry, stream = buffers.problem, self.library[self.symbol], self.stream
        entry.restype, entry.argtypes = None, [ctypes.c_void_p] * 3
        dims = (ctypes.c_int64 * len(problem.dims))(*problem.dims)
        scratch_bytes = scratch_bytes_of(self.library, self.symbol, dims)
        size = (scratch_bytes + 2 * GUARD_BYTES,)
        scratch = torch.full(size, _GUARD, dtype=torch.uint8, device=buffers.device)
        count, single = len(problem.inputs) + len(problem.outputs), len(problem.outputs) == 1
        pointers = (ctypes.c_void_p * (count + 1))()
        pointers[count] = scratch.data_ptr() + GUARD_BYTES

        def call(*inputs: Any, out: Any = ()) -> None:
            for place, tensor in enumerate(inputs + ((out,) if single else out)):
                pointers[place] = tensor.data_ptr()
            entry(pointers, dims, stream())

        sampler = Function(call, "torch", self.boundary, takes_out=True)(buffers)
        return _Watched(sampler, self.library, scratch)


class _Watched(Wrapper):
    """Checks, outside the timer, for a failed launch or a write outside the scratch buffer."""

    def __init__(self, sampler: Sampler, library: ctypes.CDLL, scratch: Any) -> None:
        super().__init__(sampler)
        self._scratch = scratch
        self._error = getattr(library, "kernelstudy_launch_error", None)  # absent if prebuilt
        if self._error:
            self._error.restype = ctypes.c_char_p

    def sample(self, calls: int) -> float:
        time_us = self._sampler.sample(calls)
        self._require_launches()
        return time_us

    def call(self, use: Use | None = None) -> None:
        self._sampler.call(use)
        self._require_launches()

    def _require_launches(self) -> None:
        if self._error and (error := self._error()):
            raise Misbehaviour(Fault("error", f"a call of CUDA failed: {error.decode()}"))

    def peak_bytes(self) -> int | None:
        """Count the outputs and the scratch. The variant's own cudaMalloc calls cannot be seen."""
        given = self._sampler.peak_bytes()
        return None if given is None else given + len(self._scratch) - 2 * GUARD_BYTES

    def discard(self) -> None:
        self._sampler.discard()
        for side, guard in (("before", slice(GUARD_BYTES)), ("past", slice(-GUARD_BYTES, None))):
            if (self._scratch[guard] != _GUARD).any():
                raise Misbehaviour(Fault("guard", f"wrote {side} its scratch"))


KIND = Kind(
    load,
    build,
    native_on=("cuda",),
    libraries=lambda *_: ("torch",),
    own_compiler=nvcc.require_nvcc,
    build_s=5.0,
)
