"""The worker: a new process that builds, checks or times some cases, and then exits."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import msgspec

from kernelstudy.base.errors import KernelstudyError, as_error
from kernelstudy.base.locks import kept_from_children
from kernelstudy.base.processes import be_expendable, scatter_memory
from kernelstudy.devices.registry import DEVICES, start_device
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.build import build_case
from kernelstudy.engine.messages import Reply, Request
from kernelstudy.engine.pilot import check_case, pace_case, pilot_case
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.environment import most_threads
from kernelstudy.engine.processes.variant_processes import start_processes
from kernelstudy.engine.timing.machine_load import own_cpu_s
from kernelstudy.engine.timing.rounds import time_case
from kernelstudy.engine.trial import Stopped, Trial, Worker
from kernelstudy.oracle import cache
from kernelstudy.variants.calls.arrays import free_caches
from kernelstudy.variants.failures import is_out_of_memory

_PHASES: dict[str, Callable[[Trial], None]] = {
    "build": build_case,
    "check": check_case,
    "screening": pilot_case,
    "selection": time_case,
    "pilot": pilot_case,
    "pacing": pace_case,
    "reported": time_case,
}


def work(request: Request, board: ActivityBoard, reply: Callable[[Reply], None]) -> None:
    study, parent = request.study, os.getppid()
    threads = Threads(most_threads(study))
    cache.runs_from(request.workspace.sources)
    processes = start_processes(request)
    start_device(study.device, request.workspace.builds if request.stand_in else None)
    for (variant, _), process in processes.items():
        process.await_start(variant)
    if request.phase not in ("build", "check") and not request.stand_in:
        DEVICES[study.device].warm_up()
    worker = Worker(request, board, threads, processes, threads.timing_core())
    cases = {case.id: case for case in study.cases}
    for record in request.cases:
        answer = attempt(Trial(worker, cases[record.case], record))
        reply(answer)
        if not answer.done or os.getppid() != parent:
            return
        _free_the_case(worker)


def attempt(trial: Trial) -> Reply:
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


def main(request: Request, replies: int, board: int, *locks: int) -> NoReturn:
    """Do the request and exit. `replies`, `board` and `locks` are file descriptors.

    The locks stay open, and so held, until the process ends.
    """

    def reply(message: Reply) -> None:
        stream.write(msgspec.json.encode(replace(message, cpu_s=own_cpu_s())) + b"\n")
        stream.flush()

    status, stream = 1, os.fdopen(replies, "wb")
    _held = list(map(kept_from_children, locks))
    try:
        be_expendable()
        scatter_memory()
        os.set_inheritable(replies, False)
        work(request, ActivityBoard(board), reply)
        status = 0
    except (KernelstudyError, OSError, MemoryError) as raised:
        error = as_error(raised)
        reply(Reply(error=str(error), status=error.status))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)  # a variant's threads must not keep the process alive
