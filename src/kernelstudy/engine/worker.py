"""A fresh process that takes cases through one phase: python -m kernelstudy.engine.worker."""

import gc
import os
import pickle
import sys
from collections.abc import Callable
from typing import BinaryIO

import msgspec

from kernelstudy.base.errors import KernelstudyError, storage_error
from kernelstudy.base.processes import be_expendable
from kernelstudy.devices.registry import DEVICES, start_device
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.activity import ActivityBoard
from kernelstudy.engine.building import build_case
from kernelstudy.engine.environment import most_threads
from kernelstudy.engine.messages import Reply, Request
from kernelstudy.engine.pilot import check_case, pilot_case
from kernelstudy.engine.processes import start_processes
from kernelstudy.engine.timing import time_case
from kernelstudy.engine.trial import Stopped, Trial, Worker
from kernelstudy.variants.arrays import free_caches
from kernelstudy.variants.sampling import is_out_of_memory

_PHASES: dict[str, Callable[[Trial], None]] = {
    "build": build_case,
    "check": check_case,
    "screening": pilot_case,
    "selection": time_case,
    "pilot": pilot_case,
    "reported": time_case,
}


def work(request: Request, board: ActivityBoard, reply: Callable[[Reply], None]) -> None:
    study, parent = request.study, os.getppid()
    threads = Threads(most_threads(study))
    processes = start_processes(request, threads)
    start_device(study.device, request.workspace.builds if request.stand_in else None)
    if request.phase not in ("build", "check") and not request.stand_in:
        DEVICES[study.device].warm_up()
    worker = Worker(request, board, threads, processes, threads.timing_core())
    cases = {case.id: case for case in study.cases}
    for record in request.cases:
        answer = _try(Trial(worker, cases[record.case], record))
        reply(answer)
        if not answer.done or os.getppid() != parent:
            return
        _free_the_case(worker)


def _try(trial: Trial) -> Reply:
    try:
        if trial.live() or trial.request.is_round:
            _PHASES[trial.request.phase](trial)
    except Stopped as stop:
        return Reply(variant=stop.variant, fault=stop.fault)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return Reply(fault=trial.fault_of(error))
    return Reply(done=trial.record, arrays=trial.arrays)


def _free_the_case(worker: Worker) -> None:
    gc.collect()
    for process in worker.processes.values():
        process.tidy()
    free_caches()


def main(replies: BinaryIO, board: ActivityBoard) -> None:
    def reply(message: Reply) -> None:
        replies.write(msgspec.json.encode(message) + b"\n")
        replies.flush()

    be_expendable()
    try:
        work(pickle.load(sys.stdin.buffer), board, reply)
    except (KernelstudyError, OSError) as raised:
        error = storage_error(raised) if isinstance(raised, OSError) else raised
        reply(Reply(error=str(error), status=error.status))
    sys.stdout.flush()
    os._exit(0)  # a variant's threads must not keep the process alive


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    main(os.fdopen(int(sys.argv[1]), "wb"), ActivityBoard(int(sys.argv[2])))
