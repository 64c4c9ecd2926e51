"""Fixtures that run a check in Triton's interpreter, and again on a GPU."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest


def slow(*values):
    """Parameters of a test that only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long)


def _quicken():
    """The interpreter patches its language anew for each call of a device function.

    That is most of its time, and once for each file is enough.
    """
    from triton.runtime.interpreter import InterpretedFunction

    patch_and_call, files = InterpretedFunction.__call__, set()

    def call(function, *args, **kwargs):
        if function.fn.__module__ in files:
            return function.rewrite()(*args, **kwargs)
        files.add(function.fn.__module__)
        return patch_and_call(function, *args, **kwargs)

    InterpretedFunction.__call__ = call


@pytest.fixture(scope="session")
def interpreter():
    """A process of its own: Triton chooses between compiling and interpreting as it is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _quicken) as pool:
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
