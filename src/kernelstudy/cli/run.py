"""Run a study: freeze, build, measure, summarize, audit and report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.base.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Any other option goes to Snakemake, such as --profile slurm or --cores 4."
    parser.set_defaults(passed_on=[], resumes=True)
    parser.add_argument("study", metavar="STUDY", help="a study file, or a shipped study's name")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )
    parser.add_argument("--again", action="store_true", help="add a repeat of a finished run")
    parser.add_argument("--quick", action="store_true", help="a first look, on fewer samples")
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="run exactly N rounds, whatever the study says"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show the cases and the expected time, and stop"
    )
    parser.add_argument(
        "--fail-on", choices=["slower"], help="exit 1 if a comparison is significantly slower"
    )
    parser.add_argument(
        "--summary", type=Path, metavar="FILE", help="append the gate's Markdown summary to FILE"
    )
    parser.add_argument(
        "--describe-with",
        metavar="COMMAND",
        help="on a cluster, a command that starts a program on a timing node: 'srun -p gpu'",
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.base.shipped import find_study
    from kernelstudy.pipeline.gating import hold_gate
    from kernelstudy.pipeline.protocols import adjusted
    from kernelstudy.pipeline.rules.study import require_checked, require_no_failure, show_results
    from kernelstudy.pipeline.running import run_snapshot
    from kernelstudy.pipeline.snakemake.preview import Preview
    from kernelstudy.pipeline.terminal.estimate import plan_text
    from kernelstudy.report.cautions import doubts
    from kernelstudy.report.results import Results
    from kernelstudy.store.run import read_run
    from kernelstudy.study.freezing.snapshot import take_snapshot

    gated = bool(arguments.fail_on)
    if arguments.summary and not gated:
        raise InputError("--summary needs --fail-on. Add --fail-on slower.")
    snapshot = take_snapshot(find_study(arguments.study))
    snapshot = adjusted(snapshot, arguments.quick, arguments.rounds, gated)
    if arguments.dry_run:
        print(plan_text(snapshot.study))
        return
    job = run_snapshot(
        snapshot, arguments.out, arguments.again, arguments.passed_on, arguments.describe_with
    )
    if isinstance(job, Preview) or not job.sealed:
        message = "Snakemake's options ended the run before it had a result."
        if not isinstance(job, Preview):
            message += f" See {job.log('snakemake')}."
        if gated:
            raise InputError(message)
        print(message)
        return
    failed, summary = show_results(job)
    if gated:
        pilots = Results(read_run(job.run), summary).pilots
        hold_gate(job, summary, failed, arguments.summary, doubts(pilots))
    require_no_failure(failed)
    require_checked(summary.unchecked)
