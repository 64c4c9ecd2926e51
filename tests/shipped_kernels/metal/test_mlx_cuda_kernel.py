"""add_gelu for MLX's CUDA back end: on a GPU, and as a loop over its threads on the host."""

import ctypes
import subprocess
from functools import partial

import numpy as np
import pytest
from shipped_kernels.metal.metal_checks import FOLDER, check, check_hard, mx, to_mlx

from kernelstudy.base.modules import load_module

ON_HOST = """
#include <math.h>
#define __device__
#define __expf expf
#define __fdividef(a, b) ((a) / (b))
struct {{ unsigned x; }} blockIdx, blockDim, threadIdx;
{header}
void kernel(const float* x, const int* x_shape, const float* y, float* out) {{
  using T = float;
  constexpr int N_PER = {N_PER}, FAST = {FAST:d};
  {source}
}}
extern "C" void launch(float* x, int* x_shape, float* y, float* out, int grid, int block) {{
  blockDim.x = grid < block ? grid : block;
  for (blockIdx.x = 0; blockIdx.x * block < grid; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) kernel(x, x_shape, y, out);
}}
"""


def on_host(compiler, folder, *, source, header, **_):
    def call(*, inputs, template, grid, threadgroup, **_):
        library = folder / "kernel.so"
        if not library.exists():
            text = ON_HOST.format(header=header, source=source, **dict(template))
            command = [*compiler, "-shared", "-fPIC", "-xc++", "-", "-o", library]
            subprocess.run(command, input=text, text=True, check=True)
        x, y = (np.array(array, copy=False) for array in inputs)
        out = np.full(x.size + 4096, np.nan, np.float32)
        pointers = (array.ctypes for array in (x, np.array(x.shape, np.int32), y, out))
        ctypes.CDLL(library).launch(*pointers, grid[0], threadgroup[0])
        assert np.isnan(out[x.size :]).all()
        return [mx.array(out[: x.size].reshape(x.shape))]

    return call


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.cuda)])
def dtypes(request, monkeypatch, tmp_path):
    if request.param == "gpu":
        if not mx.cuda.is_available():
            pytest.skip("needs MLX's CUDA back end and an NVIDIA GPU")
        return ["float32", "float16", "bfloat16"]
    stand_in = partial(on_host, request.getfixturevalue("compiler"), tmp_path)
    monkeypatch.setattr(mx.fast, "cuda_kernel", stand_in)
    return ["float32"]


@pytest.mark.parametrize("params", [{}, {"n_per": 1}, {"tanh": "fast"}], ids=str)
def test_is_right_at_ragged_sizes_and_any_alignment(dtypes, params):
    def misaligned(array):
        return mx.pad(to_mlx(array).reshape(-1), (1, 0))[1:].reshape(array.shape)

    kernel = partial(load_module(FOLDER / "add_gelu_cuda.py").add_gelu, **params)
    for dtype in dtypes:
        for shape in [(1, 1), (1, 2048), (1, 2049), (7, 333)]:
            check("add_gelu", kernel, shape, dtype)
        check("add_gelu", kernel, (7, 333), dtype, misaligned)
        check_hard("add_gelu", kernel, (4, 333), dtype)
