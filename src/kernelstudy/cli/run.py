"""Run a study: freeze, build, measure, summarize, audit and report."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, or a shipped study's name")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )
    parser.add_argument("--again", action="store_true", help="add a repeat of a finished run")


def execute(arguments: Namespace) -> None:
    from kernelstudy.evidence.freeze import take_snapshot
    from kernelstudy.pipeline.launch import launch
    from kernelstudy.pipeline.prepare import prepare
    from kernelstudy.shipped import find_study

    snapshot = take_snapshot(find_study(arguments.study))
    with ExitStack() as held:
        launch(prepare(snapshot, arguments.out, held, arguments.again), "study")
