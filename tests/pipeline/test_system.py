import errno
import os
import signal

import psutil
import pytest

from kernelstudy.base import cgroups
from kernelstudy.base.errors import storage_error
from kernelstudy.base.processes import ending
from kernelstudy.base.system import suspect_memory_cap_bytes, usable_cores, usable_memory_bytes

V2 = "30 20 0:26 / {top} rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "31 20 0:27 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 {root} {top}/memory rw - cgroup cgroup rw,memory"
)
IN_V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The cores and bytes that a machine of 64 cores gives in these control groups."""

    def limits(membership, mounts, files, root="/"):
        top = tmp_path / "control groups"
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        (tmp_path / "cgroup").write_text(membership)
        escaped = str(top).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(mounts.format(top=escaped, root=root))
        monkeypatch.setattr(cgroups, "_SELF", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        return usable_cores(), usable_memory_bytes()

    return limits


def test_the_tightest_group_above_the_process_decides_in_version_2(limits):
    files = {
        "pod/cpu.max": "250000 100000",
        "pod/job/cpu.max": "max 100000",
        "pod/memory.max": 9000,
        "pod/job/memory.max": 5000,
        "other/memory.max": 1,
    }
    assert limits("0::/pod/job", V2, files) == (2, 5000)


@pytest.mark.parametrize(("root", "below"), [("/", "docker/abc"), ("/docker/abc", ".")])
def test_version_1_is_read_from_the_host_and_from_inside(limits, root, below):
    files = {
        f"cpu/{below}/cpu.cfs_quota_us": 50_000,
        f"cpu/{below}/cpu.cfs_period_us": 100_000,
        f"memory/{below}/memory.limit_in_bytes": 7000,
    }
    assert limits(IN_V1, V1, files, root) == (1, 7000)


def test_without_limits_the_whole_machine_is_usable(limits):
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
    }
    whole = 64, psutil.virtual_memory().total
    assert limits(IN_V1, V1, files) == whole
    assert limits("", "", {}) == whole


@pytest.mark.parametrize(
    ("number", "status", "remedy"),
    [
        (errno.ENOSPC, 2, "Free some space"),
        (errno.EDQUOT, 2, "Free some space"),
        (errno.EACCES, 2, "permissions"),
        (errno.ENOTDIR, 2, "Check that path"),
        (errno.EMFILE, 3, "Raise the limit"),
        (errno.EIO, 3, "the system reported"),
    ],
)
def test_each_refusal_by_the_system_gets_its_own_remedy(number, status, remedy):
    error = storage_error(OSError(number, os.strerror(number), "out"))
    assert error.status == status and f"out: {os.strerror(number)}" in str(error)
    assert remedy in str(error)


@pytest.mark.parametrize("kills", [0, 2])
def test_a_kill_is_put_down_to_memory_only_if_the_group_has_had_one(limits, kills):
    limits("0::/job", V2, {"job/memory.max": 5000, "job/memory.events": f"oom 1\noom_kill {kills}"})
    assert suspect_memory_cap_bytes() == (5000 if kills else None)
    assert ("memory" in ending(-signal.SIGKILL)) == bool(kills)


def test_running_out_of_memory_is_an_error_of_the_system(monkeypatch, command, tmp_path):
    monkeypatch.setattr("kernelstudy.cli.audit._audit", lambda *_, **__: bytearray(1 << 60))
    status, said = command("audit", tmp_path)
    assert status == 3 and "memory" in said
