"""A fresh process that takes cases through one phase: python -m kernelstudy.engine.worker."""

import ctypes
import gc
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from kernelstudy.base.errors import KernelstudyError, storage_error
from kernelstudy.devices import DEVICES
from kernelstudy.engine.activity import ActivityBoard
from kernelstudy.engine.bench import Bench, Stopped, fault_of, out_of_memory
from kernelstudy.engine.building import build_case
from kernelstudy.engine.checking import check_case
from kernelstudy.engine.environment import most_threads
from kernelstudy.engine.messages import Reply, Request
from kernelstudy.engine.pilot import pilot_case
from kernelstudy.engine.threads import Threads
from kernelstudy.engine.timing import time_case

_PHASES: dict[str, Callable[[Bench], object]] = {
    "build": build_case,
    "check": check_case,
    "screening": pilot_case,
    "selection": time_case,
    "pilot": pilot_case,
    "reported": time_case,
}
_PR_SET_PDEATHSIG = 1


def work(request: Request, board: ActivityBoard, reply: Callable[[Reply], None]) -> None:
    device, parent = DEVICES[request.study.device], os.getppid()
    device.start()
    if request.stand_in and device.stand_in:
        device.stand_in.start(Path(request.builds))
    elif request.phase not in ("build", "check"):
        device.warm_up()
    cases = {case.id: case for case in request.study.cases}
    threads = Threads(most_threads(request.study))
    for record in request.cases:
        bench = Bench(request, cases[record.case], record, board, threads)
        try:
            if bench.live() or request.is_round:
                _PHASES[request.phase](bench)
        except Stopped as stop:
            return reply(Reply(variant=stop.variant, fault=stop.fault))
        except Exception as error:
            if not out_of_memory(error):
                raise
            return reply(Reply(fault=fault_of(error, bench.case)))
        reply(Reply(done=record, arrays=bench.arrays))
        if os.getppid() != parent:
            return None
        _free_the_case()
    return None


def _free_the_case() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
    if mx := sys.modules.get("mlx.core"):
        mx.clear_cache()
    gc.collect()
    gc.freeze()  # the next collection need not walk the libraries again


def _be_expendable() -> None:
    """Die with the supervisor, before it when memory runs out, and without a core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def main(replies: BinaryIO, board: ActivityBoard) -> None:
    def reply(message: Reply) -> None:
        replies.write(msgspec.json.encode(message) + b"\n")
        replies.flush()

    _be_expendable()
    try:
        work(msgspec.json.decode(sys.stdin.buffer.read(), type=Request), board, reply)
    except (KernelstudyError, OSError) as raised:
        error = storage_error(raised) if isinstance(raised, OSError) else raised
        reply(Reply(error=str(error), status=error.status))
    sys.stdout.flush()
    os._exit(0)  # a variant's threads must not keep the process alive


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    main(os.fdopen(int(sys.argv[1]), "wb"), ActivityBoard(int(sys.argv[2])))
