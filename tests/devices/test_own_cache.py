"""How much of the last cache a kernel may count on."""

import pytest

from kernelstudy.devices import host_memory


@pytest.mark.parametrize(
    ("flags", "reported_mib", "threads", "own_mib"),
    [
        ("avx2 fma", 300, 1, 300),
        ("avx2 hypervisor fma", 300, 1, 16),
        ("avx2 hypervisor fma", 300, 4, 64),
        ("avx2 hypervisor fma", 32, 4, 32),
    ],
)
def test_a_virtual_machine_owns_only_a_share(
    tmp_path, monkeypatch, flags, reported_mib, threads, own_mib
):
    (info := tmp_path / "cpuinfo").write_text(f"flags\t\t: {flags}\n")
    monkeypatch.setattr(host_memory, "_CPU_INFO", info)
    monkeypatch.setattr(host_memory, "cache_bytes", lambda: (1 << 15, 1 << 20, reported_mib << 20))
    assert host_memory.own_cache_bytes(threads) == own_mib << 20
