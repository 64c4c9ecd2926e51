"""The engine's handle on a variant's own process, which isolates its flags, patches and imports.

The engine and the variant take turns over shared buffers. Between its turns the process is stopped,
so nothing that a variant left behind can run while another is timed.
"""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, TypeVar

import threadpoolctl

from kernelstudy.base import shipped
from kernelstudy.base.credentials import resolved
from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.processes import ending
from kernelstudy.devices.definition import Buffers, NewChanges
from kernelstudy.model.arrays import namespace
from kernelstudy.model.dtypes import Array, numpy_dtype, viewed_as
from kernelstudy.model.records import Breakdown, Fault
from kernelstudy.variants.calls.uses import Use
from kernelstudy.variants.failures import Misbehaviour
from kernelstudy.variants.gpu_lock import Loan, holding_the_gpu
from kernelstudy.variants.own_process.server import serve
from kernelstudy.variants.sampler import Bind, Probe

T = TypeVar("T")
_POLL_S = 0.5
# Another interpreter gets only threadpoolctl and kernelstudy from this installation.
_BOOTSTRAP = """\
import importlib.util, sys
for name, file in zip(("threadpoolctl", "kernelstudy"), sys.argv[3:]):
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
from multiprocessing.connection import Connection
from kernelstudy.variants.own_process.server import serve
serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
"""


class VariantProcess:
    """The engine's handle on a variant's process.

    It has the same `begin`, `end`, `watch` and `usage` as `Threads`, but runs them in that process.
    """

    def __init__(
        self,
        pid: int,
        connection: Connection,
        keep: object = None,
        wait: Callable[[int, int], tuple[int, int]] = os.waitpid,
    ) -> None:
        """Wrap a started process. `wait` replaces `os.waitpid` if we are not its parent."""
        self.pid, self.connection, self._keep, self._wait = pid, connection, keep, wait
        # This is polled while we wait for an answer, and the process is killed if it returns a
        # fault. `judge` sets it, because it has no supervisor process to enforce time and memory
        # limits.
        self.stop_for: Callable[[], Fault | None] = lambda: None
        self._dropped: list[int] = []
        self._ended: Fault | None = None
        self._has_its_turn = False

    @classmethod
    def forked(cls, threads: int, others: Iterable[Connection]) -> "VariantProcess":
        """Fork a process that shares our imports. Neither CUDA nor OpenMP may have started."""
        ours, theirs = Pipe()
        sys.stdout.flush()
        if not (pid := os.fork()):
            for connection in (ours, *others):
                connection.close()
            serve(theirs, threads)
        theirs.close()
        return cls(pid, ours)

    @classmethod
    def fresh(cls, threads: int, interpreter: str, env: Mapping[str, str]) -> "VariantProcess":
        ours, theirs = Pipe()
        files = threadpoolctl.__file__, shipped.PACKAGE / "__init__.py"
        command = [interpreter or sys.executable, "-P", "-c", _BOOTSTRAP]
        command += map(str, (theirs.fileno(), threads, *files))
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env=os.environ | resolved(env),
                pass_fds=[theirs.fileno()],
            )
        except OSError as error:
            raise InputError(f"{interpreter}: cannot be started: {error.strerror}.") from None
        theirs.close()
        return cls(child.pid, ours, child)

    def start(self, device: str, stand_in_cache: Path | None) -> None:
        """Ask the process to start its device. Do not wait, so that all can start in parallel."""
        self._send("start", (device, stand_in_cache))

    def await_start(self, variant: str) -> None:
        try:
            self._receive()
        except Misbehaviour as error:
            raise MissingError(
                f"variant '{variant}': its Python {error.fault.message} before the variant was "
                "loaded. Its `interpreter` and `env` must give Python 3.11 or later, with NumPy."
            ) from None

    def ask(self, method: str, *arguments: Any, descriptors: Iterable[int] = ()) -> Any:
        """Call a method of the `Server` in the variant's process, and return its answer."""
        self._send(method, arguments, descriptors)
        return self._receive()

    def _send(self, method: str, arguments: object, descriptors: Iterable[int] = ()) -> None:
        if self._ended:
            raise Misbehaviour(self._ended)
        with suppress(ConnectionError):  # the process has ended, which `_receive` will report
            self.connection.send((method, arguments))
            for descriptor in descriptors:
                send_handle(self.connection, descriptor, self.pid)

    def _receive(self) -> Any:
        try:
            if isinstance(message := self._message(), Loan):
                message = self._lend_the_gpu(message)
        except (EOFError, ConnectionError):
            self._has_ended(0)
            assert self._ended
            raise Misbehaviour(self._ended) from None
        answer, error = message
        if error:
            raise error
        return answer

    def _message(self) -> Any:
        # Poll, since if the process dies, its children may keep the pipe open, and no EOF would
        # come.
        while not self.connection.poll(_POLL_S):
            self._require_running()
        return self.connection.recv()

    def _require_running(self) -> None:
        """Raise EOFError if the process has ended, or has just been killed for `stop_for`."""
        if not self.has_ended() and (fault := self.stop_for()):
            self.kill()
            self._ended = fault
        if self._ended:
            raise EOFError

    def _lend_the_gpu(self, message: Any) -> Any:
        """Hold the GPU's lock whenever the process asks, until it sends its answer. Return that."""
        while isinstance(message, Loan):
            self._require_running()
            with ExitStack() as held:
                if message is not Loan.OVER:
                    # Stop the process while we wait for the lock, since its time limit is paused
                    # then.
                    self._signal(signal.SIGSTOP)
                    held.enter_context(holding_the_gpu(alone=message is Loan.ALONE))
                    self._signal(signal.SIGCONT)
                    self.connection.send(None)
                message = self._message()
        return message

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._has_ended(0)
        self.connection.close()

    def has_ended(self) -> bool:
        return self._has_ended(os.WNOHANG)

    def _has_ended(self, options: int) -> bool:
        if not self._ended:
            pid, status = self._wait(self.pid, options)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self._ended = Fault("crash", ending(code), signal=max(0, -code))
        return bool(self._ended)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        answer: T = self.ask("run", function, *arguments)
        return answer

    def load(self, load: Callable[[], Bind]) -> Bind:
        number = self.ask("load", load)
        bind = partial(RemoteSampler, self, number)
        self.own(bind, number)
        return bind

    def own(self, holder: object, number: int) -> None:
        """Free the remote object `number` in the first `tidy` after `holder` is collected."""
        weakref.finalize(holder, self._dropped.append, number)

    def tidy(self, caches: bool = True) -> None:
        """Free the remote objects that are no longer used here.

        With `caches`, also clear the compilers' caches. Without it, return free memory to the
        system.
        """
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        if dropped or not caches:
            self._signal(signal.SIGCONT)
            with suppress(Misbehaviour):  # if it has died, its next turn will report that
                self.ask("forget", dropped, caches)
            if not self._has_its_turn:  # if we stopped it during its turn, it would never answer
                self._signal(signal.SIGSTOP)

    def begin(self, count: int, core: int | None) -> None:
        self._signal(signal.SIGCONT)
        self._has_its_turn = True
        self.ask("threads", "begin", count, core)

    def end(self) -> bool:
        self._has_its_turn = False
        settled: bool = self.ask("threads", "end")
        self._signal(signal.SIGSTOP)
        return settled

    def watch(self) -> None:
        self.ask("threads", "watch")

    def usage(self) -> tuple[int, float]:
        usage: tuple[int, float] = self.ask("threads", "usage")
        return usage

    def forget_pools(self) -> None:
        self.ask("threads", "forget_pools")

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if not self._ended:
                os.kill(self.pid, number)


