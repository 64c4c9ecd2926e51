"""Loads, stores and reductions at every width, for every count of lanes and kind of mask."""

import pytest

from kernels.cpu import cpu_toolchains as tools

WIDTHS = (2, 4, 8, 16)


def builds():
    """Each instruction set meets every width with 32-bit and with 16-bit elements."""
    for turn, width in enumerate(WIDTHS):
        half, other_half = tools.DTYPES[1 + turn % 2], tools.DTYPES[2 - turn % 2]
        yield tools.GCC_AVX2, width, "float32"
        yield tools.GCC_AVX2, width, half
        yield tools.CLANG_AVX2, width, other_half
        yield tools.GCC_AVX512, width, "float32"
        yield tools.GCC_AVX512, width, half
        yield tools.CLANG_AVX512, width, other_half
        yield tools.NEON, width, "float32"
        yield tools.NEON, width, half
    yield tools.PLAIN, 4, "bfloat16"


def marked(toolchain, *rest):
    common = toolchain in (tools.GCC_AVX2, tools.PLAIN)
    return pytest.param(toolchain, *rest, marks=() if common else pytest.mark.long)


@pytest.mark.parametrize(("toolchain", "width", "dtype"), [marked(*b) for b in builds()], ids=str)
def test_only_active_lanes_touch_memory_and_values_round_to_even(toolchain, width, dtype):
    tools.require(toolchain)
    source = tools.HERE / "check_lanes.cpp"
    command = tools.compile_command(toolchain, source, (1, 33), dtype, width=width)
    tools.succeed([*toolchain.emulator, tools.build(command)])
