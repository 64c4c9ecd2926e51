"""Builds that run together fit in the GPU's memory, and otherwise use every core."""

import pytest

from kernelstudy.base.shipped import find_study
from kernelstudy.pipeline.snakemake import snakefile
from kernelstudy.study.freezing.snapshot import take_snapshot


@pytest.mark.parametrize(
    ("study", "gpu_gib", "together"),
    [
        ("triton-ragged-rows", 140, 16),  # its largest case moves 1 GiB
        ("triton-ragged-rows", 80, 8),
        ("triton-ragged-rows", 8, 1),
        ("triton-ragged-rows", 0, 16),
        ("ragged-rmsnorm", 1, 16),
    ],
)
def test_how_many_builds_share_sixteen_cores(monkeypatch, study, gpu_gib, together):
    monkeypatch.setattr(snakefile, "gpu_memory_bytes", lambda: gpu_gib << 30)
    assert 16 // snakefile.build_threads(take_snapshot(find_study(study)).study, 16) == together
