"""Rank the operators in a trace of torch's profiler, and write a study of the largest."""

import shlex
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from kernelstudy.base.errors import MissingError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "trace",
        type=Path,
        metavar="TRACE",
        help="a .json or .json.gz, recorded with record_shapes=True",
    )
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where to write the study")
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="the operators to study (default: 5)"
    )


def execute(arguments: Namespace) -> None:
    if not find_spec("torch"):
        raise MissingError("capture needs torch. Install kernelstudy[torch].")
    from kernelstudy.profiling.capturing import read_trace
    from kernelstudy.profiling.replay.study_folder import LEFT_OUT
    from kernelstudy.report.formats.plain_text import print_lines, print_wrapped

    profile = read_trace(arguments.trace)
    print_lines(str(profile))
    if arguments.out:
        study = profile.write_study(arguments.out, arguments.top)
        for line in study.read_text(encoding="utf-8").splitlines():
            if line.startswith(LEFT_OUT):
                print_wrapped(line.removeprefix("# "))
        print_lines(
            f"\nWrote {study}. Put your kernels in {study.with_name('mine.py')}, and then:",
            f"  kernelstudy run {shlex.quote(str(study))}",
        )
