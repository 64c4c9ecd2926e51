"""Record which variant a worker is running, so that a crash or a hang can be blamed on it.

The record is in shared memory, so it outlives a crash, and writing it needs no system call.
"""

import mmap
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_LAYOUT, _DEADLINE = struct.Struct("dq80p32p80p"), struct.Struct("d")
SIZE_BYTES = _LAYOUT.size


@dataclass(frozen=True)
class Activity:
    deadline: float  # when the activity counts as hung, by `time.monotonic`; zero for never
    pid: int  # the process in which the variant runs
    variant: str
    input_class: str
    doing: str


class ActivityBoard:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE_BYTES)

    def post(self, variant: str, input_class: str, doing: str, limit_s: float, pid: int) -> None:
        texts = (text.encode() for text in (variant, input_class, doing))
        _LAYOUT.pack_into(self._memory, 0, time.monotonic() + limit_s, pid, *texts)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspend the posted deadline in this context, and extend it by the time spent there."""
        deadline, start = self.read().deadline, time.monotonic()
        _DEADLINE.pack_into(self._memory, 0, 0)
        try:
            yield
        finally:
            _DEADLINE.pack_into(self._memory, 0, deadline and deadline + time.monotonic() - start)

    def clear(self) -> None:
        self._memory[:] = bytes(SIZE_BYTES)

    def close(self) -> None:
        self._memory.close()

    def read(self) -> Activity:
        deadline, pid, *texts = _LAYOUT.unpack_from(self._memory)
        return Activity(deadline, pid, *(text.decode(errors="replace") for text in texts))
