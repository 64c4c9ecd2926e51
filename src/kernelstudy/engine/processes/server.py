"""The process from which workers are forked: python -m kernelstudy.engine.processes.server.

It imports the libraries once, but no variant, and starts neither CUDA nor a thread pool. Where a
fork is unsafe or unwanted, it becomes the worker itself, and the next worker needs a new server.
"""

import gc
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from kernelstudy.base.frameworks import triton_private
from kernelstudy.base.processes import be_expendable, can_fork, kill_group
from kernelstudy.devices import allocator
from kernelstudy.devices.registry import DEVICES
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes import worker
from kernelstudy.engine.processes.environment import most_threads
from kernelstudy.method import seeded
from kernelstudy.model.study import Case, Study, Variant
from kernelstudy.variants.calls.gradients import TORCH_AUTOGRAD
from kernelstudy.variants.definition import WarmUp
from kernelstudy.variants.registry import kind_of

_POLL_S = 0.5


def preload(study: Study, wanted: Iterable[tuple[Case, Variant]]) -> None:
    threads = Threads(most_threads(study))
    DEVICES[study.device].start()
    dtypes: set[str] = set()
    libraries: dict[str, None] = {}
    warm_ups: dict[tuple[WarmUp, str], None] = {}
    for case, variant in wanted:
        dtypes.add(case.dtype)
        if case.op in variant.source:
            kind = kind_of(variant, case.op)
            libraries |= dict.fromkeys(kind.libraries(variant, study.device, case.boundary))
            warm_ups[kind.warm_up, case.boundary] = None
        if case.problem.pass_ != "forward" and "torch" in libraries:
            libraries[TORCH_AUTOGRAD] = None
    for library in libraries:
        with suppress(Exception):  # the variant that needs it will report the error
            import_module(library)
    if study.device == "cuda" and "triton" in sys.modules:
        with suppress(Exception):
            triton_private.warm_up_launcher()
    # Every variant's process inherits this heap, so leave no large free blocks in it. They would
    # make a variant's allocations cheaper than they are for a user.
    with allocator.off_the_heap():
        for dtype in dtypes:
            seeded.values(dtype, range(0))
        for warm_up, boundary in warm_ups:
            with suppress(Exception):
                warm_up(study.device, boundary)
    threads.pin(None)  # OpenMP pinned this thread to a core when it was loaded; undo that
    gc.freeze()


def _live(request: Request) -> Iterator[tuple[Case, Variant]]:
    cases = {case.id: case for case in request.study.cases}
    for record in request.cases:
        for outcome in record.outcomes:
            if outcome.live:
                yield cases[record.case], request.study.variant(outcome.variant)


def serve(supervisor: Connection) -> None:
    """Start a worker for each request. Send back its process id, and later its exit status."""
    be_expendable()
    while True:
        request, count = supervisor.recv()
        descriptors = [recv_handle(supervisor) for _ in range(count)]
        forks = request.study.protocol.fork and not request.stand_in and can_fork()
        if forks:
            preload(request.study, _live(request))
        if not forks or not can_fork():
            supervisor.send(os.getpid())
            worker.main(request, *descriptors)
        sys.stdout.flush()
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            supervisor.close()
            worker.main(request, *descriptors)
        # Parent and child both set the process group, so that it exists before anyone kills it.
        with suppress(OSError):
            os.setpgid(pid, pid)
        for descriptor in descriptors:
            os.close(descriptor)
        supervisor.send(pid)
        supervisor.send(_exit_status(pid, supervisor))


def _exit_status(worker: int, supervisor: Connection) -> int:
    """Wait for the worker. If the supervisor has gone, kill the worker to free the device's lock.

    The supervisor sends nothing meanwhile, so a readable connection means that it has closed.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    while not (ended := os.waitpid(worker, os.WNOHANG))[0]:
        signal.sigtimedwait([signal.SIGCHLD], _POLL_S)
        if supervisor.poll():
            kill_group(worker)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
