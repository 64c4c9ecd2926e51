"""The limits that Linux's control groups put on this process, as a container's do."""

import re
from collections.abc import Iterator
from pathlib import Path

_SELF = Path("/proc/self")


def cpu_quota_cores() -> float | None:
    quotas = []
    for group in _groups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or version_1:
            case [quota, period] if quota.isdigit():  # no limit is "max", or -1
                quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_limit_bytes() -> int | None:
    files = (
        g / name for g in _groups("memory") for name in ("memory.max", "memory.limit_in_bytes")
    )
    return min((int(word) for f in files for word in _words(f) if word.isdigit()), default=None)


def has_killed_for_memory() -> bool:
    """Whether the OOM killer has killed a process in this process's own cgroup."""
    if not (group := next(_groups("memory"), None)):
        return False
    words = _words(group / "memory.events") or _words(group / "memory.oom_control")
    return dict(zip(words[::2], words[1::2], strict=False)).get("oom_kill", "0") != "0"


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup and its visible ancestors, since each one's limit applies."""
    memberships = (line.split(":", 2) for line in _text(_SELF / "cgroup").splitlines())
    places = {name: Path(place) for _, names, place in memberships for name in names.split(",")}
    for line in _text(_SELF / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        root, point = (Path(_unescaped(word)) for word in mount.split(" ")[3:5])
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if kind == "cgroup2":
            place = places.get("")
        elif kind == "cgroup" and controller in options:
            place = places.get(controller)
        else:
            continue
        below = place.relative_to(root) if place and place.is_relative_to(root) else Path()
        yield from (point / part for part in (below, *below.parents))


def _unescaped(word: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), word)


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
