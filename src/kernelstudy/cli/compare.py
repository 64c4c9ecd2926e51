"""Show which conclusions of one run held in another, and what differs between the two."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs=2, metavar="RUN", help="a run's folder, archive or bundle"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.sharing.bundles import open_run
    from kernelstudy.sharing.comparing import print_comparison

    with open_run(arguments.runs[0]) as first, open_run(arguments.runs[1]) as second:
        print_comparison(first.audited, second.audited)
