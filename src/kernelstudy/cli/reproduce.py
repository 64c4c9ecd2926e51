"""Run a run's frozen sources again, and compare the results. This executes their code."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder, archive or bundle")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )
    parser.add_argument(
        "--supply",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a private file that the run needs, and stores only as a hash",
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.audit.auditing import audit_run
    from kernelstudy.pipeline.rules.study import require_checked, require_no_failure, show_results
    from kernelstudy.sharing.bundles import open_run, require_outside
    from kernelstudy.sharing.comparing import print_comparison
    from kernelstudy.sharing.reproducing import (
        reproduce,
        require_reproducible,
        spares_of,
        unset_variables,
    )

    with open_run(arguments.run) as opened:
        require_outside(opened.audited, arguments.out)
        require_reproducible(opened.audited.run)
        spares = spares_of(opened.audited.run, arguments.supply)
        for name in unset_variables(opened.audited.run):
            print(f"The run lacks the value of ${name}. If its code needs that, export it first.")
        print(
            f"This builds and runs the code in the sources/ of {arguments.run}, with your rights.",
            flush=True,
        )
        job = reproduce(opened.audited.run, arguments.out, spares)
        failed, summary = show_results(job)
        print()
        print_comparison(opened.audited, audit_run(job.run.path))
    require_no_failure(failed)
    require_checked(summary.unchecked)
