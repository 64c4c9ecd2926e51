"""The simulator computes what Metal's specification says."""

import ml_dtypes
import numpy as np
import pytest

mx = pytest.importorskip("mlx.core")


def test_the_last_threadgroup_on_each_axis_is_partial(run):
    source = """
        uint3 at = thread_position_in_grid, size = threads_per_threadgroup;
        device int* to = out + 4 * (at.y * threads_per_grid.x + at.x);
        to[0] = size.x * size.y;
        to[1] = thread_index_in_threadgroup;
        to[2] = simdgroups_per_threadgroup;
        to[3] = simd_sum(1);
    """
    got = run(source, size=4 * 25 * 3, dtype=mx.int32, grid=(25, 3, 1), threadgroup=(20, 2, 1))
    got = np.array(got).reshape(3, 25, 4)
    assert got[0, 0].tolist() == [40, 0, 2, 32]
    assert got[1, 19].tolist() == [40, 39, 2, 8]
    assert got[1, 24].tolist() == [10, 9, 1, 10]
    assert got[2, 24].tolist() == [5, 4, 1, 5]


def test_simd_operations_stay_within_their_group(run):
    source = """
        out[i] = simd_max(x[i]);
        out[64 + i] = simd_shuffle_down(x[i], 3);
        out[128 + i] = simd_shuffle_xor(float2(0, x[i]), 5).y;
        out[192 + i] = simd_prefix_exclusive_sum(x[i]);
        float among_odd = 0;
        if (i % 2) among_odd = simd_sum(1.0);
        out[256 + i] = simd_sum(among_odd);
    """
    x, lane = np.arange(64).reshape(2, 32), np.arange(32)
    top, down, crossed, before, rejoined = np.array(run(source, size=320)).reshape(5, 2, 32)
    assert (top == x[:, -1:]).all()
    assert (down == np.where(lane < 29, x + 3, x)).all()
    assert (crossed == x ^ 5).all()
    assert (before == x.cumsum(1) - x).all()
    assert (rejoined == 16 * 16).all()


def test_a_barrier_in_a_loop_orders_a_tree_of_sums(run):
    source = """
        threadgroup float sums[64], total;
        sums[i] = x[i];
        for (uint reach = 32; reach > 0; reach /= 2) {
          threadgroup_barrier(mem_flags::mem_threadgroup);
          if (i < reach) sums[i] += sums[i + reach];
        }
        if (i == 0) total = sums[0];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        out[i] = total;
    """
    assert run(source).tolist() == [2016] * 64


@pytest.mark.parametrize(("name", "dtype"), [("half", np.float16), ("bfloat", ml_dtypes.bfloat16)])
def test_sixteen_bit_floats_round_as_numpy_does(run, name, dtype):
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
        ties = every[:-1] / 2 + every[1:] / 2
        x = np.concatenate([every, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        x = np.append(x, np.float32([65519.99, 65520, 3.4e38]))
        narrow = x.astype(dtype)
        expected = np.concatenate([narrow, narrow * narrow]).astype(np.float32)
    source = f"{name} v = {name}(x[i]); out[i] = v; out[{x.size} + i] = {name}(v * v);"
    np.testing.assert_array_equal(run(source, mx.array(x), size=2 * x.size), expected)


def test_a_bare_literal_is_a_float(run):
    assert run("out[i] = (x[i] + 1e10) - 1e10 + 0.5h;").tolist() == [0.5] * 64


def test_strides_reach_a_kernel_that_asks_for_them(run):
    source = "out[i] = x[elem_to_loc(i, x_shape, x_strides, x_ndim)];"
    whole = mx.arange(120.0).reshape(10, 12).astype(mx.bfloat16)
    for x in (whole.T, whole[::2, 1:], mx.broadcast_to(whole[0], (3, 12))):
        got = run(source, x, options={"ensure_row_contiguous": False})
        assert got.tolist() == x.reshape(-1).tolist()
    got = run("out[i] = x[i];", whole.T, options={"ensure_row_contiguous": False})
    assert got.tolist() == list(range(120))


def test_a_reversed_input_is_read_backwards(run):
    source = "out[i] = x[int(i) * x_strides[0]];"
    got = run(source, mx.arange(64.0)[::-1], options={"ensure_row_contiguous": False})
    assert got.tolist() == list(range(63, -1, -1))


def test_atomic_outputs_start_from_init_value(run):
    source = "atomic_fetch_add_explicit(&out[i % 2], x[i], memory_order_relaxed);"
    got = run(source, size=3, init_value=1, options={"atomic_outputs": True})
    assert got.tolist() == [993, 1025, 1]


def test_scalars_and_small_inputs_are_constant(run):
    header = """
        constant float kTable[2] = {1.0, 2.0};
        float first(const device float* p) { return -1; }
        float first(constant float* p) { return *p + kTable[1]; }
    """
    assert run("out[i] = first(x + i);", mx.ones(7), header=header).tolist() == [3] * 7
    assert run("out[i] = first(x + i);", mx.ones(8), header=header).tolist() == [-1] * 8
    assert run("out[i] = x;", mx.array(5.0)).tolist() == [5]


def test_harmless_sharing_is_no_fault(run):
    source = """
        threadgroup float slots[32];
        slots[0] = 7;  // every thread, one value
        threadgroup_barrier(mem_flags::mem_threadgroup);
        float perhaps_stale = slots[i % 32];
        out[i] = select(7.0f, perhaps_stale, i == 0);
    """
    assert run(source).tolist() == [7] * 64


def test_vectors_load_and_store_through_a_cast(run):
    source = """
        float4 v = float4(reinterpret_cast<const device vec<T, 4>*>(x)[i]);
        ((device float4*)out)[i] = max(2 * v, 3.0f);
    """
    x = mx.arange(64).astype(mx.float16)
    got = run(source, x, grid=(16, 1, 1), template=[("T", mx.float16)])
    assert got.tolist() == [max(2 * i, 3) for i in range(64)]


def test_a_swizzle_picks_components(run):
    source = "float4 v = float4(x[i], 1, 2, 3); out[i] = dot(v.wx, float2(100, 1)) + Box{5}.xy;"
    assert run(source, header="struct Box { float xy; };").tolist() == list(range(305, 369))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_values_mix_with_floats_and_integers(run, dtype):
    source = """
        T v = x[i];
        T sum = 0;
        sum += metal::abs(-v) * 2;
        float wide = v * 0.5f + metal::exp(T(0)) + metal::fast::rsqrt(4.0f);
        int whole = int(floor(v));
        out[i] = v > 1 ? wide + sum + whole : static_cast<float>(simd_max(max(v, T(0))));
    """
    x = mx.arange(64).astype(getattr(mx, dtype))
    got = run(source, x, template=[("T", x.dtype)])
    assert got.tolist() == [1, 1, *(3.5 * i + 1.5 for i in range(2, 64))]
