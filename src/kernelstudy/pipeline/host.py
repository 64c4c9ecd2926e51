"""Describe the machine that will time a run. On a cluster, that means asking a compute node."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from kernelstudy.base.errors import MissingError
from kernelstudy.devices.machine import describe_machine
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.records import Machine
from kernelstudy.model.study import Study
from kernelstudy.variants.registry import kinds_of
from kernelstudy.variants.toolchains.cxx import require_compiler
from kernelstudy.variants.versions import tool_versions

_REPLY = b"kernelstudy host: "  # marks our line, since srun may print others


@dataclass(frozen=True)
class Host:
    machine: Machine
    versions: dict[str, str]
    no_device: str  # why the device is unusable, with the remedy; "" if it is usable
    no_compiler: str


def describe_host(study: Study, imported: Sequence[str], launcher: Sequence[str] = ()) -> Host:
    """Describe this machine. Given a `launcher` such as srun, describe the node that it runs on."""
    if launcher:
        return _ask(study, imported, launcher)
    return Host(
        describe_machine(study.device),
        tool_versions(study, imported),
        DEVICES[study.device].missing() or DEVICES[study.device].unshareable(),
        _no_compiler(study),
    )


def _no_compiler(study: Study) -> str:
    try:
        for variant, kind in ((v, kind) for v in study.variants for kind in kinds_of(v)):
            if kind.own_compiler:
                kind.own_compiler(variant.compiler)
            elif study.device == "cpu" and kind.needs_compiler:
                require_compiler(variant.compiler)
    except MissingError as error:
        return str(error)
    return ""


def _ask(study: Study, imported: Sequence[str], launcher: Sequence[str]) -> Host:
    print(
        f"Running `{shlex.join(launcher)}` to identify the machine that will do the timing.",
        flush=True,
    )
    command = [*launcher, sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(
            command, input=msgspec.json.encode((study, imported)), capture_output=True
        )
    except OSError as error:
        raise MissingError(f"{launcher[0]}: cannot be started: {error.strerror}.") from None
    for line in done.stdout.splitlines():
        if _REPLY in line:
            return msgspec.json.decode(line.partition(_REPLY)[2], type=Host)
    raise MissingError(
        f"`{shlex.join(launcher)}` could not start this installation of kernelstudy. "
        "Check --describe-with, and that the node sees this Python. "
        f"It said:\n{done.stderr.decode(errors='replace')[-1000:]}"
    )


def _with_the_jobs_cores(host: Host) -> Host:
    """Set the core count to the number that Slurm allotted, since a timed job uses all of those.

    This process would count too few: `srun --exclusive` takes a whole node, but implies `--exact`,
    which binds the task to one CPU.
    """
    allotted = re.match("[0-9]+", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cores = max(host.machine.cores, int(allotted[0]) if allotted else 0)
    return replace(host, machine=replace(host.machine, cores=cores))


if __name__ == "__main__":
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Study, list[str]])
    reply = msgspec.json.encode(_with_the_jobs_cores(describe_host(*asked)))
    sys.stdout.buffer.write(_REPLY + reply + b"\n")
