"""The job that judges one problem of a suite. It runs in the suite's folder, with LOG NUMBER."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from kernelstudy.base.errors import InputError, KernelstudyError, MissingError
from kernelstudy.base.files import FORMAT, read_json, write_json
from kernelstudy.base.locks import holding, machine_lock
from kernelstudy.base.system import tool_output
from kernelstudy.devices.machine import describe_machine
from kernelstudy.judge.candidates import Asked, named
from kernelstudy.judge.connection import Server
from kernelstudy.judge.messages import Question, Setting, general_cautions
from kernelstudy.judge.suite.plan import Keys, Plan, Stored, SuiteFolder
from kernelstudy.pipeline.snakemake import owners
from kernelstudy.pipeline.snakemake.stage import StageError, run_stage

COMMAND = shlex.join([sys.executable, "-P", "-m", "kernelstudy.judge.suite.job"])
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def open_suite(config: Mapping[str, str]) -> tuple[SuiteFolder, Plan]:
    """The suite's folder and plan, for workflow/suite.smk."""
    os.environ.update(owners.claimed(os.environ))
    folder = SuiteFolder(Path(config["work"]).absolute())
    return folder, read_json(folder.plan_file, Plan)


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, each as CUDA_VISIBLE_DEVICES would name it."""
    if _VISIBLE in os.environ:
        return os.environ[_VISIBLE].replace(",", " ").split()
    return tool_output("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").split()


def take_a_gpu(held: ExitStack) -> None:
    """If there are several GPUs, lock one that no other job has locked, and hide the rest."""

    def give_up() -> None:
        raise BlockingIOError

    gpus = visible_gpus()
    while len(gpus) > 1 and not owners.abandoned():
        for gpu in gpus:
            lock = machine_lock().with_name(f"{machine_lock().name}.suite.{gpu.replace('/', '-')}")
            with suppress(BlockingIOError):
                held.enter_context(holding(lock, on_wait=give_up))
                os.environ[_VISIBLE] = gpu
                return
        time.sleep(1)


def judge_problem(folder: SuiteFolder, number: str) -> None:
    """Judge one problem's candidates. Store each verdict at once, so a stop loses at most one."""
    problem = read_json(folder.plan_file, Plan).problems[number]
    options, file, keys = problem.options, Path(problem.file), Keys()
    workloads = Path(problem.workloads) if problem.workloads else None
    asked = Asked(
        file, options.device, options.timeout_s, options.constants, workloads, options.dtype
    )
    failure: KernelstudyError | None = None
    with ExitStack() as held:
        if options.device == "cuda":
            take_a_gpu(held)
        try:
            server = held.enter_context(closing(Server(Setting(asked, file.parent, options.quick))))
            machine = describe_machine(options.device)
            for entry in folder.unjudged(problem):
                if owners.abandoned():
                    raise KeyboardInterrupt
                given, (name,) = Path(entry.file), named([entry.file])
                question = Question(name, given.name, entry.name, given.parent, options.check)
                try:
                    answer = server.answer(question)
                except (InputError, MissingError) as error:  # no verdict, so it stays unjudged
                    failure = error
                    continue
                # Drop the verdict if its files have been edited since the plan hashed them.
                if keys.of_candidate(keys.of_problem(problem), given) == entry.key:
                    cautions = general_cautions(server.ready, [answer])
                    stored = Stored(FORMAT, answer.result, cautions, machine)
                    write_json(folder.verdict_file(entry), stored)
        except KernelstudyError as error:
            failure = error
    if failure:
        write_json(folder.load_error_file(number), StageError(FORMAT, failure.status, str(failure)))


if __name__ == "__main__":
    log, problem_number = sys.argv[1:]
    own = SuiteFolder(Path.cwd(), stage_log=Path(log).absolute())
    sys.exit(run_stage(own, f"judge {problem_number}", partial(judge_problem, own, problem_number)))
