"""Make a run and a report from samples that were timed elsewhere."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.base.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="the JSON of Google Benchmark, hyperfine, pyperf or pytest-benchmark (with several, "
        "each file is a variant), or a CSV file with the columns case, round, variant and time_us",
    )
    parser.add_argument(
        "--compare",
        required=True,
        action="extend",
        nargs="+",
        metavar="A/B",
        help="A's time over B's; give one or more",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )
    parser.add_argument("--name", help="the study's name (default: the file's)")
    parser.add_argument(
        "--margin", type=float, default=0.02, help="the least change that counts (default: 0.02)"
    )
    parser.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, '.' or ',', if the file is ambiguous",
    )
    parser.add_argument(
        "--fail-on", choices=["slower"], help="exit 1 if a comparison is significantly slower"
    )
    parser.add_argument(
        "--summary", type=Path, metavar="FILE", help="append the gate's Markdown summary to FILE"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.audit.auditing import audit_run
    from kernelstudy.base.files import write_json
    from kernelstudy.importing.importer import import_run
    from kernelstudy.pipeline.gating import hold_imported_gate
    from kernelstudy.report.command_output import print_results
    from kernelstudy.report.render import write_report
    from kernelstudy.sharing.archives import place_of
    from kernelstudy.store.folder import AUDIT

    if arguments.summary and not arguments.fail_on:
        raise InputError("--summary needs --fail-on. Add --fail-on slower.")
    out = arguments.out
    folder = import_run(
        arguments.files, arguments.compare, out, arguments.name, arguments.margin, arguments.decimal
    )
    audited = audit_run(folder)
    write_json(folder / AUDIT, audited.audit)
    report = out / "reports" / place_of(audited.run.provenance)
    write_report(audited, report)
    print_results(audited.run, audited.summary)
    print(f"Run:    {folder}\nReport: {report / 'index.html'}")
    if arguments.fail_on:
        hold_imported_gate(audited, report, arguments.summary)
