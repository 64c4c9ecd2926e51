import pytest
from shipped_kernels.triton.triton_devices import card, interpreter, on_device  # noqa: F401

from kernelstudy.cli.main import main
from kernelstudy.live.results import provenance


@pytest.fixture(scope="session", autouse=True)
def no_calibration(tmp_path_factory):
    """Whatever this machine's user has calibrated stays out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_machine_lock(tmp_path_factory):
    """No test measures speed, so none needs to wait for another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELSTUDY_LOCK", str(tmp_path_factory.mktemp("lock") / "machine.lock"))
        yield


@pytest.fixture
def command(capsys):
    """The command line in this process: its status, and all that it printed."""

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def short_protocol(monkeypatch):
    """No test reads a small difference, so short samples and one look will do."""
    monkeypatch.setattr(provenance, "_SAMPLE_MS", 0.02)
    monkeypatch.setattr(provenance, "AUTO_LOOKS", [6])
