"""The state of the repository that holds a study."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.system import tool_output


@dataclass(frozen=True)
class GitState:
    commit: str
    dirty: bool


def ignored(files: Iterable[Path]) -> set[Path]:
    """The files that git ignores. If git fails, all files in that repository count as ignored."""
    by_top: dict[Path, list[Path]] = {}
    for file in files:
        if top := next((up for up in file.parents if (up / ".git").exists()), None):
            by_top.setdefault(top, []).append(file)
    return {file for top, inside in by_top.items() for file in _ignored_in(top, inside)}


def _ignored_in(top: Path, files: list[Path]) -> list[Path]:
    command = ["git", "-C", str(top), "check-ignore", "-z", "--stdin"]
    try:
        done = subprocess.run(command, input=b"\0".join(map(bytes, files)), capture_output=True)
    except FileNotFoundError:
        return files
    if done.returncode not in (0, 1):  # 1 means that none is ignored
        return files
    return [Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name]


def git_state(folder: Path, used: Iterable[Path]) -> GitState | None:
    """The commit and dirty flag, or None outside a repository.

    It is dirty if a tracked file has changed, or if a file in `used` was never added.
    """
    git = ("git", "--no-optional-locks", "-C", str(folder))
    commit = tool_output(*git, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    top = tool_output(*git, "rev-parse", "--show-toplevel")
    inside = [str(path) for path in map(Path.resolve, used) if path.is_relative_to(top)]
    new = ("--literal-pathspecs", "ls-files", "--others", "--exclude-standard", "--", *inside)
    changed = tool_output(*git, "status", "--porcelain", "--untracked-files=no")
    return GitState(commit, bool(changed or (inside and tool_output(*git, *new))))