class RemoteSampler:
    def __init__(self, process: VariantProcess, loaded: int, buffers: Buffers) -> None:
        shared = buffers.share()
        self._process, self._buffers = process, buffers
        self._changes = NewChanges(buffers, len(buffers.changes))
        self._number, self.guarded = process.ask(
            "bind", loaded, shared.attach, len(shared.descriptors), descriptors=shared.descriptors
        )
        process.own(self, self._number)

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._buffers.synchronize()
        return self._process.ask("sampler", self._number, self._changes.take(), method, *arguments)

    def sample(self, calls: int) -> float:
        return float(self._ask("sample", calls))

    def call(self, use: Use | None = None) -> None:
        self._ask("call", use)

    def probe(self, probe: Probe[T]) -> T | None:
        found: T | None = self._ask("probe", probe)
        return found

    def result(self, index: int, span: range) -> Array:
        dtype, transfer = self._buffers.problem.results[index].dtype, self._buffers.transfer
        xp, itemsize = namespace(transfer), numpy_dtype(dtype).itemsize
        found = xp.empty(len(span) * itemsize, dtype=xp.uint8, device=transfer.device)
        for start in range(0, max(1, len(found)), len(transfer)):
            part = found[start : start + len(transfer)]
            self._buffers.synchronize()
            elements = span[start // itemsize :][: len(part) // itemsize]
            self._process.ask("result", self._number, index, elements)
            part[:] = transfer[: len(part)]
        return viewed_as(found, dtype)

    def peak_bytes(self) -> int | None:
        found: int | None = self._ask("peak_bytes")
        return found

    def breakdown(self) -> Breakdown | None:
        found: Breakdown | None = self._ask("breakdown")
        return found

    def discard(self) -> None:
        self._ask("discard")
