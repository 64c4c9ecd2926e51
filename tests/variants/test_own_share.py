import pytest

from kernelstudy.model.records import Kernel
from kernelstudy.variants.own_share import on_a_gpu

SOURCE = """
@triton.jit
def fused(x): ...
cuda = "template <int N> __global__ void __launch_bounds__(256) reduce_kernel(float *x) {}"
"""


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("fused", 0.25),
        ("void (anonymous namespace)::reduce_kernel<4>(float*)", 0.25),
        ("void at::native::reduce_kernel<512, 1>(at::native::ReduceOp)", 0),
        ("triton_poi_fused_add_0", 0),
    ],
)
def test_a_kernel_is_a_variants_own_if_its_source_defines_it(name, share):
    assert on_a_gpu([Kernel(name, 1, 1.0), Kernel("sm90_xmma_gemm", 1, 3.0)], [SOURCE]) == share


def test_the_share_is_unknown_where_the_profiler_saw_nothing():
    assert on_a_gpu([], [SOURCE]) is None
