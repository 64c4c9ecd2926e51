"""Judge candidates for a KernelBench problem, or for a definition: are they right, and faster?"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "This is no sandbox: a candidate runs with all of your rights."
    parser.add_argument(
        "problem",
        type=Path,
        metavar="PROBLEM",
        help="a KernelBench problem.py, a FlashInfer-Bench or SOL-ExecBench definition.json, "
        "or a GPU MODE task.yml",
    )
    parser.add_argument(
        "candidates",
        nargs="+",
        metavar="CANDIDATE",
        help="a file with ModelNew or custom_kernel, a solution.json, or FILE:FUNCTION in "
        "Python, C++ or CUDA",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="replace one of the problem's constants or axes",
    )
    parser.add_argument("--workloads", type=Path, metavar="FILE", help="a definition's cases")
    parser.add_argument("--dtype", metavar="D", help="float32 (the default), float16 or bfloat16")
    parser.add_argument("--device", metavar="D", help="cuda if there is a GPU, and otherwise cpu")
    parser.add_argument("--check", action="store_true", help="check the outputs, and time nothing")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the verdicts to FILE")
    parser.add_argument(
        "--timeout",
        type=float,
        default=10,
        metavar="S",
        help="seconds for a call (default: 10); a build or a first call gets 20 times as many",
    )
    parser.add_argument("--quick", action="store_true", help="a first look, on fewer samples")
    parser.add_argument("--again", action="store_true", help="add a repeat of a finished run")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.base.errors import InputError
    from kernelstudy.base.files import write_json
    from kernelstudy.judge import judging
    from kernelstudy.judge.candidates import Asked, constant_of, default_device, named

    if arguments.json and arguments.json.is_dir():
        raise InputError(f"--json {arguments.json}: is a folder. Name a file.")
    asked = Asked(
        arguments.problem,
        arguments.device or default_device(),
        arguments.timeout,
        dict(map(constant_of, arguments.set)),
        arguments.workloads,
        arguments.dtype,
    )
    files = named(arguments.candidates)
    if arguments.check:
        judgement = judging.by_checks(asked, files)
    else:
        judgement = judging.by_run(asked, files, arguments.out, arguments.quick, arguments.again)
    if arguments.json:
        write_json(arguments.json, judgement)
    judging.require_all_right(judgement)
