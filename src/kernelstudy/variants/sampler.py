"""What the engine asks of a loaded variant, and the ways in which that can go wrong."""

import errno
import subprocess
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias, TypeVar

from kernelstudy.base.errors import InputError
from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Read
from kernelstudy.model.records import BUILD, Breakdown, Fault
from kernelstudy.variants.calls.uses import Use

Found = TypeVar("Found", covariant=True)
T = TypeVar("T")
_MESSAGE_CHARACTERS = 400


class Probe(Protocol[Found]):
    """Code that makes calls inside the variant's process, to watch them or to avoid pauses."""

    def run(
        self, buffers: Buffers, call: Callable[[], object], read: Read, changed: Sequence[int]
    ) -> Found:
        """`call` uses the first set of inputs, and overwrites `changed`. `read` reads a result."""


class Sampler(Protocol):
    """A loaded variant, bound to buffers."""

    guarded: bool  # whether `call` writes into the buffers' own outputs

    def sample(self, calls: int) -> float:
        """Make so many calls, and return the microseconds that they took."""

    def call(self, use: Use | None = None) -> None:
        """Make one untimed call, into the guarded outputs if the variant can take them.

        Timed calls may allocate their outputs instead. `use` says how to call a Python function.
        """

    def probe(self, probe: Probe[T]) -> T | None:
        """Run the probe in the variant's process. None if Python cannot make its calls."""

    def result(self, index: int, span: range) -> Array:
        """A copy of flat elements of one of the problem's results, as the last call left it.

        It may be a torch tensor, on the device.
        """

    def peak_bytes(self) -> int | None:
        """The peak memory of an untimed call, with outputs but without inputs. None if unknown."""

    def breakdown(self) -> Breakdown | None:
        """Where the time of an untimed call goes. None if that cannot be seen."""

    def discard(self) -> None:
        """Free what the last call returned, without writing to it: the variant may still own it."""


class Wrapper:
    """A sampler that adds checks to another. Whatever it does not override is passed on."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self.guarded = sampler, sampler.guarded

    def sample(self, calls: int) -> float:
        return self._sampler.sample(calls)

    def call(self, use: Use | None = None) -> None:
        self._sampler.call(use)

    def probe(self, probe: Probe[T]) -> T | None:
        return self._sampler.probe(probe)

    def result(self, index: int, span: range) -> Array:
        return self._sampler.result(index, span)

    def peak_bytes(self) -> int | None:
        return self._sampler.peak_bytes()

    def breakdown(self) -> Breakdown | None:
        return self._sampler.breakdown()

    def discard(self) -> None:
        self._sampler.discard()


Bind: TypeAlias = Callable[[Buffers], Sampler]


def restored_calls(calls: int, restore: Callable[[], None], timed: Callable[[int], float]) -> float:
    """Calls that change their inputs are timed singly, with the inputs put back between them."""
    total_us = 0.0
    for _ in range(calls):
        restore()
        total_us += timed(1)
    return total_us


class Skip(Exception):
    """The variant cannot serve this case, through no fault of its own."""


class Misbehaviour(Exception):
    """The variant did something after which its output cannot be judged."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


@dataclass
class Raised(Exception):
    """What the engine needs of a variant's exception, in a form that can be pickled."""

    fault: Fault
    text: str
    declined: bool  # it says that it does not serve this case
    refused: bool  # a compiler or a check of params raised, so the process is undamaged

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
        return Raised(Fault("memory", "ran out of memory"), str(error), declined, refused)
    if not declined:
        traceback.print_exception(error)  # into the log
    text = " ".join(str(error).split())[:_MESSAGE_CHARACTERS]
    fault = Fault("error", f"raised {type(error).__name__}{_place(error)}: {text}")
    if is_compilers(error):  # of code that is compiled only when it is called
        fault = replace(fault, cause=BUILD, output=str(error))
    return Raised(fault, str(error), declined, refused)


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
    """The innermost line of the user's frozen files: the variant's, or the operator's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/sources/" in frame.filename]
    return f" at {own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}" if own else ""


def is_out_of_memory(error: BaseException) -> bool:
    said = ("out of memory", "can't allocate memory")  # torch's words, on CUDA and on a CPU
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in said)


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
