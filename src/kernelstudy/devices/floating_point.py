"""The floating-point mode that a worker started with.

A library linked with -ffast-math may flush denormals for the whole process once it is loaded.
That would change the speed and the results of every other variant, and of the oracle.
"""

import ctypes

_libm = ctypes.CDLL(None)
_initial = ctypes.create_string_buffer(256)  # larger than any system's fenv_t
_saved = hasattr(_libm, "fegetenv") and _libm.fegetenv(_initial) == 0


def restore() -> None:
    if _saved:
        _libm.fesetenv(_initial)
