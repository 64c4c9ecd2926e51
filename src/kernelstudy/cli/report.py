"""Audit a run, then render its report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder provenance/<study>/<run>")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where reports/ goes"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.audit.auditing import audit_run
    from kernelstudy.report.render import write_report

    audited = audit_run(arguments.run)
    folder = arguments.out / "reports" / audited.run.plan.name / audited.audit.run
    write_report(audited, folder)
    print(f"Report: {folder / 'index.html'}")
