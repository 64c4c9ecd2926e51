"""Detect a full disk, so that the failures it causes are not blamed on a variant."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

_LEAST_BYTES = 1 << 20


def require_space(work: Path) -> None:
    """Raise if under 1 MiB is free in `work`, or in the temporary folder, which compilers use."""
    for folder in (work, tempfile.gettempdir()):
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < _LEAST_BYTES:  # some network file systems give no sizes
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
