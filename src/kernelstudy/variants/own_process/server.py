"""What runs in a variant's own process: it carries out the engine's requests, one at a time.

The process may run another Python, so this module and its imports must need no library but NumPy
and threadpoolctl, which the engine supplies.
"""

import itertools
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any, NoReturn

from kernelstudy.base.errors import KernelstudyError
from kernelstudy.base.processes import be_expendable, scatter_memory
from kernelstudy.devices import allocator
from kernelstudy.devices.definition import Buffers
from kernelstudy.devices.registry import release_free_memory, start_device
from kernelstudy.devices.threads import Threads
from kernelstudy.variants import gpu_lock
from kernelstudy.variants.calls.arrays import free_caches
from kernelstudy.variants.failures import Misbehaviour, is_full_disk, raised_of
from kernelstudy.variants.gpu_lock import Loan
from kernelstudy.variants.own_process.tampering import Originals
from kernelstudy.variants.sampler import Bind, Sampler


class Server:
    """Holds the loaded variants and their samplers. The engine refers to each by a number."""

    def __init__(self, connection: Connection, threads: int) -> None:
        self._connection, self._threads = connection, Threads(threads)
        self._numbers, self._originals = itertools.count(), Originals()
        # The small free chunks in a heap can change the time of a call that allocates, and a user's
        # heap may or may not have them. So a random half of all processes fill those chunks, and
        # any effect shows as spread between rounds.
        self._fills_its_heap = random.SystemRandom().random() < 0.5
        self._binds: dict[int, Bind] = {}
        self._samplers: dict[int, tuple[Sampler, Buffers]] = {}

    def start(self, device: str, stand_in: Path | None) -> None:
        start_device(device, stand_in)

    def threads(self, method: str, *arguments: Any) -> Any:
        if method == "end":  # the variant's turn is over
            self._originals.require_unchanged()
        return getattr(self._threads, method)(*arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._originals.note()
        return function(*arguments)

    def load(self, load: Callable[[], Bind]) -> int:
        self._originals.note()
        self._binds[number := next(self._numbers)] = load()
        return number

    def bind(
        self, loaded: int, attach: Callable[[list[int]], Buffers], descriptors: int
    ) -> tuple[int, bool]:
        buffers = attach([recv_handle(self._connection) for _ in range(descriptors)])
        buffers.changes += [(i, x.whole) for i, x in enumerate(buffers.problem.inputs)]
        sampler = self._binds[loaded](buffers)
        if self._fills_its_heap and buffers.device == "cpu":
            allocator.fill_free_chunks()
            self._fills_its_heap = False
        self._samplers[number := next(self._numbers)] = sampler, buffers
        return number, sampler.guarded

    def sampler(
        self, number: int, changes: list[tuple[int, range]], method: str, *arguments: Any
    ) -> Any:
        sampler, buffers = self._samplers[number]
        buffers.changes += changes
        answer = getattr(sampler, method)(*arguments)
        buffers.synchronize()
        return answer

    def result(self, number: int, index: int, span: range) -> None:
        """Copy part of a result into the shared transfer buffer, which is on the same device."""
        sampler, buffers = self._samplers[number]
        buffers.hand_over(sampler.result(index, span))

    def forget(self, numbers: list[int], caches: bool) -> None:
        for number in numbers:
            self._binds.pop(number, None)
            self._samplers.pop(number, None)
        if caches:
            free_caches()
        else:
            release_free_memory()


def serve(connection: Connection, threads: int) -> NoReturn:
    try:
        be_expendable()
        scatter_memory()
        sys.dont_write_bytecode = True  # .pyc files would change the run's stored sources
        os.set_inheritable(connection.fileno(), False)
        server = Server(connection, threads)
        with gpu_lock.taken_by(partial(_borrowed_gpu, connection)):
            while True:
                method, arguments = connection.recv()
                with allocator.off_the_heap() if method == "result" else nullcontext():
                    connection.send(_answer(getattr(server, method), arguments))
    finally:
        sys.stdout.flush()
        os._exit(0)  # a variant's threads must not keep the process alive


@contextmanager
def _borrowed_gpu(engine: Connection, alone: bool) -> Iterator[None]:
    """Have the engine hold the GPU's lock for this process."""
    engine.send(Loan.ALONE if alone else Loan.SHARED)
    engine.recv()
    try:
        yield
    finally:
        engine.send(Loan.OVER)


def _answer(method: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return method(*arguments), None
    except (KernelstudyError, Misbehaviour) as error:
        return None, error
    except BaseException as error:
        return None, error if isinstance(error, OSError) and is_full_disk(error) else raised_of(
            error
        )
