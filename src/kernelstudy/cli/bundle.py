"""Write one archive of a run and its report, which every other command reads as a run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder, archive or bundle")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a file ending in .zip, or the folder for <study>-<run>.zip",
    )
    parser.add_argument(
        "--full", action="store_true", help="add the whole outputs, for an audit at depth 'full'"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.sharing.bundles import open_run, write_bundle

    with open_run(arguments.run) as opened:
        audited, file = opened.audited, arguments.out
        if file.suffix != ".zip":
            file /= f"{audited.run.plan.name}-{audited.audit.run}.zip"
        write_bundle(audited, file, arguments.full)
    print(f"Bundle: {file} ({file.stat().st_size / 1e6:.1f} MB)\nDigest: {audited.audit.digest}")
