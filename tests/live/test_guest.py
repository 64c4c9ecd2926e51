import gc
import os
import random
import threading

import numpy as np
import pytest

from kernelstudy import bench
from kernelstudy.base.locks import holding, machine_lock

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("short_protocol")


def state():
    return (
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        np.random.get_state()[2],
        torch.get_rng_state().numpy().tobytes(),
        torch.get_num_threads(),
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        gc.isenabled(),
        gc.get_freeze_count(),
        dict(os.environ),
        threading.active_count(),
        np.float32(1e-40) * np.float32(1) > 0,
    )


def meddler(x):
    random.random(), np.random.rand(), torch.rand(1)
    torch.set_flush_denormal(True)
    return x + 1


@pytest.mark.parametrize("collects", [True, False])
def test_the_process_and_its_folder_are_left_as_they_were(tmp_path, monkeypatch, collects):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(8, 8)
    (gc.enable if collects else gc.disable)()
    try:
        before = state()
        assert not bench({"a": meddler, "b": lambda x: x + 1}, x).failures
        assert state() == before
    finally:
        gc.enable()
    assert not list(tmp_path.iterdir())


def test_an_interrupt_passes_through_and_frees_the_machine():
    calls = iter(range(300))

    def interrupted(x):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return meddler(x)

    x = torch.randn(8, 8)
    before = state()
    with pytest.raises(KeyboardInterrupt):
        bench({"a": interrupted, "b": lambda x: x + 1}, x)
    assert state() == before
    with holding(machine_lock(), on_wait=pytest.fail):
        pass


def test_it_takes_turns_with_other_measurements():
    waited = []

    def probing(x):
        if not waited:
            with pytest.raises(BlockingIOError), holding(machine_lock(), on_wait=refuse):
                pass
            waited.append(True)
        return x + 1

    def refuse():
        raise BlockingIOError

    assert not bench({"a": probing, "b": lambda x: x + 1}, torch.ones(8).cumsum(0)).failures
    assert waited
