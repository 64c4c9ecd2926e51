from dataclasses import replace

import pytest

from kernelstudy.devices.locks import holding_device
from kernelstudy.devices.registry import DEVICES


def refuse():
    raise BlockingIOError


@pytest.mark.parametrize(
    ("device", "alone", "waits"),
    [("second", True, False), ("first", False, True), ("cpu", True, True), ("cpu", False, False)],
)
def test_a_timed_gpu_keeps_only_its_own_users_and_a_timed_cpu_waiting(
    monkeypatch, device, alone, waits
):
    for gpu in ("first", "second"):
        monkeypatch.setitem(DEVICES, gpu, replace(DEVICES["cuda"], unit=lambda gpu=gpu: gpu))
    with holding_device("first", alone=True):
        try:
            with holding_device(device, alone, on_wait=refuse):
                waited = False
        except BlockingIOError:
            waited = True
    assert waited == waits
