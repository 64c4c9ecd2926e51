"""The errors that a user can meet, each with the exit status that the contract gives it."""

import difflib
from collections.abc import Iterable


class KernelstudyError(Exception):
    """An error whose text is the whole message: where, what, and what to do."""

    status = 1


class EvidenceError(KernelstudyError):
    """The evidence fails: a wrong output or a failed audit."""

    status = 1


class InputError(KernelstudyError):
    """Bad input or usage."""

    status = 2


class MissingError(KernelstudyError):
    """The device or a required tool is missing."""

    status = 3


def suggest(given: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest known one, or all of them."""
    known = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(given.lower()[:100], known, n=1)
    return (
        f"Did you mean '{known[near[0]]}'?" if near else f"Use one of: {', '.join(known.values())}."
    )


def error_of(status: int, message: str) -> KernelstudyError:
    """Rebuild an error that another process raised."""
    return {2: InputError, 3: MissingError}.get(status, EvidenceError)(message)


def storage_error(error: OSError) -> KernelstudyError:
    place = f"{error.filename}: " if error.filename else ""
    remedy = "Mend that, and give the same command again: no finished round is lost."
    return InputError(f"{place}{error.strerror or error}. {remedy}")
