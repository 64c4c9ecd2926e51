import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest


@pytest.fixture(scope="session")
def interpreter():
    """A process of its own: Triton chooses between compiling and interpreting as it is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            assert pool.submit(os.getenv, "TRITON_INTERPRET").result() == "1"
        yield pool


@pytest.fixture
def card():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["interpreter", pytest.param("card", marks=pytest.mark.cuda)])
def on_device(request):
    """Call `function(*args, device)` in the interpreter, or on the card."""
    pool = request.getfixturevalue(request.param)
    if request.param == "card":
        return lambda function, *args: function(*args, "cuda")
    return lambda function, *args: pool.submit(function, *args, "cpu").result()
