"""rmsnorm.cpp as a Python variant, built and called just as a `cpp` variant is at `e2e`."""

import ctypes
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_HOST = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
_DATA_OFFSET = object.__basicsize__  # of an array's data pointer

with tempfile.TemporaryDirectory() as folder:
    source, library = Path(__file__).with_name("rmsnorm.cpp"), Path(folder, "rmsnorm.so")
    flags = ["-std=c++17", "-O3", _HOST, "-fPIC", "-shared", "-DEXTRA_PERCENT=0"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
    entry = ctypes.CDLL(str(library)).rmsnorm
    entry.restype = None

pointers, dims = (ctypes.c_void_p * 3)(), (ctypes.c_int64 * 2)()
address = ctypes.c_void_p.from_address


def rmsnorm(*inputs: np.ndarray, out: np.ndarray) -> None:
    if not dims[0]:  # its process serves one shape
        dims[:] = out.shape
    for place, array in enumerate((*inputs, out)):
        pointers[place] = address(id(array) + _DATA_OFFSET)
    entry(pointers, dims)
