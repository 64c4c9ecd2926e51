"""Find the files anywhere on this machine that a variant's strings could name.

The variant opens such a file in place, so no run can freeze it. But an edit must start a new run.
"""

import os
from collections.abc import Collection
from pathlib import Path

_NO_FILES = ("/proc/", "/sys/", "/dev/")  # what these hold changes by itself


def named_files(strings: Collection[str]) -> set[Path]:
    """The files that an absolute path in `strings` names, alone or with more of them joined on.

    So `os.path.join("/data", "tables", "w.npy")` is found, and `f"{FOLDER}/w.npy"`. A string that
    is a variable's name also stands for its value, and `~` for the home folder.
    """
    variables = filter(str.isupper, os.environ.keys() & strings)  # not `_`, which names the command
    words = {*strings, *(os.environ[name] for name in variables)}
    steps: dict[str, list[str]] = {}  # by their first parts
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
