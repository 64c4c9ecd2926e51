"""Each line that keeps a shipped kernel right is taken out, and the simulator must notice."""

import shutil

import pytest
from shipped_kernels.metal.metal_checks import FOLDER, check, check_hard, load

from kernelstudy.base.errors import InputError
from kernelstudy.devices.simulator import KernelFault

pytestmark = pytest.mark.usefixtures("simulated")
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);  // every slot is"


@pytest.fixture
def plant(tmp_path):
    def planted(name, file, right, wrong):
        folder = shutil.copytree(FOLDER, tmp_path / "metal")
        text = (folder / file).read_text()
        assert text.count(right) == 1
        (folder / file).write_text(text.replace(right, wrong))
        return load(name, folder)

    return planted


def test_a_grid_that_counts_threadgroups(plant):
    kernel = plant("add_gelu", "elementwise.py", "* width, n_per)", "* width, n_per * threads)")
    with pytest.raises(KernelFault, match=r"never written.*counts threads"):
        check("add_gelu", kernel, (4, 1024))


def test_no_barrier_before_scratch_is_read(plant):
    kernel = plant("rmsnorm", "reduce.h", f"{BARRIER} written", "")
    with pytest.raises(KernelFault, match=r"scratch\[\d+\], which thread \d+ .* no barrier"):
        check("rmsnorm", kernel, (2, 1024))


def test_no_barrier_before_scratch_is_reused(plant):
    kernel = plant("softmax", "reduce.h", f"{BARRIER} read", "")
    with pytest.raises(KernelFault, match=r"scratch\[\d+\], which thread \d+ .* no barrier"):
        check("softmax", kernel, (2, 1024))


def test_lanes_past_the_last_simd_group_read_stale_scratch(plant):
    kernel = plant("softmax", "reduce.h", "if (team.lane < team.simdgroups) ", "")
    with pytest.raises(KernelFault, match=r"reads scratch\[4\].*written"):
        check("softmax", kernel, (2, 1024))


def test_a_device_pointer_to_a_small_input(plant):
    right = "typename Input>\ninline float4 load(Input row"
    kernel = plant(
        "rmsnorm", "rows.h", right, "typename T>\ninline float4 load(const device T* row"
    )
    check("rmsnorm", kernel, (4, 8))
    with pytest.raises(InputError, match="fewer than 8 elements as `constant`"):
        check("rmsnorm", kernel, (4, 7))


def test_a_tail_that_is_stored_whole(plant):
    kernel = plant("softmax", "rows.h", "if (column + i < width) row[", "row[")
    with pytest.raises(KernelFault, match=r"writes .*out\[33\]"):
        check("softmax", kernel, (1, 33))


def test_fast_tanh_without_its_clamp(plant):
    kernel = plant("add_gelu", "gelu.h", "-10.0f, 10.0f", "-INFINITY, INFINITY")
    with pytest.raises(AssertionError, match="got='nan'"):
        check_hard("add_gelu", lambda x, y: kernel(x, y, tanh="fast"), (1, 64), "float32")


def test_squares_in_float16(plant):
    kernel = plant("rmsnorm", "rmsnorm.metal", "values * values", "float4(half4(values * values))")
    with pytest.raises(AssertionError, match="large"):
        check_hard("rmsnorm", kernel, (4, 64), "float16")
