"""Verify a run, changing nothing in it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.errors import EvidenceError, InputError

_DIGEST_DIGITS = 12


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder, or a bundle")
    parser.add_argument(
        "--require", choices=["full"], help="fail unless every whole output is there to check"
    )
    parser.add_argument("--digest", help="fail unless the run has this digest, as a report gave it")
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="fail unless this report follows from the run"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.report.document import one_line
    from kernelstudy.report.render import check_report
    from kernelstudy.sharing.bundles import open_run

    digest = arguments.digest
    if digest is not None and len(digest) < _DIGEST_DIGITS:
        raise InputError(f"--digest needs at least its first {_DIGEST_DIGITS} digits.")
    with open_run(arguments.run) as opened:
        audit, report = opened.audited.audit, arguments.report or opened.report
        if report:
            check_report(opened.audited, report)
    if digest and not audit.digest.startswith(digest.lower()):
        raise EvidenceError(f"{arguments.run}: its digest is {audit.digest}, not {digest}.")
    if arguments.require and audit.depth != "full":
        raise EvidenceError(
            f"{arguments.run}: the audit reached only the depth '{audit.depth}': this copy lacks "
            "whole outputs, which stay in outputs/ where the run was made, up to `keep_mb`."
        )
    print(f"Audit passed, at depth '{audit.depth}'.", *audit.checked, sep="\n- ")
    if report:
        print("- the report's tables and page follow from the run, and its plots are as drawn")
    if audit.failures:
        failures = map(one_line, audit.failures)
        print("The evidence is intact, and shows these failures:", *failures, sep="\n- ")
    print(f"Digest: {audit.digest}")
