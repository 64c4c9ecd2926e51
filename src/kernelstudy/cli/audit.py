"""Check that runs are intact, and that their figures follow from their samples."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, InputError

_DIGEST_DIGITS = 12


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a run's folder, archive or bundle"
    )
    parser.add_argument(
        "--require", choices=["full"], help="fail unless every whole output is there to check"
    )
    parser.add_argument(
        "--digest", help="fail unless the run has this digest, as printed in its report"
    )
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="fail unless this report's tables are the run's"
    )


def execute(arguments: Namespace) -> None:
    paths, digest = arguments.runs, arguments.digest
    if digest is not None and len(digest) < _DIGEST_DIGITS:
        raise InputError(f"--digest needs at least its first {_DIGEST_DIGITS} digits.")
    if len(paths) > 1 and (digest or arguments.report):
        raise InputError("--digest and --report need a single run. Name just one.")
    for path in paths:
        if len(paths) > 1:
            print(f"{path}:", flush=True)
        _audit(path, digest, arguments.report, require_full=bool(arguments.require))


def _audit(path: Path, digest: str | None, report: Path | None, require_full: bool) -> None:
    from kernelstudy.report.checking import check_report
    from kernelstudy.report.document import one_line
    from kernelstudy.sharing.bundles import open_run

    with open_run(path) as opened:
        audit, report = opened.audited.audit, report or opened.report
        outdated = report and check_report(opened.audited, report)
    if digest and not audit.digest.startswith(digest.lower()):
        raise EvidenceError(f"{path}: its digest is {audit.digest}, not {digest}.")
    if require_full and audit.depth != "full":
        raise EvidenceError(
            f"{path}: the audit reached only the depth '{audit.depth}', since this copy lacks "
            "the whole outputs. Audit the original, or a bundle that was made with --full. "
            "A run keeps whole outputs only up to its `keep_mb`."
        )
    print(f"Audit passed, at depth '{audit.depth}'.", *audit.checked, sep="\n- ")
    if report:
        print("- the report's tables of figures follow from the run, and its plots are as drawn")
    if outdated:
        print(
            "The report is not what this release would write: another release rendered it, or its "
            "words were edited.\nOnly its tables of figures were checked, and none of its "
            "sentences. `kernelstudy report` writes those again."
        )
    elif report:
        print("The report is what this release would write.")
    if audit.failures:
        failures = map(one_line, audit.failures)
        print("The run is intact. It records that these variants failed:", *failures, sep="\n- ")
    print(f"Digest: {audit.digest}")
