"""The state of the repository that holds a study."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.system import tool_output


@dataclass(frozen=True)
class GitState:
    commit: str
    dirty: bool


def git_state(folder: Path, used: Iterable[Path]) -> GitState | None:
    """Dirty if a tracked file has changed, or if one that is `used` was never added."""
    git = ("git", "--no-optional-locks", "-C", str(folder))
    commit = tool_output(*git, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    top = tool_output(*git, "rev-parse", "--show-toplevel")
    inside = [str(path) for path in map(Path.resolve, used) if path.is_relative_to(top)]
    new = ("--literal-pathspecs", "ls-files", "--others", "--exclude-standard", "--", *inside)
    changed = tool_output(*git, "status", "--porcelain", "--untracked-files=no")
    return GitState(commit, bool(changed or (inside and tool_output(*git, *new))))
