"""The oracle for a reference that calls `torch.multinomial`: the probability of each index.

The reference runs with each draw replaced by a unique large integer, a *marker*. The marker's
position in the output shows which element that draw decides.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.seeding import seeded
from kernelstudy.base.frameworks.torch_calls import intercepting
from kernelstudy.method.checksum import checksum
from kernelstudy.method.odds import Odds
from kernelstudy.method.ties import Selection
from kernelstudy.model.dtypes import Array, on_the_host
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.operator import Bounded, Reference, Rows
from kernelstudy.problems.files.reference import call_of

_FIRST_MARKER = 1 << 30  # beyond any index, and within int32
# The relative error allowed in a threshold such as top-p's. It covers a float32 sum of 2^18 terms.
_ROUNDING = 2.0**-10
_KEPT_SETS = 4  # odds are cached for this many sets of inputs, since the rounds reuse those sets


def chances_of(function: Callable[..., Any], given: Sequence[Any]) -> Array | None:
    """For each element of the one output, the chance of each index.

    The result is None unless `function`'s only randomness is multinomial draws, returned unchanged.
    """
    import torch

    drawn_from: list[Array] = []

    def marked(input: Any, num_samples: int, replacement: bool = False, **_: Any) -> Any:
        if num_samples > 1 and not replacement:
            raise ValueError("these draws depend on each other")
        first, rows = _FIRST_MARKER + len(drawn_from), torch.atleast_2d(input).double()
        rows = (rows / rows.sum(1, keepdim=True)).float().numpy()
        drawn_from.extend(row for row in rows for _ in range(num_samples))
        return torch.arange(first, _FIRST_MARKER + len(drawn_from)).view(*input.shape[:-1], -1)

    def mark(called: Any, /, *args: Any, **kwargs: Any) -> Any:
        draws = called in (torch.multinomial, torch.Tensor.multinomial)
        return (marked if draws else called)(*args, **kwargs)

    with seeded(0), torch.no_grad(), intercepting(mark):
        before = torch.get_rng_state()
        copies = [x.clone() if torch.is_tensor(x) else x for x in given]
        try:
            (output,) = Call(()).results(function, copies)
        except (RuntimeError, IndexError, ValueError):  # as when `function` indexes with a marker
            return None
        if output.is_floating_point() or not torch.equal(before, torch.get_rng_state()):
            return None
    values = output.reshape(-1).tolist()
    markers = sorted(value - _FIRST_MARKER for value in values if value >= _FIRST_MARKER)
    if markers != list(range(len(drawn_from))) or min(values, default=-1) < 0:
        return None
    # An index that is no marker was not drawn, as in a greedy row. It gets the probability 1.
    certain = [value + 1 for value in values if value < _FIRST_MARKER]
    chances = np.zeros((len(values), max([*certain, *map(len, drawn_from)])), np.float32)
    for row, value in zip(chances, values, strict=True):
        if value < _FIRST_MARKER:
            row[value] = 1
        else:
            own = drawn_from[value - _FIRST_MARKER]
            row[: len(own)] = own
    return chances


def odds_of(function: Callable[..., Any], given: Sequence[Any]) -> Odds:
    """Each index's probability. An index is also `allowed` if rounding or a tie could admit it."""
    import torch

    if (chances := chances_of(function, given)) is None:
        raise InputError("on some inputs, the reference does not return its draws unchanged.")
    most = chances.copy()
    for moved in _moved(given):
        if (other := chances_of(function, moved)) is not None and other.shape == most.shape:
            np.maximum(most, other, out=most)
    floats = (x for x in given if torch.is_tensor(x) and x.is_floating_point())
    for scores in (x for x in floats if x.numel() == most.size):
        for row, own in zip(most, scores.double().reshape(most.shape).numpy(), strict=True):
            groups, highest = np.unique(own, return_inverse=True)[1], np.zeros_like(row)
            np.maximum.at(highest, groups, row)
            row[:] = highest[groups]
    return Odds(chances, most > 0, float((most - chances).sum(1, dtype=np.float64).mean()))


def _moved(given: Sequence[Any]) -> Iterator[list[Any]]:
    """The arguments, with each float in turn scaled a little up and a little down."""
    import torch

    for place, x in enumerate(given):
        if isinstance(x, float) or (torch.is_tensor(x) and x.is_floating_point()):
            step = max(_ROUNDING, torch.finfo(torch.as_tensor(x).dtype).eps)
            for factor in (1 - step, 1 + step):
                yield [*given[:place], x * factor, *given[place + 1 :]]


@dataclass(frozen=True)
class Sampling:
    """The reference for a `function` that may sample. A case that does not sample uses `plain`."""

    function: Callable[..., Any]
    plain: Reference
    _kept: dict[object, Odds] = field(default_factory=dict, init=False)

    def as_reference(self) -> Reference:
        return replace(
            self.plain, bounded=self._bounded, selections=self._selections, odds=self._odds
        )

    def _odds(self, rows: Rows) -> Odds:
        from kernelstudy.oracle.measured.of_torch import tensors

        if (key := (rows.problem, checksum(*rows.inputs))) not in self._kept:
            if len(self._kept) == _KEPT_SETS:
                del self._kept[next(iter(self._kept))]
            call = call_of(rows.problem, list(map(on_the_host, rows.inputs)))
            self._kept[key] = odds_of(self.function, tensors(call))
        return self._kept[key]

    def _bounded(self, rows: Rows) -> Sequence[Bounded]:
        """Give each row's likeliest index as its exact value.

        `_selections` then makes every other index that can be drawn pass too, as a tie.
        """
        if not rows.problem.samples:
            return self.plain.bounded(rows)
        likeliest = self._odds(rows).chances.argmax(1)
        return [(likeliest, np.zeros(len(likeliest)))]

    def _selections(self, rows: Rows) -> Sequence[Selection]:
        if not rows.problem.samples:
            return list(self.plain.selections(rows))
        scores = self._odds(rows).allowed.astype(np.int64)
        others = "another index that the reference can draw"
        return [Selection(scores, 1, np.ones_like(scores[:, :1]), others=others)]
