"""What the params do to a build, and loads, stores and reductions at every width."""

import subprocess

import pytest
from shipped_kernels.cpu import cpu_toolchains as tools


def command(name, shape, dtype="float32", toolchain=tools.HOST, **params):
    tools.require_compiler(toolchain)
    return tools.compile_command(toolchain, tools.KERNELS / f"{name}.cpp", shape, dtype, **params)


def assembly(name, shape, **params):
    return tools.succeed([*command(name, shape, **params), "-S", "-o", "-"])


@pytest.mark.parametrize("name", ("rmsnorm", "softmax"))
def test_the_switch_changes_the_code_only_on_a_ragged_width(name):
    assert assembly(name, (129, 768), contiguous=0) == assembly(name, (129, 768), contiguous=1)
    assert assembly(name, (129, 769), contiguous=0) != assembly(name, (129, 769), contiguous=1)


@pytest.mark.skipif(not tools.X86, reason="only x86 has stores that pass the caches")
def test_the_output_is_streamed_once_the_matrices_outgrow_the_cache():
    def streams(rows, arch="haswell", **params):
        toolchain = tools.Toolchain(arch, "g++", (f"-march={arch}", "-O1"), "__AVX2__")
        cache = {"ks_cache_bytes": 300 << 20, "ks_own_cache_bytes": 8 << 20, "toolchain": toolchain}
        return b"movnt" in assembly("rmsnorm", (rows, 1024), **cache, **params)

    assert streams(1025) and streams(3, stream=1)
    assert not streams(1024) and not streams(1025, stream=0)
    assert streams(1025, "icelake-server") and not streams(1025, "cascadelake")


@pytest.mark.parametrize(
    ("param", "value", "message"),
    [
        ("width", 3, "width must be 2, 4, 8 or 16"),
        ("width", "wide", "width must be 2, 4, 8 or 16"),
        ("mapping", "shared", "mapping must be shared_row or row_per_lane"),
        ("contiguous", 2, "contiguous must be true or false"),
        ("stream", 2, "stream must be true or false"),
        ("grain", 0, "grain must be a whole number of rows"),
        ("grain", "1/0", "or a share such as 1/4"),
        ("grain", "2/3", "or a share such as 1/4"),
        ("grain", -4, "grain must be a whole number of rows"),
    ],
)
def test_a_bad_value_is_one_compile_error_that_names_the_choices(param, value, message):
    checking = [*command("rmsnorm", (17, 65), **{param: value}), "-fsyntax-only"]
    done = subprocess.run(checking, capture_output=True, text=True, check=False)
    (error,) = (line for line in done.stderr.splitlines() if "error:" in line)
    assert message in error


@pytest.mark.skipif(not tools.X86, reason="the compilers here do not target x86")
@pytest.mark.parametrize(
    ("toolchain", "dtype", "params"),
    [
        (tools.GCC_AVX512, "float16", {"width": 16}),
        (tools.GCC_AVX512, "float32", {"width": 8, "contiguous": 0}),
        (tools.CLANG_AVX512, "bfloat16", {"width": 16}),
        (tools.CLANG_AVX512, "float32", {"width": 16, "contiguous": 0}),
    ],
    ids=str,
)
def test_avx512_builds_even_where_it_cannot_run(toolchain, dtype, params):
    tools.build(command("rope", (17, 14), dtype, toolchain, **params), "-c")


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
