"""Run git, and read the state of the repository that holds a study."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# git sets these variables for a hook. They are removed, or git would use the hook's repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE")
_NOT_STARTED = 127


@dataclass(frozen=True)
class GitState:
    commit: str
    dirty: bool


def run_git(*arguments: str, given: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    """Run git with `given` as its input. If git cannot be started, the status is 127."""
    command = ["git", "--no-optional-locks", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    try:
        return subprocess.run(command, input=given, env=environment, capture_output=True)
    except OSError:
        return subprocess.CompletedProcess(command, _NOT_STARTED, b"", b"")


def git_output(folder: Path, *arguments: str) -> str:
    """What git prints when it is run in `folder`, or "" if it fails."""
    done = run_git("-C", str(folder), *arguments)
    return "" if done.returncode else os.fsdecode(done.stdout).strip()


def ignored(files: Iterable[Path]) -> set[Path]:
    """The files that git ignores. If git fails, all files in that repository count as ignored."""
    by_top: dict[Path, list[Path]] = {}
    for file in files:
        if top := next((up for up in file.parents if (up / ".git").exists()), None):
            by_top.setdefault(top, []).append(file)
    return {file for top, inside in by_top.items() for file in _ignored_in(top, inside)}


def _ignored_in(top: Path, files: list[Path]) -> list[Path]:
    names = b"\0".join(map(bytes, files))
    done = run_git("-C", str(top), "check-ignore", "-z", "--stdin", given=names)
    if done.returncode not in (0, 1):  # 1 means that none is ignored
        return files
    return [Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name]


def git_state(folder: Path, used: Iterable[Path]) -> GitState | None:
    """The commit and dirty flag, or None outside a repository.

    The repository is dirty if a tracked file has changed, if a file in `used` was never added, or
    if git cannot tell.
    """
    commit = git_output(folder, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    top = git_output(folder, "rev-parse", "--show-toplevel")
    inside = [str(path) for path in map(Path.resolve, used) if path.is_relative_to(top)]
    new = ("--literal-pathspecs", "ls-files", "--others", "--exclude-standard", "--", *inside)
    changed = ("status", "--porcelain", "--untracked-files=no")
    listings = (run_git("-C", str(folder), *x) for x in ([changed, new] if inside else [changed]))
    return GitState(commit, any(done.returncode or done.stdout for done in listings))
