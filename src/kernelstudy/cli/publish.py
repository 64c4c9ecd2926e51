"""Make a run the published one for its study and machine, or check all that is published."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        type=Path,
        nargs="*",
        metavar="RUN",
        help="a run's folder or a bundle; with none, render all that is published again",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the project to publish in"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="audit every published run, and check its report, the index and the marked tables",
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.report.wording import counted
    from kernelstudy.sharing.bundles import open_run
    from kernelstudy.sharing.published import place_of
    from kernelstudy.sharing.publishing import check_published, publish, refresh

    root = arguments.out
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Name the project to publish in.")
    if arguments.check:
        if arguments.runs:
            raise InputError(
                "--check covers every published run. For one, use `kernelstudy audit`."
            )
        runs = check_published(root)
        for run in runs:
            print(f"{run.place}: passed, at depth '{run.audited.audit.depth}'")
        print(f"The reports, index and tables agree with {counted(len(runs), 'published run')}.")
        return
    try:
        for path in arguments.runs:
            with open_run(path) as opened:
                replaced = publish(opened.audited, root)
                print(f"Published {place_of(opened.audited.run.provenance)}.")
            for place in replaced:
                print(
                    f"It replaces {place}, which stays on disk. If git tracks that:\n"
                    f"  git rm -rq --cached provenance/{place} reports/{place}"
                )
    finally:  # the runs before one that is refused are published
        for file in refresh(root, reports=not arguments.runs):
            print(f"Updated {file}.")
