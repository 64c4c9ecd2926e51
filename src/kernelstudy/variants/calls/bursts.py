"""A burst: back-to-back calls as in a sample, with a few inputs changed before the last calls.

It catches a variant that reuses its last answer when calls follow each other closely. A change made
by the engine would cause a pause that such a variant could detect. So the variant's own process
makes the change, in a few microseconds between two calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

import numpy as np

from kernelstudy.devices.definition import Buffers
from kernelstudy.model.dtypes import bits, on_the_host
from kernelstudy.model.problem import Read


@dataclass(frozen=True)
class Patch:
    """Two sets of values for some elements of input `index`, as bytes that any NumPy can read."""

    index: int
    places: range
    earlier: bytes  # for the calls before the change
    last: bytes


@dataclass(frozen=True)
class LastCall:
    times_us: list[float]  # the time of each call after the change
    results: list[bytes]  # each watched span's values, copied as soon as the last call returned


@dataclass(frozen=True)
class Burst:
    calls: int
    patches: Sequence[Patch]
    watched: Sequence[range]  # for each result, the flat elements to copy at the end
    calls_after: int = 1  # the calls that follow the change

    def run(
        self, buffers: Buffers, call: Callable[[], object], read: Read, changed: Sequence[int]
    ) -> LastCall:
        """Make the calls. Afterwards, the inputs still hold the patches' last values."""
        earlier = [_write_of(buffers, patch, patch.earlier) for patch in self.patches]
        last = [_write_of(buffers, patch, patch.last) for patch in self.patches]
        buffers.restore({patch.index for patch in self.patches})
        times_us = []
        for writes in [earlier] * (self.calls - 1) + [last] * self.calls_after:
            buffers.restore(changed)
            for target, values in writes:
                target[...] = values
            start_ns = perf_counter_ns()
            call()
            times_us.append((perf_counter_ns() - start_ns) / 1000)
        copies = [read(index, span) for index, span in enumerate(self.watched)]
        return LastCall(
            times_us[-self.calls_after :], [on_the_host(copy).tobytes() for copy in copies]
        )


def _write_of(buffers: Buffers, patch: Patch, data: bytes) -> tuple[Any, Any]:
    """A view of the patch's places, and the values for them on the same device."""
    words: Any = bits(buffers.inputs(0)[patch.index].reshape(-1))
    target = words[patch.places.start : patch.places.stop : patch.places.step]
    values = np.frombuffer(data, f"int{8 * words.itemsize}")
    return target, values if isinstance(words, np.ndarray) else words.new_tensor(values.tolist())
