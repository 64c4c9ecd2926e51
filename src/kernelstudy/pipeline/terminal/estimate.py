"""What `run --dry-run` prints: the cases, and a rough time for them."""

import math

from kernelstudy.method import schedule
from kernelstudy.method.looks import job_ends, looks_of
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.model.study import Case, Study, Variant
from kernelstudy.pipeline.terminal.progress import duration_text
from kernelstudy.report.wording import counted, rounds_text
from kernelstudy.variants.registry import kinds_of

# Rough costs on a small server, used only for this estimate. A running study's progress line uses
# measured times.
_FIXED_S, _PROCESS_S, _TORCH_S = 5.0, 1.0, 2.0
_GPU_BUILD_S = 0.5
_CPU_BYTES_PER_US, _GPU_BYTES_PER_US = 4e3, 5e5
_CHECKED_BYTES_PER_S, _CHECKED_ON_CUDA_BYTES_PER_S = 4e8, 4e9


def plan_text(study: Study) -> str:
    protocol, shards = study.protocol, len(study.shards)
    lines = [
        f"{study.name}, on {study.device}{' (a first look)' if study.quick else ''}",
        *(f"  {case.id}{' (control)' if case.control else ''}" for case in study.cases),
        f"Cases:       {len(study.cases)}{f', in {shards} shards' if shards > 1 else ''}",
        f"Variants:    {', '.join(variant.name for variant in study.variants)}, and the twin",
        *(
            f"Sweep:       {variant.name}, {counted(len(variant.settings()), 'setting')} in "
            f"{counted(protocol.selection_rounds, 'round')} of selection"
            for variant in study.swept
        ),
        f"Comparisons: {', '.join('/'.join(pair) for pair in study.compare)}",
        f"Protocol:    {rounds_text(study)} of {protocol.blocks} blocks, "
        f"with samples of {protocol.sample_ms:g} ms",
        f"Expected time: roughly {duration_text(expected_s(study))}. Nothing was built or timed.",
    ]
    return "\n".join(lines)


def expected_s(study: Study) -> float:
    start_s = _PROCESS_S + _TORCH_S * any(map(_imports_torch, study.variants))
    # Assume that each case stops at the first round where the stopping rule allows it.
    rounds = min(looks_of(study), default=study.protocol.rounds)
    starts = 1 + (len(job_ends(rounds)) if study.protocol.fork else rounds)
    cases_s = sum(_case_s(study, case, rounds) for case in study.cases)
    builds_s = sum(_builds_s(study, variant) for variant in study.variants)
    timed_s = len(study.shards) * starts * start_s + cases_s
    return _FIXED_S + builds_s + timed_s + _selection_s(study)


def _selection_s(study: Study) -> float:
    """The time to choose each sweep's fastest setting, if no slow one is dropped early."""
    settings, protocol = sum(len(variant.settings()) for variant in study.swept), study.protocol
    visit_s = protocol.selection_blocks * (protocol.samples + 1) * protocol.sample_ms / 1000
    round_s = _PROCESS_S + settings * len(study.cases) * visit_s
    return (protocol.selection_rounds + 1) * round_s if settings else 0


def _builds_s(study: Study, variant: Variant) -> float:
    problems = len({(case.problem, case.threads) for case in study.cases})
    builds = problems * max(1, len(variant.settings()))
    each_s = max(
        _GPU_BUILD_S if study.device != "cpu" else 0, *(k.build_s for k in kinds_of(variant))
    )
    return _PROCESS_S + _TORCH_S * _imports_torch(variant) + builds * each_s


def _imports_torch(variant: Variant) -> bool:
    return any("torch" in kind.libraries(variant, "cpu", "native") for kind in kinds_of(variant))


def _case_s(study: Study, case: Case, rounds: int) -> float:
    """Estimate the seconds that one case takes, in its checks and in all its rounds."""
    protocol, visits = study.protocol, len(study.variants) + 1
    size_bytes = case.problem.moved_bytes
    call_us = size_bytes / (_CPU_BYTES_PER_US if study.device == "cpu" else _GPU_BYTES_PER_US)
    calls = schedule.calls_for(protocol, call_us)
    pilot = CaseRecord(case.id, [Outcome("", calls=calls, times_us=[call_us])])
    square = len(schedule.williams(visits))
    blocks = math.ceil(schedule.blocks_for(protocol, pilot) / square) * square
    sampling_s = blocks * (calls * protocol.samples + 1) * call_us / 1e6
    rate = _CHECKED_ON_CUDA_BYTES_PER_S if study.device == "cuda" else _CHECKED_BYTES_PER_S
    checks_s = (rounds + 1) * size_bytes / rate
    return float(visits * ((rounds + 1) * sampling_s + checks_s))
