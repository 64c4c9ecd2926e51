"""The ways in which a variant can decline a case or fail, and which one an exception means."""

import errno
import re
import subprocess
import traceback
from dataclasses import dataclass, replace

from kernelstudy.base.errors import InputError
from kernelstudy.model.records import BUILD, Fault

_MESSAGE_CHARACTERS = 400
# Phrases in the out-of-memory errors of torch (on CUDA and on a CPU), cuBLAS and cuDNN.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_alloc_failed", "_allocation_failed")


class Skip(Exception):
    """The variant cannot serve this case, through no fault of its own."""


class Misbehaviour(Exception):
    """The variant did something after which its output cannot be judged."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


@dataclass
class Raised(Exception):
    """A summary of a variant's exception, which can be pickled and sent to the engine."""

    fault: Fault
    text: str
    declined: bool  # the variant says that it does not support this case
    refused: bool  # a compiler or a check of arguments raised it, so the process is undamaged

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Raised, (self.fault, self.text, self.declined, self.refused)


def raised_of(error: BaseException) -> Raised:
    if isinstance(error, Raised):
        return error
    declined = declines(error)
    from_triton = type(error).__module__.partition(".")[0] == "triton"
    refused = from_triton or isinstance(error, InputError | ValueError | AssertionError)
    if is_out_of_memory(error):
        fault = Fault("memory", "ran out of memory", asked_bytes=_asked_bytes(error))
        return Raised(fault, str(error), declined, refused)
    if not declined:
        traceback.print_exception(error)  # into the log
    fault = Fault("error", f"raised {type(error).__name__}{_place(error)}: {_shortened(error)}")
    if is_compilers(error):  # some code is compiled only when it is first called
        fault = replace(fault, cause=BUILD, output=str(error))
    return Raised(fault, str(error), declined, refused)


def _shortened(error: BaseException) -> str:
    """The message on one line. A long one keeps both ends, as TorchScript names the cause last."""
    text, half = " ".join(str(error).split()), _MESSAGE_CHARACTERS // 2
    return text if len(text) <= _MESSAGE_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


def is_compilers(error: BaseException) -> bool:
    """Whether the error says that a torch extension or a Triton kernel did not compile."""
    if type(error).__module__.startswith("triton.compiler"):
        return True
    files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
    in_torch = any(file.endswith("utils/cpp_extension.py") for file in files)
    return in_torch and isinstance(error.__cause__, subprocess.CalledProcessError)


def declines(error: BaseException) -> bool:
    if isinstance(error, Raised):
        return error.declined
    return isinstance(error, Skip | NotImplementedError)


def _place(error: BaseException) -> str:
    """Return " at FILE:LINE" for the traceback's innermost frame in the user's files, or ""."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/sources/" in frame.filename]
    return f" at {own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}" if own else ""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, Raised):
        return error.fault.cause == "memory"
    said = str(error).lower()
    return isinstance(error, MemoryError) or any(words in said for words in _OUT_OF_MEMORY)


def _asked_bytes(error: BaseException) -> int:
    """The size of the refused allocation, which torch gives only in its message."""
    found = re.search(r"Tried to allocate (\d+\.\d+) GiB", str(error))
    return int(float(found[1]) * 2**30) if found else 0


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
