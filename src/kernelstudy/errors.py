"""The errors that a user can meet, each with the exit status that the contract gives it."""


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
