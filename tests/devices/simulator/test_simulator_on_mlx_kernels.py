"""The simulator runs kernels that we did not write: MLX's softmax, from the installed wheel."""

from pathlib import Path

import pytest
from shipped_kernels.metal.metal_checks import check, check_hard, mx

from kernelstudy.devices.simulator import KernelFault

SOURCES = Path(mx.__file__).parent / "include/mlx/backend/metal/kernels"
pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.skipif(not SOURCES.is_dir(), reason="this MLX ships no kernel sources"),
]


def mlx_softmax(function, threads):
    size = "threads_per_threadgroup.x, " if function == "softmax_looped" else ""
    source = f"""
        {function}<T, float>(
            x, out, x_shape[1], threadgroup_position_in_grid.x, thread_position_in_threadgroup.x,
            {size}thread_index_in_simdgroup, simdgroup_index_in_threadgroup);
    """
    header = "".join((SOURCES / name).read_text("utf-8") for name in ("defines.h", "softmax.h"))
    kernel = mx.fast.metal_kernel("mlx_softmax", ["x"], ["out"], source, header)
    return lambda x: kernel(
        inputs=[x],
        template=[("T", x.dtype)],
        grid=(x.shape[0] * threads, 1, 1),
        threadgroup=(threads, 1, 1),
        output_shapes=[x.shape],
        output_dtypes=[x.dtype],
    )[0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_its_softmaxes_agree_with_the_oracle(dtype):
    check_hard("softmax", mlx_softmax("softmax_single_row", 96), (8, 333), dtype)
    check("softmax", mlx_softmax("softmax_single_row", 1024), (2, 4096), dtype)
    check("softmax", mlx_softmax("softmax_looped", 1024), (2, 9001), dtype)


def test_its_looped_softmax_needs_all_32_simd_groups():
    with pytest.raises(KernelFault, match=r"local_max\[8\], which nothing has written"):
        check("softmax", mlx_softmax("softmax_looped", 256), (2, 9001))
