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
    """Take over a lock's descriptor, which a child then gets only if it is passed on by name.

    A variant may start a pool of processes that outlives us, and would hold the lock for ever.
    """
    os.set_inheritable(descriptor, False)
    _open_locks.add(lock := FileIO(descriptor))
    return lock


def machine_lock() -> Path:
    """The lock that timed jobs hold exclusively, and builds share.

    It is not under TMPDIR, which may differ between users of one machine.
    """
    return Path(os.environ.get("KERNELSTUDY_LOCK", "/tmp/kernelstudy.lock"))


@contextmanager
def holding(
    path: Path, shared: bool = False, on_wait: Callable[[], object] = lambda: None
) -> Iterator[int]:
    """Lock `path`, and yield the descriptor. A process that is given it also holds the lock."""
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
