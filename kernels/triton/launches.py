"""Launch a kernel, and skip Triton's search for its compiled form when the call is a repeat."""

from collections.abc import Callable, Hashable
from functools import partial

import torch
import triton
from gpus import KNOWN_LAUNCHERS
from plans import Plan
from torch import Tensor
from triton.compiler import CompiledKernel

REMEMBERED_CALLS = 4096
_compiled: dict[Hashable, CompiledKernel] = {}
_knobs = triton.knobs.runtime

# Takes tensors like those it was prepared for: in shape, strides, type, alignment and device.
Prepared = Callable[..., None]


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
        self._start: Callable[..., None] | None = None

    def __call__(self, *tensors: Tensor | None) -> None:
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        # A profiler hears of launches through these hooks. Each is a function, or a chain of them.
        enter, leave = _knobs.launch_enter_hook, _knobs.launch_exit_hook
        is_hooked = getattr(enter, "calls", enter) or getattr(leave, "calls", leave)
        if is_hooked or not self._start:
            if self._programs:
                self._find_and_launch(tensors, addresses)
        elif self._packs_arguments:
            self._start(self._stream(), *self._handles, (*addresses, *self._others))
        else:
            self._start(self._stream(), *self._handles, *addresses, *self._others)

    def _find_and_launch(
        self, tensors: tuple[Tensor | None, ...], addresses: list[int | None]
    ) -> None:
        kernel, others, cluster = self._kernel, self._others, self._cluster
        device = tensors[0].get_device()
        # Triton specializes on no more than this: types, 16-byte alignment, and the other values.
        types = tuple([a and (t.dtype, a % 16) for t, a in zip(tensors, addresses, strict=True)])
        key = (kernel.fn, device, types, others, *self._options.values())
        if (compiled := _compiled.get(key)) is None:
            grid = (self._programs,)
            compiled = kernel.run(*tensors, *others, grid=grid, warmup=cluster > 1, **self._options)
            if not isinstance(compiled, CompiledKernel):  # the interpreter compiles nothing
                return
            if len(_compiled) >= REMEMBERED_CALLS:
                _compiled.clear()
            _compiled[key] = compiled
            if cluster > 1:
                # Compiled with `num_ctas`, a cluster would be one program that cannot reduce
                # across its parts. So only the launcher is told of it.
                warps, _, shared_bytes = compiled.packed_metadata
                compiled.packed_metadata = (warps, cluster, shared_bytes)
                compiled[self._programs // cluster, 1, 1](*addresses, *others)
        else:
            compiled[self._programs // cluster, 1, 1](*addresses, *others)
        self._stream = partial(triton.runtime.driver.active.get_current_stream, device)
        start, self._handles, self._packs_arguments = _entry_of(compiled)
        self._start = partial(start, self._programs // cluster, 1, 1)


def _entry_of(compiled: CompiledKernel) -> tuple[Callable[..., None], tuple[object, ...], bool]:
    """What launches a kernel, what it takes after the stream, and if a tuple holds the arguments.

    The Python around Triton's C launcher takes half as long as the launch. It only finds scratch,
    so it is skipped for a kernel without any, in the releases whose C launcher is known.
    """
    run, no_scratch = compiled.run, (None, None)
    metadata = (compiled.packed_metadata, None, None, None)  # what hooks are told, and two hooks
    is_known = triton.__version__.startswith(KNOWN_LAUNCHERS)
    if not is_known or run.global_scratch_size or run.profile_scratch_size:
        return run, (compiled.function, *metadata), False
    function = (compiled.function, run.launch_cooperative_grid, run.launch_pdl)
    if triton.__version__.startswith("3.6."):
        return run.launch, (*function, *no_scratch, *metadata), False
    types = (run.arg_annotations, run.kernel_signature)
    return run.launch, (*function, *metadata, *no_scratch, *types), True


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
