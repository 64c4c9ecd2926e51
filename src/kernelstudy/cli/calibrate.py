"""Measure this machine's costs, from which `params: auto` plans the CPU kernels."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, InputError

STUDIES = ("cpu-native-costs", "cpu-task-costs", "cpu-stream-costs")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        type=Path,
        metavar="RUN",
        help=f"use these runs of this machine, in place of running {', '.join(STUDIES)}",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where provenance/ and reports/ go"
    )
    parser.add_argument(
        "--again", action="store_true", help="measure again, even if DIR has these runs"
    )


def execute(arguments: Namespace) -> None:
    from kernelstudy.base import shipped
    from kernelstudy.devices.machine import describe_machine
    from kernelstudy.pipeline.running import run_snapshot
    from kernelstudy.planner import store
    from kernelstudy.planner.fitting import fit
    from kernelstudy.planner.hardware import hardware_of
    from kernelstudy.sharing.bundles import open_run
    from kernelstudy.study.freezing.snapshot import take_snapshot
    from kernelstudy.variants.versions import compiler_key

    snapshots = (take_snapshot(shipped.STUDIES / f"{name}.yaml") for name in STUDIES)
    paths = arguments.runs or [
        run_snapshot(snapshot, arguments.out, arguments.again).run.path for snapshot in snapshots
    ]
    machine = describe_machine("cpu")
    with ExitStack() as held:
        runs = [held.enter_context(open_run(path)).audited for path in paths]
    identities = [audited.run.provenance.identity for audited in runs]
    for path, audited, identity in zip(paths, runs, identities, strict=True):
        if failures := audited.audit.failures:
            raise EvidenceError(
                f"{path}: a variant failed, so this run cannot be used: {failures[0]}"
            )
        if identity.machine != machine:
            raise InputError(f"{path}: is from another kind of machine. Calibrate on that one.")
        if identity.versions.get("compiler") != identities[0].versions.get("compiler"):
            raise InputError(f"{path}: is from another compiler than {paths[0]}. Leave one out.")
        for variant in (v for v in identity.plan.swept if v.is_shipped_cpu):
            built_by = identity.versions.get(compiler_key(variant.compiler))
            if built_by != identity.versions.get("compiler"):
                raise InputError(
                    f"{path}: '{variant.name}' has its own `compiler`, and a calibration is for "
                    f"$CXX. Run the study with CXX={variant.compiler} instead."
                )
    calibration = fit(runs, hardware_of(machine))
    print(f"Fitted to {', '.join(calibration.runs)}.\nCalibration: {store.save(calibration)}")
