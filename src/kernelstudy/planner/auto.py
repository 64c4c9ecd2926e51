"""Resolve a study's `params: auto` with the cost model, and save the fitted costs with the run."""

from collections.abc import Mapping
from dataclasses import replace

from kernelstudy.base.files import readable_json
from kernelstudy.method.sweeps import selection_study
from kernelstudy.model.records import Machine
from kernelstudy.model.study import Auto, Case, Study, Variant
from kernelstudy.planner import store
from kernelstudy.planner.model import MODELLED, Calibration, choose, predict_us
from kernelstudy.planner.settings import is_modelled, settings_of
from kernelstudy.study.freezing.snapshot import Snapshot
from kernelstudy.variants.versions import compiler_key


def planned(snapshot: Snapshot, machine: Machine, versions: Mapping[str, str]) -> Snapshot:
    variants, files = [], dict(snapshot.files)
    for variant in snapshot.study.variants:
        if variant.auto:
            compiler = versions.get(compiler_key(variant.compiler), "")
            if calibration := store.find(machine, compiler):
                variant = replace(variant, auto=_auto(calibration, snapshot.study, variant))
                files[f"calibrations/{variant.name}.json"] = readable_json(calibration)
            else:
                print(f"'{variant.name}' has `params: auto`, but {store.UNCALIBRATED}", flush=True)
        variants.append(variant)
    return replace(snapshot, study=replace(snapshot.study, variants=tuple(variants)), files=files)


def _auto(calibration: Calibration, study: Study, variant: Variant) -> Auto:
    chosen, predicted = {}, {}
    rivals = [
        other
        for other in selection_study(study).variants
        if other.is_setting and other.is_shipped_cpu and is_modelled(other.params)
    ]
    for case in (c for c in study.cases if c.op in variant.source and c.op in MODELLED):
        chosen[case.id], time_us = choose(calibration, case, variant.threads_in(case))
        times_us = {variant.name: time_us, **_predictions(calibration, case, variant, rivals)}
        predicted[case.id] = {name: float(f"{us:.4g}") for name, us in times_us.items()}
    return Auto(calibration.runs, calibration.fitted, chosen, predicted)


def _predictions(
    calibration: Calibration, case: Case, variant: Variant, rivals: list[Variant]
) -> dict[str, float]:
    """Predict the times of the swept settings, which the report compares with the measured ones."""
    threads = variant.threads_in(case)
    alike = {rival.name: rival.params for rival in rivals if rival.threads_in(case) == threads}
    if not alike:
        return {}
    times_us = predict_us(calibration, case, threads, settings_of(list(alike.values())))
    return dict(zip(alike, times_us.tolist(), strict=True))
