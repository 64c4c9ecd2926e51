"""Locks that the system releases when their holder dies, so that none ever needs clearing."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

_open_locks = WeakSet[FileIO]()


def _close_locks() -> None:
    for lock in _open_locks:
        lock.close()


os.register_at_fork(after_in_child=_close_locks)


def kept_from_children(descriptor: int) -> FileIO:
    """Wrap a lock's descriptor, so that a child process gets it only if it is passed explicitly.

    A variant may start a process pool that outlives this process, and would hold the lock for ever.
    """
    os.set_inheritable(descriptor, False)
    _open_locks.add(lock := FileIO(descriptor))
    return lock


def machine_lock() -> Path:
    """The path of the lock that a timed job holds exclusively, and a build holds in shared mode.

    It is not under TMPDIR, which may differ between users of one machine.
    """
    return Path(os.environ.get("KERNELSTUDY_LOCK", "/tmp/kernelstudy.lock"))


@contextmanager
def holding(
    path: Path, shared: bool = False, on_wait: Callable[[], object] = lambda: None
) -> Iterator[int]:
    """Lock `path`, and yield its descriptor. A child that gets the descriptor shares the lock."""
    # Open for writing if possible, since NFS needs that for an exclusive lock. Try without O_CREAT
    # first, since Linux may refuse that flag on another user's file in /tmp.
    try:
        descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
    with kept_from_children(descriptor):
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, mode)
        yield descriptor
