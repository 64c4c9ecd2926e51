"""Two shapes share a build only where the dimension in which they differ cannot reach the code."""

import pytest
from trustkit import needs_compiler

from kernelstudy.variants import toolchain

pytestmark = needs_compiler


@pytest.mark.parametrize(
    ("source", "shared"),
    [
        ("int f() { return KS_DIM1; }", True),
        ("int f() { return KS_DIM0; }", False),
        ("#if KS_DIM0 > 5\nint f;\n#endif", False),
        ("#define ROWS KS_DIM0\nvoid f() {\n#pragma unroll ROWS\nfor (;;); }", False),
    ],
)
def test_a_dimension_counts_wherever_it_is_read(tmp_path, source, shared):
    (tmp_path / "k.cpp").write_text(source + "\n")
    command = [toolchain.require_compiler(), "-shared", "-fPIC", "-DKS_DIM1=3", "k.cpp"]
    first, second = (
        toolchain.compile_library([*command, f"-DKS_DIM0={rows}"], tmp_path, tmp_path, "k")
        for rows in (4, 8)
    )
    assert (first == second) == shared
