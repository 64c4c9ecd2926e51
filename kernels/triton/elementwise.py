"""What the elementwise operators share: their activations, and one kernel that applies them."""

import torch
import triton
import triton.language as tl
from arguments import (
    check_leading,
    check_like,
    check_power_of_two,
    output,
    rows_of,
    with_dense_rows,
)
from exponentials import LOG2_E
from launches import Launch, Prepared

SQRT_2_OVER_PI = tl.constexpr(0.7978845608028654)
BLOCK_BYTES = 4096
WARPS = 8


@triton.jit
def times_sigmoid(x, t):
    return x / (1.0 + tl.exp2(t * -LOG2_E))


@triton.jit
def gelu(z):
    # (1 + tanh(t)) / 2 is sigmoid(2t), which does not cancel in the negative tail.
    return times_sigmoid(z, z * (2 * SQRT_2_OVER_PI + 2 * SQRT_2_OVER_PI * 0.044715 * z * z))


@triton.jit
def over_block(work: tl.constexpr, operands, block, size, BLOCK_SIZE: tl.constexpr):
    """Call `work(operands, offsets, mask)` for one block of `size` elements."""
    start = block.to(tl.int64) * BLOCK_SIZE
    offsets = start + tl.arange(0, BLOCK_SIZE)
    # A mask that may end inside a vector makes every access narrow, so only the last block has one.
    if start + BLOCK_SIZE <= size:
        work(operands, offsets, None)
    else:
        work(operands, offsets, offsets < size)


@triton.jit
def _apply(operands, offsets, mask):
    x = tl.load(operands[1] + offsets, mask).to(tl.float32)
    y = tl.load(operands[2] + offsets, mask).to(tl.float32)
    tl.store(operands[3] + offsets, operands[0](x, y), mask)


@triton.jit
def row_and_block(width, FLAT: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    """This program's. FLAT inputs are one long row."""
    if FLAT:
        return 0, tl.program_id(0)
    else:
        blocks = tl.cdiv(width, BLOCK_SIZE)
        return (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks


@triton.jit
def apply(
    formula: tl.constexpr,
    x_ptr,
    y_ptr,
    out_ptr,
    width,
    x_stride,
    y_stride,
    FLAT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """One block of `formula(x, y)`."""
    row, block = row_and_block(width, FLAT, BLOCK_SIZE)
    x_ptr, y_ptr, out_ptr = x_ptr + row * x_stride, y_ptr + row * y_stride, out_ptr + row * width
    over_block(_apply, (formula, x_ptr, y_ptr, out_ptr), block, width, BLOCK_SIZE)


def prepare_blocks(kernel: triton.JITFunction, inputs: dict[str, torch.Tensor]) -> Prepared:
    """Check that the inputs have the same rows, and give the launch with the default params."""
    x = next(iter(inputs.values()))
    layouts = [rows_of(name, tensor) for name, tensor in inputs.items()]
    for (name, tensor), layout in zip(inputs.items(), layouts, strict=True):
        check_like(name, tensor, tensor.shape if layout[:2] == layouts[0][:2] else x.shape, x)
    return _blocks(kernel, tuple(inputs.values()))


def _blocks(
    kernel: triton.JITFunction,
    inputs: tuple[torch.Tensor, ...],
    block_size: int | None = None,
    num_warps: int | None = None,
) -> Prepared:
    """The kernel takes its tensors, the width, each input's stride, FLAT and BLOCK_SIZE."""
    if block_size is None:
        block_size = BLOCK_BYTES // inputs[0].itemsize
    else:
        check_power_of_two("BLOCK_SIZE", block_size, 1, 65536)
    if num_warps is None:
        num_warps = WARPS
    else:
        check_power_of_two("num_warps", num_warps, 1, 32)
    if flat := all(map(torch.Tensor.is_contiguous, inputs)):
        count, width, strides = 1, inputs[0].numel(), [0] * len(inputs)
    else:
        count, width, _ = rows_of("x", inputs[0])
        strides = [rows_of("an input", x)[2] for x in inputs]
    programs = count * -(-width // block_size)
    return Launch(kernel, programs, (width, *strides, flat, block_size), num_warps=num_warps)


def launch_pair(
    kernel: triton.JITFunction,
    x: torch.Tensor,
    y: torch.Tensor,
    out: torch.Tensor | None,
    block_size: int | None,
    num_warps: int | None,
) -> torch.Tensor:
    check_leading("x", x, 2)
    check_like("the second input", y, x.shape, x)
    x, y, out = with_dense_rows(x), with_dense_rows(y), output(out, x.shape, x)
    _blocks(kernel, (x, y), block_size, num_warps)(x, y, out)
    return out
