"""Judge candidates for a KernelBench problem, or for a definition: are they right, and faster?"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.base.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "This is no sandbox: a candidate runs with all of your rights. "
        "With two folders, any other option goes to Snakemake, such as --profile slurm."
    )
    parser.set_defaults(passed_on=[])
    parser.add_argument(
        "problem",
        type=Path,
        metavar="PROBLEM",
        help="a KernelBench problem.py, a FlashInfer-Bench or SOL-ExecBench definition.json, "
        "a GPU MODE task.yml, or a folder of problems",
    )
    parser.add_argument(
        "candidates",
        nargs="+",
        metavar="CANDIDATE",
        help="a file with ModelNew or custom_kernel, a solution.json, or FILE:FUNCTION in "
        "Python, C++ or CUDA; or one folder of candidates, for a folder of problems",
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
        default=10.0,
        metavar="S",
        help="seconds for a call (default: 10); a build or a first call gets 20 times as many",
    )
    parser.add_argument("--quick", action="store_true", help="a first look, on fewer samples")
    parser.add_argument("--again", action="store_true", help="add a repeat of a finished run")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.base.files import write_json_in_place
    from kernelstudy.judge import judging
    from kernelstudy.judge.candidates import Asked, constant_of, default_device, named

    if arguments.json and arguments.json.is_dir():
        raise InputError(f"--json {arguments.json}: is a folder. Name a file.")
    if arguments.problem.is_dir():
        return _execute_suite(arguments)
    if any(map(os.path.isdir, arguments.candidates)):
        raise InputError(
            f"{arguments.problem}: is not a folder, and a suite takes two folders. "
            "For one problem, name the candidates' files."
        )
    if arguments.passed_on:
        raise InputError(f"unrecognized arguments: {' '.join(arguments.passed_on)}")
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
        write_json_in_place(arguments.json, judgement)
    judging.require_all_right(judgement)


def _execute_suite(arguments: Namespace) -> None:
    from kernelstudy.judge.candidates import constant_of, default_device
    from kernelstudy.judge.suite.command import Suite, judge_suite
    from kernelstudy.judge.suite.plan import Options
    from kernelstudy.pipeline.snakemake.options import runs_elsewhere, snakemake_options

    # After Ctrl-C, `main` says that the same command resumes. That is false with --again, which
    # would delete the stored verdicts once more.
    arguments.resumes = not arguments.again
    candidates, *others = arguments.candidates
    if others or not os.path.isdir(candidates):
        raise InputError(f"{arguments.problem}: is a folder, so give one folder of candidates.")
    if arguments.workloads:
        raise InputError("--workloads is for one definition. A suite finds those of each.")
    snakemake = snakemake_options(arguments.passed_on)
    if not arguments.device and runs_elsewhere(snakemake):
        raise InputError("On a cluster, give --device cuda or --device cpu.")
    options = Options(
        arguments.device or default_device(),
        arguments.timeout,
        dict(map(constant_of, arguments.set)),
        arguments.dtype,
        arguments.check,
        arguments.quick,
    )
    problems, candidates, out = (
        Path(os.path.abspath(folder)) for folder in (arguments.problem, candidates, arguments.out)
    )
    judge_suite(
        Suite(problems, candidates, out, options), arguments.again, snakemake, arguments.json
    )
