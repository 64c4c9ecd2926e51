"""Values that wait for later leave a crowded GPU. A mock stands in for it."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from kernelstudy.devices.definition import Memory
from kernelstudy.devices.spare_copies import set_aside
from kernelstudy.engine.trial import Trial
from kernelstudy.problems import OPERATORS

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("free", "cached", "stays"), [(90, 0, True), (45, 0, False), (5, 60, True), (5, 20, False)]
)
def test_values_go_to_the_host_if_they_would_leave_too_little(monkeypatch, free, cached, stays):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: cached + 7)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 7)
    values = Mock(is_cuda=True, nbytes=10)
    assert set_aside(values) is (values if stays else values.cpu.return_value)


@pytest.mark.parametrize(
    ("rows", "free", "is_freed"), [(8, 90, False), (8, 30, True), (1 << 20, 90, True)]
)
def test_caches_are_freed_for_large_tensors_or_a_crowded_gpu(monkeypatch, rows, free, is_freed):
    process, problem = Mock(), OPERATORS["softmax"].problem((rows, 64), "float32")
    trial = Trial(
        Mock(processes={"a": process}), Mock(problem=replace(problem, moved_bytes=1)), None
    )
    monkeypatch.setattr(Trial, "device", Mock(memory=lambda: Memory(100, free, 0)))
    trial.shrink()
    assert process.tidy.called == is_freed
