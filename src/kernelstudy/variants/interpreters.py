"""Call a function in the Python interpreter that a variant uses, with the variant's `env`."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from kernelstudy.base.credentials import redacted, resolved
from kernelstudy.base.errors import MissingError
from kernelstudy.model.study import Variant

T = TypeVar("T")
_REPLY = "kernelstudy replies: "
_ASKING = f"""
import json, os, runpy, sys
reply = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
file, function, arguments = json.loads(sys.stdin.buffer.read())
os.chdir(sys.argv[1])
answer = runpy.run_path(file)[function](*arguments)
print("{_REPLY}" + json.dumps(answer), file=reply, flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class Interpreter:
    """A Python and its environment variables. The default is the one that runs kernelstudy."""

    program: str = sys.executable
    env: tuple[tuple[str, str], ...] = ()

    def ask(
        self,
        function: Callable[..., Any],
        *arguments: object,
        answer: type[T],
        folder: str = os.curdir,
        timeout_s: float = 600,
    ) -> T:
        """Call `function` in that Python. Its module must need only the standard library."""
        question = [function.__code__.co_filename, function.__name__, arguments]
        try:
            done = subprocess.run(
                [self.program, "-B", "-P", "-c", _ASKING, folder],
                input=msgspec.json.encode(question),
                env=os.environ | resolved(dict(self.env)),
                capture_output=True,
                timeout=timeout_s,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = getattr(error, "strerror", f"no answer in {timeout_s:g} s")
        else:
            if reply := done.stdout.partition(_REPLY.encode())[2]:
                return msgspec.json.decode(reply, type=answer)
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            problem = redacted(said) or f"it ended with status {done.returncode}"
        raise MissingError(
            f"{self.program}: does not answer as a Python: {problem}. "
            "The variant's `interpreter` and `env` must give Python 3.11 or later."
        )


def interpreter_of(variant: Variant) -> Interpreter:
    if variant.interpreter and not os.path.isabs(variant.interpreter):
        raise MissingError(
            f"variant '{variant.name}' has an `interpreter` of its own, which a run does not hold. "
            "Make an environment with the versions in the run's report, and run the study with it."
        )
    return Interpreter(variant.interpreter or sys.executable, tuple(sorted(variant.env.items())))
