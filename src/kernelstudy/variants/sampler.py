"""`Sampler`, the interface through which the engine calls and times a loaded variant."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Read
from kernelstudy.model.records import Breakdown
from kernelstudy.variants.calls.uses import Use

Found = TypeVar("Found", covariant=True)
T = TypeVar("T")


class Probe(Protocol[Found]):
    """Code that makes a variant's calls in its own process, to profile them or avoid pauses."""

    def run(
        self, buffers: Buffers, call: Callable[[], object], read: Read, changed: Sequence[int]
    ) -> Found:
        """Make the calls, and return what was found.

        `call` runs the variant on the first set of inputs, and may overwrite those at the positions
        `changed`. `read` copies part of a result.
        """


class Sampler(Protocol):
    """A loaded variant, bound to buffers."""

    guarded: bool  # whether `call` writes into our outputs, which have guard bytes around them

    def sample(self, calls: int) -> float:
        """Make `calls` calls, and return their total time in microseconds."""

    def call(self, use: Use | None = None) -> None:
        """Make one untimed call, into the guarded outputs if the variant can take them.

        Timed calls may allocate their outputs instead. `use` says how to call a Python function.
        """

    def probe(self, probe: Probe[T]) -> T | None:
        """Run the probe in the variant's process. None if Python cannot make its calls."""

    def result(self, index: int, span: range) -> Array:
        """Copy the flat elements in `span` of result `index`, as the last call left them.

        The copy is a NumPy array, or a torch tensor on the device.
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
    """Time each call separately, restoring its inputs first. Return the total in microseconds."""
    total_us = 0.0
    for _ in range(calls):
        restore()
        total_us += timed(1)
    return total_us
