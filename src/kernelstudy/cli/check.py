"""Validate a study and check every variant's output, timing nothing."""

import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, or a shipped study's name")


def execute(arguments: Namespace) -> None:
    from kernelstudy.base.shipped import find_study
    from kernelstudy.pipeline.prepare import prepare
    from kernelstudy.pipeline.snakemake.launch import launch
    from kernelstudy.study.freezing.snapshot import take_snapshot

    snapshot = take_snapshot(find_study(arguments.study))
    with ExitStack() as held:
        out = held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        launch(prepare(snapshot, Path(out), held, check=True), "check")
