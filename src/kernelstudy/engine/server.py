"""The process from which workers are forked: python -m kernelstudy.engine.server.

It imports the libraries once, but no variant, and starts neither CUDA nor a thread pool. Where a
fork is unsafe or unwanted, it becomes the worker itself, and the next one starts afresh.
"""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from kernelstudy.base.processes import be_expendable, can_fork
from kernelstudy.devices.registry import DEVICES
from kernelstudy.devices.threads import Threads
from kernelstudy.engine import worker
from kernelstudy.engine.environment import most_threads
from kernelstudy.engine.messages import Request
from kernelstudy.method import seeded
from kernelstudy.variants.gradients import TORCH_AUTOGRAD
from kernelstudy.variants.registry import kind_of


def preload(request: Request) -> None:
    study, threads = request.study, Threads(most_threads(request.study))
    DEVICES[study.device].start()
    cases = {case.id: case for case in study.cases}
    libraries: dict[str, None] = {}
    for record in request.cases:
        case = cases[record.case]
        seeded.values(case.dtype, range(0))
        for variant in (study.variant(o.variant) for o in record.outcomes if o.live):
            if case.op in variant.source:
                kind = kind_of(variant, case.op)
                libraries |= dict.fromkeys(kind.libraries(variant, study.device, case.boundary))
        if case.problem.pass_ != "forward" and "torch" in libraries:
            libraries[TORCH_AUTOGRAD] = None
    for library in libraries:
        with suppress(Exception):  # whoever needs it meets the error, and says what to do
            import_module(library)
    threads.pin(None)  # OpenMP binds the thread that loads it
    gc.freeze()


def serve(supervisor: Connection) -> None:
    """For each request, it sends the worker's process id, and later its exit status."""
    be_expendable()
    while True:
        request, count = supervisor.recv()
        descriptors = [recv_handle(supervisor) for _ in range(count)]
        forks = request.study.protocol.fork and not request.stand_in and can_fork()
        if forks:
            preload(request)
        if not forks or not can_fork():
            supervisor.send(os.getpid())
            worker.main(request, *descriptors)
        sys.stdout.flush()
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            supervisor.close()
            worker.main(request, *descriptors)
        with suppress(OSError):  # whichever comes first, its group exists before anyone kills it
            os.setpgid(pid, pid)
        for descriptor in descriptors:
            os.close(descriptor)
        supervisor.send(pid)
        supervisor.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    with suppress(EOFError):
        serve(Connection(int(sys.argv[1])))
