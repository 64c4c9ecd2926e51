"""Which GPU a run names and watches, with stand-ins for CUDA's driver and for NVML."""

import subprocess
from unittest import mock

import pytest
from trustkit import needs_compiler

from kernelstudy.devices import cuda, nvml
from kernelstudy.model.records import GpuState
from kernelstudy.variants.toolchains.cxx import compiler_command

pynvml = pytest.importorskip("pynvml")
UNSUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
DRIVER = """
#include <stdlib.h>
#include <string.h>
extern "C" {
int cuInit(unsigned) { return getenv("NO_GPU") ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 7 + ordinal, 0; }
int cuDeviceGetName(char *name, int, int device) {
  return strcpy(name, device == 7 ? "NVIDIA A100 MIG 1g.5gb" : "another"), 0;
}
int cuDeviceGetUuid_v2(char *uuid, int) { return memset(uuid, 1, 16), 0; }
}
"""


@needs_compiler
def test_the_name_is_cudas_and_only_the_drivers_version_is_nvidia_smis(tmp_path, monkeypatch):
    command = [
        compiler_command(),
        "-shared",
        "-fPIC",
        "-xc++",
        "-",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 580.1\necho 580.1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(cuda, "_identity", cuda._identity.__wrapped__)
    assert cuda.describe.__wrapped__() == ("NVIDIA A100 MIG 1g.5gb", "580.1")
    assert cuda.DEVICE.unit() == "01010101-0101-0101-0101-010101010101"
    monkeypatch.setenv("NO_GPU", "1")
    assert cuda.describe.__wrapped__() == ("", "")


def state_with(handles, **queries):
    """On a machine of two GPUs, each of whose handles is its clock."""

    def by_uuid(uuid):
        if uuid not in handles:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return handles[uuid]

    answers = {
        "Count": lambda: 2,
        "HandleByUUID": by_uuid,
        "DeviceHandleFromMigDeviceHandle": {"slice": 1400}.get,
        "ClockInfo": lambda gpu, clock: gpu if clock == pynvml.NVML_CLOCK_SM else 2600,
        "TemperatureV": lambda gpu, sensor: 60,
        "Temperature": UNSUPPORTED,
        "CurrentClocksEventReasons": lambda gpu: 0x1,
        "CurrentClocksThrottleReasons": UNSUPPORTED,
    }
    calls = {f"nvmlDeviceGet{k}": mock.Mock(side_effect=v) for k, v in (answers | queries).items()}
    with (
        mock.patch.multiple(pynvml, nvmlInit=mock.Mock(), create=True, **calls),
        mock.patch.multiple(nvml, identify=lambda: ("", "b"), _gpu=nvml._gpu.__wrapped__),
    ):
        return nvml.state()


def test_the_gpu_is_found_by_cudas_uuid_and_a_slice_by_its_parent():
    assert state_with({"GPU-a": 900, "GPU-b": 1900}) == GpuState(1900, 2600, 60, ())
    assert state_with({"GPU-a": 900, "MIG-b": "slice"}).sm_mhz == 1400


def test_no_other_gpu_is_read_in_its_place():
    assert state_with({"GPU-a": 900}) == GpuState(0, 0, 0, (), tells_throttling=False)


def test_every_reason_but_idling_is_named_even_by_an_older_driver():
    old = {"CurrentClocksEventReasons": UNSUPPORTED, "CurrentClocksThrottleReasons": [0x1205]}
    state = state_with({"GPU-b": 1900}, **old)
    assert state.throttled_by == ("power cap", "board limit", "reason 0x1000")


def test_an_unsupported_query_leaves_the_others():
    state = state_with(
        {"GPU-b": 1}, TemperatureV=UNSUPPORTED, CurrentClocksEventReasons=UNSUPPORTED
    )
    assert state == GpuState(1, 2600, 0, (), tells_throttling=False)
