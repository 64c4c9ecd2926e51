"""Tell a full disk from the failures that it causes."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

_LEAST_BYTES = 1 << 20


def require_space(work: Path) -> None:
    """Compilers and caches write to the temporary folder, which may be on a disk of its own."""
    for folder in (work, tempfile.gettempdir()):
        usage = shutil.disk_usage(folder)
        if usage.total and usage.free < _LEAST_BYTES:  # some network file systems give no sizes
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
