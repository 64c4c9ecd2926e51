import pytest


@pytest.fixture(scope="session", autouse=True)
def no_calibration(tmp_path_factory):
    """Whatever this machine's user has calibrated stays out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_machine_lock(tmp_path_factory):
    """No test measures speed, so none needs to wait for another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELSTUDY_LOCK", str(tmp_path_factory.mktemp("lock") / "machine.lock"))
        yield
