"""Decide which variants need a process of their own, and start those processes.

A worker does this first, since it cannot fork once it has started CUDA or OpenMP.
"""

import glob
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kernelstudy.base.processes import can_fork
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.environment import most_threads
from kernelstudy.method import schedule
from kernelstudy.model.study import Case, Study, Variant, family_of
from kernelstudy.variants.own_process.client import VariantProcess
from kernelstudy.variants.registry import kind_of


def runs_apart(study: Study, case: Case, variant: Variant) -> bool:
    """Whether to start a process for the variant. A `command` variant starts its own program."""
    if case.op not in variant.source:
        return False
    kind = kind_of(variant, case.op)
    # A `Judge`'s worker lives long and has run the profiler, so its GPU calls can be slower than
    # those of a new process. Timing a baseline in that worker would favour the candidates.
    is_judged = study.protocol.keep_going and case.boundary == "e2e"
    needs_one = is_judged or times_the_allocator(study, case)
    return kind.own_process or (needs_one and not kind.times_itself)


def times_the_allocator(study: Study, case: Case) -> bool:
    """Whether the timed calls include malloc, whose speed depends on the heap's history.

    Every variant of such a case is timed in a process that has run nothing else.
    """
    return (study.device, case.boundary) == ("cpu", "e2e")


def process_name(variant: Variant, twin: bool) -> tuple[str, bool]:
    """The key of a variant's process. A sweep's settings share one, as they share their code.

    A twin, which is a variant timed a second time as a control, gets a process of its own.
    """
    return family_of(variant.name), twin


def start_processes(request: Request) -> dict[tuple[str, bool], VariantProcess]:
    """Start the processes, by forking if possible, which saves seconds and hundreds of MB each."""
    count, forks = most_threads(request.study), request.study.protocol.fork and can_fork()
    processes: dict[tuple[str, bool], VariantProcess] = {}
    for name, variant in dict(wanted_processes(request)).items():
        if forks and _can_share_libraries(variant):
            others = [process.connection for process in processes.values()]
            processes[name] = VariantProcess.forked(count, others)
        else:
            processes[name] = VariantProcess.fresh(count, variant.interpreter, variant.env)
    stand_in_cache = request.workspace.builds if request.stand_in else None
    for process in processes.values():
        process.start(request.study.device, stand_in_cache)
    return processes


def wanted_processes(request: Request) -> Iterator[tuple[tuple[str, bool], Variant]]:
    study = request.study
    cases = {case.id: case for case in study.cases}
    for record in request.cases:
        live = [outcome.variant for outcome in record.outcomes if outcome.live]
        twin = schedule.twin_of(study, request.phase, live)
        for name, is_twin in [*((name, False) for name in live), (twin, True)]:
            if name and runs_apart(study, cases[record.case], variant := study.variant(name)):
                yield process_name(variant, is_twin), variant


def work_in(folder: Path) -> None:
    """Make `folder` this process's working folder and its temporary one."""
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)


def has_open(pid: int, file: Path) -> bool:
    """Whether the process, or one of its descendants, has `file` open. This needs Linux.

    psutil's `open_files` raises IndexError under gVisor, whose /proc/PID/fdinfo lacks a line.
    """
    with suppress(psutil.Error):
        for process in (top := psutil.Process(pid), *top.children(recursive=True)):
            for link in glob.glob(f"/proc/{process.pid}/fd/*"):
                with suppress(OSError):  # the descriptor may have just been closed
                    if os.readlink(link) == str(file.resolve()):
                        return True
    return False


def _can_share_libraries(variant: Variant) -> bool:
    replaces = any(name in sys.modules for name in variant.packages)
    return not (variant.env or variant.interpreter or replaces)
