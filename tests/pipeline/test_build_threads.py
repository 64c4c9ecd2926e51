"""Builds that run together fit in the GPU's memory, and otherwise use every core."""

from types import SimpleNamespace

import pytest

from kernelstudy.base.shipped import find_study
from kernelstudy.pipeline.snakemake import snakefile
from kernelstudy.study.freezing.snapshot import take_snapshot


@pytest.mark.parametrize(
    ("name", "gpu_gib", "together"),
    [
        ("triton-ragged-rows", 140, 16),
        ("triton-ragged-rows", 80, 8),
        ("triton-ragged-rows", 8, 1),
        ("triton-ragged-rows", 0, 16),
        ("ragged-rmsnorm", 1, 16),
    ],
)
def test_how_many_builds_share_sixteen_cores(monkeypatch, name, gpu_gib, together):
    """On the GPU, the largest case of rmsnorm moves 1 GiB."""
    monkeypatch.setattr(snakefile, "gpu_memory_bytes", lambda: gpu_gib << 30)
    study = take_snapshot(find_study(name)).study
    cases = [(case, ["on"]) for case in study.cases if case.op == "rmsnorm"]
    job = SimpleNamespace(study=study, to_build=lambda *_: cases)
    assert 16 // snakefile.build_threads(job, "on", "0", 16) == together
