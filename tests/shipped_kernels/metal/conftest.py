import pytest
from studykit import BUILD_CACHE

from kernelstudy.base.errors import MissingError
from kernelstudy.devices import simulator
from kernelstudy.devices.simulator.build import find_compiler


@pytest.fixture
def compiler():
    try:
        return find_compiler().command
    except MissingError as error:
        pytest.skip(str(error))


@pytest.fixture
def simulated(compiler, monkeypatch):
    # Metal is C++14, and the shipped kernels lean on no extension of it.
    monkeypatch.setenv("CXX", " ".join([*compiler, "-pedantic-errors"]))
    with simulator.installed(BUILD_CACHE / "simulator cache"):
        yield


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.metal)])
def gpu(request):
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    elif not pytest.importorskip("mlx.core").metal.is_available():
        pytest.skip("needs an Apple GPU")
