"""Garbage that Python collects during a call is not taken off that call's peak memory."""

import gc
import subprocess
import sys

import pytest

from kernelstudy.devices import cuda
from kernelstudy.variants.calls.peak_memory import peak_bytes, resident_growth_bytes

MIB, PIECE = 1 << 20, 1 << 15
needs_gpu = pytest.mark.skipif(bool(cuda.missing()), reason="no GPU")


def beside_garbage(allocate):
    """A call that holds 8 MiB, after a collection has freed 16 that were there before it."""
    cycle = [allocate(16 * MIB)]
    cycle.append(cycle)
    gc.collect()  # which ages the cycle, so that only a full collection frees it

    def call():
        gc.collect()
        allocate(8 * MIB)

    return call


def test_of_mlx():
    mx = pytest.importorskip("mlx.core")

    def allocate(size):
        mx.eval(made := mx.ones(size, mx.uint8))
        return made

    assert peak_bytes("mlx", "cpu", beside_garbage(allocate)) / MIB == pytest.approx(8, abs=0.1)


def growth_of_the_heap_bytes():
    kept = []

    def allocate(size):
        """In pieces from malloc's heap. A few stay, so that it keeps the others' pages."""
        pieces = [b"x" * PIECE for _ in range(size // PIECE)]
        kept.extend(pieces[31::32])
        return pieces

    return resident_growth_bytes(beside_garbage(allocate))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives the high-water mark")
def test_of_compiled_code():
    """In a new process, so that the heap is not one that earlier tests have used."""
    script = "import runpy, sys; print(runpy.run_path(sys.argv[1])['growth_of_the_heap_bytes']())"
    grown = int(subprocess.check_output([sys.executable, "-c", script, __file__]))
    assert grown / MIB == pytest.approx(8, abs=2)


@pytest.mark.cuda
@needs_gpu
def test_of_torch_on_a_gpu():
    torch = pytest.importorskip("torch")
    call = beside_garbage(lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"))
    assert peak_bytes("torch", "cuda", call) == 8 * MIB
