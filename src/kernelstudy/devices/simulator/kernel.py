"""A simulated `mx.fast.metal_kernel`. The real MLX still checks the call and writes the source."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernelstudy.base.errors import MissingError
from kernelstudy.devices.simulator.build import Compiler, Program, build
from kernelstudy.devices.simulator.dispatch import Buffer, Space, dispatch
from kernelstudy.devices.simulator.translate import translate

_real_metal_kernel = mx.fast.metal_kernel
_BITS = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32, 8: mx.uint64}


def metal_kernel(
    compiler: Compiler,
    folder: Path,
    name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    source: str,
    header: str = "",
    ensure_row_contiguous: bool = True,
    atomic_outputs: bool = False,
    **options: Any,
) -> Callable[..., list[mx.array]]:
    """`mx.fast.metal_kernel`, simulated. Unlike MLX's, the kernel runs as soon as it is called.

    It is built with `compiler`, and cached in `folder`.
    """
    real = _real_metal_kernel(
        name, input_names, output_names, source, header, ensure_row_contiguous, atomic_outputs,
        **options,
    )  # fmt: skip

    @cache
    def program_for(symbol: str, metal: str) -> Program:
        return build(compiler, folder, translate(name, symbol, metal))

    def call(*, inputs: Sequence[Any], **launch: Any) -> list[mx.array]:
        arrays = [value if isinstance(value, mx.array) else mx.array(value) for value in inputs]
        program = program_for(*_generate(real, arrays, launch))
        buffers: dict[str, Buffer] = {}
        for input_name, array in zip(input_names, arrays, strict=True):
            space = Space.CONSTANT if input_name in program.kernel.constants else Space.INPUT
            buffers |= _input_buffers(input_name, array, space, ensure_row_contiguous)
        outputs = list(zip(launch["output_shapes"], launch["output_dtypes"], strict=True))
        for output_name, (shape, dtype) in zip(output_names, outputs, strict=True):
            buffers[output_name] = _output_buffer(math.prod(shape), dtype, launch.get("init_value"))
        results = dispatch(
            program,
            launch["grid"],
            launch["threadgroup"],
            [buffers[parameter] for parameter in program.kernel.buffers],
            order_matters=atomic_outputs,
        )
        return [
            mx.array(result).view(dtype).reshape(shape)
            for result, (shape, dtype) in zip(results, outputs, strict=True)
        ]

    return call


def _generate(real: Any, arrays: list[mx.array], launch: dict[str, Any]) -> tuple[str, str]:
    """Get the kernel's symbol and Metal source by exporting a call, which needs no Metal."""
    records: list[dict[str, Any]] = []
    launch = launch | {"stream": None}
    try:
        # export_function needs at least one argument, and the kernel may have none. So add a dummy.
        mx.export_function(
            records.append, lambda _, *traced: real(inputs=traced, **launch), mx.array(0), *arrays
        )
    except RuntimeError as error:
        raise MissingError(
            f"the Metal simulator needs MLX 0.32 or later to write a kernel's source: {error}"
        ) from error
    symbol, metal, *_ = next(r["arguments"] for r in records if r.get("name") == "CustomKernel")
    return symbol, metal


def _bits(array: mx.array) -> NDArray[np.generic]:
    """View the array as NumPy unsigned integers with the same strides. NumPy lacks bfloat16."""
    return np.array(array.view(_BITS[array.itemsize]), copy=False)


def _input_buffers(name: str, array: mx.array, space: Space, copy: bool) -> dict[str, Buffer]:
    """One input's buffers: its data, shape, strides and ndim. A kernel takes those it names."""
    bits = np.ascontiguousarray(_bits(array)) if copy else np.atleast_1d(_bits(array))
    strides = [stride // bits.itemsize for stride in bits.strides]
    reaches = [stride * (size - 1) for stride, size in zip(strides, bits.shape, strict=True)]
    lowest = bits[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in strides)]
    span = sum(map(abs, reaches)) + 1 if bits.size else 0
    return {
        name: Buffer(
            space,
            as_strided(lowest, (span,), (bits.itemsize,)),
            origin=-sum(reach for reach in reaches if reach < 0) if span else 0,
        ),
        f"{name}_shape": Buffer(Space.CONSTANT, np.array(array.shape, np.int32)),
        f"{name}_strides": Buffer(Space.CONSTANT, np.array(strides, np.int64)),
        f"{name}_ndim": Buffer(Space.CONSTANT, np.array([array.ndim], np.int32)),
    }


def _output_buffer(size: int, dtype: mx.Dtype, init_value: float | None) -> Buffer:
    if init_value is None:
        return Buffer(Space.OUTPUT, np.empty(size, f"u{dtype.size}"))
    return Buffer(Space.FILLED_OUTPUT, _bits(mx.full(size, init_value, dtype)))
