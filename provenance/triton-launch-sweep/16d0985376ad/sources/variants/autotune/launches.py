"""Launch a kernel, and skip Triton's search for its compiled form when the call is a repeat."""

from collections.abc import Hashable

import triton
from plans import Plan
from torch import Tensor
from triton.compiler import CompiledKernel

REMEMBERED_CALLS = 4096
_compiled: dict[Hashable, CompiledKernel] = {}


def launch(
    kernel: triton.JITFunction,
    programs: int,
    tensors: tuple[Tensor, ...],
    others: tuple[Hashable, ...],
    **options: int | None,
) -> None:
    """The kernel's arguments are `tensors`, all of one type and device, and then `others`."""
    if not programs:
        return
    addresses = [tensor.data_ptr() for tensor in tensors]
    # Triton specializes on no more than this: types, 16-byte alignment, and the other values.
    first, alignments = tensors[0], tuple([address % 16 for address in addresses])
    key = (kernel.fn, first.dtype, first.get_device(), alignments, others, *options.values())
    if (compiled := _compiled.get(key)) is not None:
        compiled[programs, 1, 1](*addresses, *others)
        return
    compiled = kernel[(programs,)](*tensors, *others, **options)
    if isinstance(compiled, CompiledKernel):  # the interpreter compiles nothing
        if len(_compiled) >= REMEMBERED_CALLS:
            _compiled.clear()
        _compiled[key] = compiled


def launch_rows(
    kernel: triton.JITFunction,
    programs: int,
    tensors: tuple[Tensor, ...],
    stride: int,
    plan: Plan,
    *constants: int,
) -> None:
    if plan.width:
        others = (stride, plan.constants, *constants)
        launch(kernel, programs, tensors, others, num_warps=plan.warps, maxnreg=plan.registers)
