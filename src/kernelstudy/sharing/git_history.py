"""Check that a run was made from a commit that is in the project's git history."""

import re
from pathlib import Path

from kernelstudy.base.git import git_output
from kernelstudy.model.provenance import Provenance


def commit_problem(root: Path, provenance: Provenance) -> str:
    """Why a reader could not check out the commit that the run was made from, or "" if they can."""
    state = provenance.git
    if state is None or not re.fullmatch("[0-9a-f]+", state.commit):
        return "it names no commit"
    if state.dirty:
        return f"it was made with uncommitted changes to {state.commit[:12]}"
    if git_output(root, "merge-base", state.commit, "HEAD") == state.commit:
        return ""
    shallow = git_output(root, "rev-parse", "--is-shallow-repository") == "true"
    history = "this shallow clone" if shallow else "the history of HEAD"
    return f"its commit {state.commit[:12]} is not in {history}"
