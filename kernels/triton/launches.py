"""Launch a kernel, and skip Triton's search for its compiled form when the call is a repeat."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import torch
import triton
from gpus import KNOWN_LAUNCHERS
from plans import Plan
from torch import Tensor
from triton.compiler import CompiledKernel

REMEMBERED_CALLS = 4096
_knobs = triton.knobs.runtime

# Takes tensors like those it was prepared for: in shape, strides, type, alignment and device.
Prepared = Callable[..., None]


class _Entry(NamedTuple):
    """A compiled kernel, and the quickest way to launch it."""

    compiled: CompiledKernel
    start: Callable[..., None]  # takes the grid, the stream, the handles and the kernel's arguments
    stream: Callable[[], int]
    handles: tuple[object, ...]
    packs_arguments: bool  # `start` takes the kernel's arguments as one tuple


_entries: dict[Hashable, _Entry] = {}


class Launch:
    """A kernel with everything but its tensors, which come first among its arguments.

    Only the first call looks at the tensors. Later ones must have the same types, the same
    alignment to 16 bytes and the same device, and go straight to Triton's launcher.
    Each run of `cluster` programs starts together, and shares its shared memory.
    """

    def __init__(
        self,
        kernel: triton.JITFunction,
        programs: int,
        others: tuple[Hashable, ...],
        cluster: int = 1,
        **options: int | None,
    ) -> None:
        self._kernel, self._others, self._options = kernel, others, options
        self._programs, self._cluster = programs, cluster
        self._entry: _Entry | None = None

    def __call__(self, *tensors: Tensor | None) -> None:
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        if self._entry is None:
            if not self._programs:
                return
            key = self._key(tensors, addresses)
            self._entry = _entries.get(key)
            if self._entry is None:
                return self._compile_and_launch(key, tensors, addresses)
        compiled, start, stream, handles, packs_arguments = self._entry
        grid = self._programs // self._cluster
        # A profiler hears of launches through these hooks. Each is a function, or a chain of them.
        enter, leave = _knobs.launch_enter_hook, _knobs.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            compiled[grid, 1, 1](*addresses, *self._others)
        elif packs_arguments:
            start(grid, 1, 1, stream(), *handles, (*addresses, *self._others))
        else:
            start(grid, 1, 1, stream(), *handles, *addresses, *self._others)

    def _key(self, tensors: tuple[Tensor | None, ...], addresses: list[int | None]) -> Hashable:
        """All that Triton specializes on: types, 16-byte alignment, and the other values."""
        types = [a and (t.dtype, a % 16) for t, a in zip(tensors, addresses, strict=True)]
        device = tensors[0].get_device()
        return self._kernel.fn, device, *types, self._others, *self._options.values()

    def _compile_and_launch(
        self, key: Hashable, tensors: tuple[Tensor | None, ...], addresses: list[int | None]
    ) -> None:
        others, cluster, grid = self._others, self._cluster, (self._programs,)
        compiled = self._kernel.run(
            *tensors, *others, grid=grid, warmup=cluster > 1, **self._options
        )
        if not isinstance(compiled, CompiledKernel):  # the interpreter compiles nothing
            return
        if cluster > 1:
            # With `num_ctas`, Triton would compile a cluster as one program, which cannot reduce
            # across its CTAs. So compile for one CTA, and patch the cluster size into the launch.
            warps, _, shared_bytes = compiled.packed_metadata
            compiled.packed_metadata = (warps, cluster, shared_bytes)
            compiled[self._programs // cluster, 1, 1](*addresses, *others)
        if len(_entries) >= REMEMBERED_CALLS:
            _entries.clear()
        self._entry = _entries[key] = _entry_of(compiled, tensors[0].get_device())


def _entry_of(compiled: CompiledKernel, device: int) -> _Entry:
    """Find what launches a compiled kernel, which is Triton's C launcher where possible.

    The Python around that takes half as long as the launch, and only finds scratch memory. So it is
    skipped for a kernel without any, in the releases whose C launcher is known.
    """
    stream = partial(triton.runtime.driver.active.get_current_stream, device)
    run, no_scratch = compiled.run, (None, None)
    metadata = (compiled.packed_metadata, None, None, None)  # what hooks are told, and two hooks
    is_known = triton.__version__.startswith(KNOWN_LAUNCHERS)
    if not is_known or run.global_scratch_size or run.profile_scratch_size:
        return _Entry(compiled, run, stream, (compiled.function, *metadata), False)
    function = (compiled.function, run.launch_cooperative_grid, run.launch_pdl)
    if triton.__version__.startswith("3.6."):
        return _Entry(compiled, run.launch, stream, (*function, *no_scratch, *metadata), False)
    handles = (*function, *metadata, *no_scratch, run.arg_annotations, run.kernel_signature)
    return _Entry(compiled, run.launch, stream, handles, True)


def launch(
    kernel: triton.JITFunction,
    programs: int,
    tensors: tuple[Tensor | None, ...],
    others: tuple[Hashable, ...],
    cluster: int = 1,
    **options: int | None,
) -> None:
    """The kernel's arguments are `tensors`, all on one device, and then `others`."""
    Launch(kernel, programs, others, cluster, **options)(*tensors)


def prepare_rows(
    kernel: triton.JITFunction,
    plan: Plan,
    count: int,
    *others: Hashable,
    programs: int | None = None,
) -> Prepared:
    """The kernel takes its tensors, room for its parts' results, `count`, `others` and the plan."""
    if programs is None:
        programs = plan.programs(count)
    options = {"num_warps": plan.warps, "maxnreg": plan.registers}
    if len(plan.launches) == 1:
        cluster = plan.parts if plan.clustered else 1
        return Launch(kernel, programs, (None, count, *others, *plan.launches), cluster, **options)
    launches = [Launch(kernel, programs, (count, *others, one), **options) for one in plan.launches]

    def in_turn(*tensors: Tensor | None) -> None:
        partials = tensors[0].new_empty((count, 4, plan.parts), dtype=torch.float32)
        for one in launches:
            one(*tensors, partials)

    return in_turn
