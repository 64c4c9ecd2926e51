"""Save the floating-point mode at import, so that it can be restored after a variant has run.

A library linked with -ffast-math may flush denormals for the whole process once it is loaded. That
would change the speed and the results of every other variant, and of the reference.
"""

import ctypes

_libm = ctypes.CDLL(None)


def current() -> bytes:
    """The current floating-point environment (fenv_t), or b"" if it cannot be read."""
    mode = ctypes.create_string_buffer(256)  # larger than any system's fenv_t
    return mode.raw if hasattr(_libm, "fegetenv") and _libm.fegetenv(mode) == 0 else b""


_INITIAL = current()


def restore(mode: bytes = _INITIAL) -> None:
    if mode:
        _libm.fesetenv(mode)
