"""Do tasks in forked processes. Unlike in a `Pool`, a crash costs only the task that caused it."""

import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
_FORK = multiprocessing.get_context("fork")


def results_of(
    work: Callable[[Task], Any], tasks: Iterable[Task], count: int, end_s: float | None
) -> Iterator[tuple[Task, Any]]:
    """Each task as it ends, with its result, or None if its process died. Stops at `end_s`."""
    waiting, busy = iter(tasks), dict[Any, Task]()

    def give(task: Task, connection: Any = None) -> None:
        if not connection:
            connection, theirs = _FORK.Pipe()
            _FORK.Process(target=_serve, args=(work, theirs, [connection, *busy])).start()
            theirs.close()
        connection.send(task)
        busy[connection] = task

    try:
        for task in islice(waiting, count):
            give(task)
        while busy and (end_s is None or time.monotonic() < end_s):
            ready: list[Any] = wait(list(busy), end_s and end_s - time.monotonic())
            for connection in ready:
                try:
                    result = connection.recv()
                except EOFError:
                    result = None
                yield busy.pop(connection), result
                for task in islice(waiting, 1):
                    give(task, None if result is None else connection)
    finally:
        for process in multiprocessing.active_children():
            process.kill()


def _serve(work: Callable[[Any], Any], connection: Connection, others: list[Connection]) -> None:
    for other in others:  # so that each process ends when its parent does
        other.close()
    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(work(connection.recv()))
