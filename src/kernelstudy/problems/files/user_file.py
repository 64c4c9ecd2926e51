"""A user's loaded operator file. An error in it is an InputError, and fails no variant."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError


@dataclass(frozen=True)
class UserFile:
    path: Path
    module: ModuleType

    def get(self, name: str) -> Any:
        return getattr(self.module, name, None)

    def error(self, name: str, message: str) -> InputError:
        """An error about the file's definition of `name`, with that definition's line number."""
        lines = enumerate(self.path.read_text(errors="replace").splitlines(), 1)
        starts = f"def {name}(", f"{name} =", f"{name}=", f"{name}:"
        found = [f":{number}" for number, line in lines if line.startswith(starts)]
        return InputError(f"{self.path.name}{''.join(found[-1:])}: {message}")

    def call(self, function: Callable[..., Any], *given: Any) -> Any:
        with blamed(self.path, function):
            return function(*given)


@contextmanager
def blamed(
    path: Path, function: object = None, remedy: str = "Fix the operator."
) -> Iterator[None]:
    """Turn an exception into an InputError that names a line of the user's file.

    It names the traceback's innermost line in that file, or else the first line of `function`.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except (MemoryError, InputError):
        raise
    except (Exception, SystemExit) as error:  # a script may end in sys.exit()
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which is no MemoryError
            raise MemoryError(str(error)) from None
        code = getattr(function, "__code__", None)
        places = [(code.co_filename, code.co_firstlineno)] if code else []
        places += [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        lines = [f":{line}" for file, line in places if Path(file).name == path.name]
        text = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"{path.name}{''.join(lines[-1:])}: {text}. {remedy}") from None
