"""Make a run the published one for its study and machine, or check all that is published."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        type=Path,
        nargs="*",
        metavar="RUN",
        help="a run's folder, archive or bundle; with none, render every published report again",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the project to publish in"
    )
    parser.add_argument(
        "--archive",
        action=BooleanOptionalAction,
        help="keep each RUN as one small file, with a brief report (default: as the project does)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="audit every published run, and check its report, the index and the marked tables",
    )
    parser.add_argument(
        "--require",
        choices=["commit"],
        help="with --check, fail unless every run comes from a commit in the history of HEAD",
    )


def execute(arguments: Namespace) -> None:
    if not arguments.out.is_dir():
        raise InputError(f"{arguments.out}: no such folder. Name the project to publish in.")
    if arguments.check and arguments.runs:
        raise InputError("--check covers every published run. For one, use `kernelstudy audit`.")
    if arguments.require and not arguments.check:
        raise InputError("--require needs --check. Add it.")
    if arguments.archive is not None and not arguments.runs:
        raise InputError("--archive and --no-archive need a RUN. Name the runs to publish.")
    if arguments.check:
        _check(arguments.out, require_commit=bool(arguments.require))
    else:
        _publish(arguments.runs, arguments.out, arguments.archive)


def _check(root: Path, require_commit: bool) -> None:
    from kernelstudy.report.wording import counted
    from kernelstudy.sharing.git_history import commit_problem
    from kernelstudy.sharing.publishing import check_published

    runs = check_published(root)
    for run in runs:
        problem = commit_problem(root, run.audited.run.provenance)
        if problem and require_commit:
            raise EvidenceError(
                f"{run.place}: {problem}. Fetch the whole history, or commit the study, "
                "run it with --again and publish that."
            )
        but = f", but {problem}" if problem else ""
        print(f"{run.place}: passed, at depth '{run.audited.audit.depth}'{but}")
    print(f"The reports, index and tables agree with {counted(len(runs), 'published run')}.")


def _publish(paths: Sequence[Path], root: Path, archive: bool | None) -> None:
    from kernelstudy.sharing.archives import SUFFIX, place_of
    from kernelstudy.sharing.bundles import open_run, require_outside
    from kernelstudy.sharing.git_history import commit_problem
    from kernelstudy.sharing.publishing import publish, refresh

    try:
        for path in paths:
            with open_run(path) as opened:
                require_outside(opened.audited, root)
                replaced = publish(opened.audited, root, archive)
                run = opened.audited.run
            provenance = run.provenance
            problem = commit_problem(root, provenance)
            print(f"Published {place_of(provenance)}{f', but {problem}' if problem else ''}.")
            if run.plan.quick:
                print("It is a first look. To quote it, run it without --quick, and publish that.")
            for other in replaced:
                name = other.relative_to(root / "provenance").as_posix()
                place = name.removesuffix(SUFFIX)
                print(
                    f"It replaces {name}, which stays on disk as a folder. If git tracks that:\n"
                    f"  git rm -rq --cached provenance/{name} reports/{place}"
                )
    finally:  # if a run is refused, those before it stay published, so update the index
        for file in refresh(root, reports=not paths):
            print(f"Updated {file}.")
    if paths:
        print("Nothing is committed yet. Commit provenance/, reports/ and any updated file.")
    else:
        print("The published reports are up to date. To add a run: kernelstudy publish RUN")
