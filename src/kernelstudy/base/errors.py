"""The errors that a user can meet, each with the exit status that it gives the command."""

import difflib
import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernelstudy.base.credentials import redacted


class KernelstudyError(Exception):
    """An error whose text is the whole message: where, what, and what to do."""

    status = 1


class EvidenceError(KernelstudyError):
    """A result cannot be trusted: a kernel's output is wrong, or a stored run fails its audit."""

    status = 1


class InputError(KernelstudyError):
    """Bad input or usage."""

    status = 2


class CompileError(InputError):
    """A failed compilation. The message has the first error, and `output` the compiler's log."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class MissingError(KernelstudyError):
    """The device or a required tool is missing, or the system refuses what a run needs."""

    status = 3


class ShortageError(MissingError):
    """Memory was short, and no variant is to blame. The same work may succeed later."""


@contextmanager
def evidence_at(place: object) -> Iterator[None]:
    """Put `place`, such as a run's path, before the message of an `EvidenceError`."""
    try:
        yield
    except EvidenceError as error:
        raise EvidenceError(f"{place}: {error}") from None


def suggest(given: str, choices: Iterable[str]) -> str:
    """A sentence for an error: it offers the choice nearest to `given`, or lists every choice."""
    known = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(given.lower()[:100], known, n=1)
    return (
        f"Did you mean '{known[near[0]]}'?" if near else f"Use one of: {', '.join(known.values())}."
    )


def error_of(status: int, message: str) -> KernelstudyError:
    """Rebuild an error that another process raised."""
    return {2: InputError, 3: MissingError}.get(status, EvidenceError)(message)


_FULL = (errno.ENOSPC, errno.EDQUOT)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)
_EXHAUSTED = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.EFBIG)
_BAD_PATH = (
    *(errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR),
    *(errno.ENOTEMPTY, errno.ENAMETOOLONG, errno.ELOOP),
)


def storage_error(error: OSError) -> KernelstudyError:
    """Turn an OSError into an error whose message has the remedy for its errno."""
    what = str(error.strerror or error)
    if error.filename:
        what = f"{error.filename}: {what}"
    if error.errno in _FULL:
        return InputError(
            f"{what}. Free some space, and run the same command again: no finished round is lost."
        )
    if error.errno in _FORBIDDEN and error.filename:
        return InputError(f"{what}. Change its permissions, or use another path.")
    if error.errno in _BAD_PATH:
        return InputError(f"{what}. Check that path.")
    if error.errno in _EXHAUSTED:
        return MissingError(f"{what}. Raise the limit of this user or container, and try again.")
    return MissingError(f"the system reported an error: {what}.")


def as_error(raised: KernelstudyError | OSError | MemoryError) -> KernelstudyError:
    if isinstance(raised, MemoryError):
        return MissingError(
            "ran out of memory. Raise the limit of this user or container, or use smaller sizes."
        )
    return storage_error(raised) if isinstance(raised, OSError) else raised


def print_error(raised: KernelstudyError | OSError | MemoryError) -> KernelstudyError:
    """Print the error that ends a process, with credentials hidden. Return it as printed."""
    error = as_error(raised)
    message = redacted(str(error))
    print(f"kernelstudy: {message}", file=sys.stderr)
    return error_of(error.status, message)
