"""`kernelstudy.Judge`: prepare one problem once, and judge many candidates for it."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from kernelstudy.base.errors import InputError
from kernelstudy.judge.candidates import Asked, named, require_candidates
from kernelstudy.judge.connection import Server
from kernelstudy.judge.messages import Question, Setting
from kernelstudy.judge.verdicts import Candidate

_SOURCE_FILE, _SOURCE = "candidate.py", "<source>"


class Judge:
    """Prepares a problem once, and then judges any number of candidates for it.

    The arguments are the options of `kernelstudy judge`. This is no sandbox: a candidate runs with
    all of your rights.
    """

    def __init__(
        self,
        problem: str | os.PathLike[str],
        *,
        set: Mapping[str, Any] | None = None,
        workloads: str | os.PathLike[str] | None = None,
        dtype: str | None = None,
        device: str | None = None,
        check: bool = False,
        timeout: float = 10,
        quick: bool = True,
    ) -> None:
        cases = None if workloads is None else Path(workloads)
        # A caller may pass sizes as NumPy integers, and the dtype and device as torch objects.
        constants = {n: x.tolist() if hasattr(x, "tolist") else x for n, x in (set or {}).items()}
        dtype = dtype and str(dtype).removeprefix("torch.")
        asked = Asked(Path(problem), str(device or ""), timeout, constants, cases, dtype)
        self._asked, self._check = asked, check
        self._turns, self._is_closed = dict[int, threading.Lock](), False
        self._server = Server(Setting(asked, Path.cwd(), quick))

    @property
    def _turn(self) -> "threading.Lock":
        """The lock that lets one thread at a time use the judge.

        Each process gets its own, since a fork could inherit a held lock that nothing releases.
        """
        return self._turns.setdefault(os.getpid(), threading.Lock())

    def __call__(
        self,
        candidate: str | os.PathLike[str] | None = None,
        *,
        source: str | None = None,
        check: bool | None = None,
    ) -> Candidate:
        """Judge one candidate: a file, such as "new.py" or "k.cu:symbol", or Python `source`."""
        if (candidate is None) == (source is None):
            raise InputError("Judge: give either a candidate's file, or source=TEXT.")
        if not isinstance(source, str | None):
            raise InputError(f"Judge: source must be a str, and not {type(source).__name__}.")
        given = _SOURCE_FILE if candidate is None else os.fspath(candidate)
        (name,) = files = named([given])
        if source is None:
            require_candidates(self._asked, files)
        check = self._check if check is None else check
        shown = _SOURCE if candidate is None else given
        with self._turn:
            if self._is_closed:
                raise InputError("this Judge is closed. Make a new one.")
            return self._server.answer(
                Question(name, given, shown, Path.cwd(), check, source)
            ).result

    def close(self) -> None:
        """Wait for other threads' calls, then end the judge's processes and remove its files."""
        with self._turn:
            self._is_closed = True
            self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
