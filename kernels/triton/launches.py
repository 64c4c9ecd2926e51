"""Launch a kernel, and skip Triton's search for its compiled form when the call is a repeat."""

from collections.abc import Hashable

import torch
import triton
from plans import Plan
from torch import Tensor
from triton.compiler import CompiledKernel

REMEMBERED_CALLS = 4096
_compiled: dict[Hashable, CompiledKernel] = {}


def launch(
    kernel: triton.JITFunction,
    programs: int,
    tensors: tuple[Tensor | None, ...],
    others: tuple[Hashable, ...],
    cluster: int = 1,
    **options: int | None,
) -> None:
    """The kernel's arguments are `tensors`, all on one device, and then `others`.

    Each run of `cluster` programs starts together, and shares its shared memory.
    """
    if not programs:
        return
    addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
    # Triton specializes on no more than this: types, 16-byte alignment, and the other values.
    types = tuple([a and (t.dtype, a % 16) for t, a in zip(tensors, addresses, strict=True)])
    key = (kernel.fn, tensors[0].get_device(), types, others, *options.values())
    if (compiled := _compiled.get(key)) is None:
        compiled = kernel.run(*tensors, *others, grid=(programs,), warmup=cluster > 1, **options)
        if not isinstance(compiled, CompiledKernel):  # the interpreter compiles nothing
            return
        if len(_compiled) >= REMEMBERED_CALLS:
            _compiled.clear()
        _compiled[key] = compiled
        if cluster == 1:
            return
        # Compiled with `num_ctas`, a cluster would be one program that cannot reduce across its
        # parts. So only the launcher is told of it.
        warps, _, shared_bytes = compiled.packed_metadata
        compiled.packed_metadata = (warps, cluster, shared_bytes)
    compiled[programs // cluster, 1, 1](*addresses, *others)


def launch_rows(
    kernel: triton.JITFunction,
    plan: Plan,
    count: int,
    tensors: tuple[Tensor | None, ...],
    *others: Hashable,
    programs: int | None = None,
) -> None:
    """The kernel takes `tensors`, room for its parts' results, `count`, `others` and the plan."""
    if programs is None:
        programs = plan.programs(count)
    partials = None
    if len(plan.launches) > 1:
        partials = tensors[0].new_empty((count, 4, plan.parts), dtype=torch.float32)
    for constants in plan.launches:
        launch(
            kernel,
            programs,
            (*tensors, partials),
            (count, *others, constants),
            plan.parts if plan.clustered else 1,
            num_warps=plan.warps,
            maxnreg=plan.registers,
        )
