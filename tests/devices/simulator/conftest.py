import shutil

import pytest
from studykit import BUILD_CACHE

from kernelstudy.devices import simulator


@pytest.fixture(params=["g++", "clang++"])
def cache(request, monkeypatch):
    """The simulator's cache, with the simulator installed over each compiler in turn."""
    pytest.importorskip("mlx.core")
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    monkeypatch.setenv("CXX", request.param)
    folder = BUILD_CACHE / "simulator cache"
    with simulator.installed(folder):
        yield folder


@pytest.fixture
def run(cache):
    """Runs a body over the input x, by default 0 to 63, with a thread for each element."""
    import mlx.core as mx

    def launch(source, x=None, *, header="", size=None, dtype=mx.float32, options=None, **call):
        x = mx.arange(64.0) if x is None else x
        source = "uint i = thread_position_in_grid.x;\n" + source
        kernel = mx.fast.metal_kernel("probe", ["x"], ["out"], source, header, **options or {})
        call = {"grid": (x.size, 1, 1), "threadgroup": (64, 1, 1), **call}
        return kernel(inputs=[x], output_shapes=[(size or x.size,)], output_dtypes=[dtype], **call)[
            0
        ]

    return launch
