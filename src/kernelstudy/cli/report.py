"""Audit a run, then render its report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder, archive or bundle")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where reports/ goes"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.report.render import write_report
    from kernelstudy.sharing.archives import place_of
    from kernelstudy.sharing.bundles import open_run, require_outside

    with open_run(arguments.run) as opened:
        folder = arguments.out / "reports" / place_of(opened.audited.run.provenance)
        require_outside(opened.audited, folder)
        write_report(opened.audited, folder)
    print(f"Report: {folder / 'index.html'}")
