import pytest

from kernelstudy.live import describing


@pytest.fixture
def short_protocol(monkeypatch):
    """No test reads a small difference, so short samples and one look will do."""
    monkeypatch.setattr(describing, "_SAMPLE_MS", 0.02)
    monkeypatch.setattr(describing, "AUTO_LOOKS", [6])
