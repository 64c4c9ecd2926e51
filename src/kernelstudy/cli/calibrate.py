"""Measure this machine's costs, from which `params: auto` plans the CPU kernels."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from kernelstudy.errors import InputError

STUDIES = ("cpu-native-costs", "cpu-task-costs")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        type=Path,
        metavar="RUN",
        help=f"fit to these runs of this machine, and do not run {' and '.join(STUDIES)}",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy import shipped
    from kernelstudy.evidence.freeze import take_snapshot
    from kernelstudy.evidence.machine import describe_machine
    from kernelstudy.pipeline.running import run_snapshot
    from kernelstudy.planner import store
    from kernelstudy.planner.fitting import fit
    from kernelstudy.planner.hardware import hardware_of
    from kernelstudy.sharing.bundles import open_run

    paths = arguments.runs or [
        run_snapshot(
            take_snapshot(shipped.STUDIES / f"{name}.yaml"), arguments.out, False, (), None
        ).run.path
        for name in STUDIES
    ]
    machine = describe_machine("cpu")
    with ExitStack() as held:
        runs = [held.enter_context(open_run(path)).audited for path in paths]
    identities = [audited.run.provenance.identity for audited in runs]
    for path, identity in zip(paths, identities, strict=True):
        if identity.machine != machine:
            raise InputError(f"{path}: is from another kind of machine. Calibrate on that one.")
        if identity.versions.get("compiler") != identities[0].versions.get("compiler"):
            raise InputError(f"{path}: is from another compiler than {paths[0]}. Leave one out.")
    calibration = fit(runs, hardware_of(machine))
    print(f"Fitted to {', '.join(calibration.runs)}.\nCalibration: {store.save(calibration)}")
