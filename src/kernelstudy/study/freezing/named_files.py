"""Find the files anywhere on this machine that a variant's strings could name.

The variant opens such a file by its absolute path, so a copy in the run would not be used. The file
is hashed instead, so that an edit to it starts a new run.
"""

import os
from collections.abc import Collection
from pathlib import Path

_NO_FILES = ("/proc/", "/sys/", "/dev/")  # their contents change without any edit


def named_files(strings: Collection[str]) -> set[Path]:
    """The files named by an absolute path in `strings`, alone or joined with other `strings`.

    This finds `os.path.join("/data", "tables", "w.npy")` and `f"{FOLDER}/w.npy"`. The name of an
    environment variable also stands for its value, and `~` for the home folder.
    """
    variables = filter(str.isupper, os.environ.keys() & strings)  # skips $_, the command's own path
    words = {*strings, *(os.environ[name] for name in variables)}
    steps: dict[str, list[str]] = {}  # relative paths, by their first component
    for step in (word.lstrip("/") for word in words):
        steps.setdefault(step.partition("/")[0], []).append(step)
    pending = list(filter(os.path.isabs, map(os.path.expanduser, words)))
    seen: set[str] = set()
    while pending:
        path = os.path.realpath(pending.pop())
        if path not in seen and not f"{path}/".startswith(_NO_FILES) and os.access(path, os.R_OK):
            seen.add(path)
            names = os.listdir(path) if os.path.isdir(path) else ()
            pending += (f"{path}/{step}" for name in names for step in steps.get(name, ()))
    return {Path(path) for path in seen if os.path.isfile(path)}
