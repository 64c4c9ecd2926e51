"""Make a problem's inputs: from a seed, a file, the operator's own code, or the caller."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.method import seeded
from kernelstudy.model.arrays import copied, device_of, flat, moved_to, tiled
from kernelstudy.model.dtypes import Array, stored_as
from kernelstudy.model.problem import Operand, Problem, Read
from kernelstudy.model.rules import CURRENT
from kernelstudy.oracle.input_files import read_stored
from kernelstudy.oracle.operator import Operator
from kernelstudy.oracle.rearranging import movable, rearranged

# Limits on the cache of input sets that the operator generated. The newest set is always kept.
_KEPT_SETS, _KEPT_GPU_BYTES, _KEPT_HOST_SHARE = 6, 1 << 30, 1 / 8


@dataclass
class Inputs:
    """Makes a problem's inputs. Each `key` gives another set of values, and always the same one.

    Whole results are checked on the set whose key is the protocol's seed. `operator` is needed only
    for inputs that the operator makes or was given.
    """

    problem: Problem
    sources: Path = Path()
    operator: Operator | None = None
    device: str = ""  # the torch device on which values are made and checked; "" for NumPy
    # The generator's version; an audit passes the one that the run used.
    rule: int = CURRENT.generator
    _generated: dict[object, dict[int, Array]] = field(default_factory=dict, init=False)
    _pools: dict[int, Array] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for values in self.operator.given.values() if self.operator else ():
            self.device = device_of(values)

    @cached_property
    def given(self) -> dict[int, Array]:
        """The inputs from a file or a caller, which no key changes: flat, and by position."""
        if self.operator and self.operator.given:
            return {index: array.reshape(-1) for index, array in self.operator.given.items()}
        return {
            index: self._placed(index, np.array(read_stored(file, x.source.tensor)), self.device)
            for index, x in enumerate(self.problem.inputs)
            if x.source.kind == "file"
            for file in [self.sources / x.source.file]
        }

    def _placed(self, index: int, values: Array, device: str) -> Array:
        return moved_to(stored_as(flat(values), self.problem.inputs[index].dtype), device)

    @cached_property
    def movable(self) -> list[int]:
        """The places of the given inputs that a check may rearrange."""
        if self.operator and not self.operator.may_rearrange:
            return []
        inputs = self.problem.inputs
        own = {index: values for index, values in self.given.items() if not inputs[index].shared}
        return movable(own, any(not inputs[index].shared for index in self.drawn))

    @property
    def drawn(self) -> list[int]:
        """The positions of the inputs whose values differ from key to key."""
        return [index for index in range(len(self.problem.inputs)) if index not in self.given]

    @property
    def have_structure(self) -> bool:
        """Whether the operator makes an input, so that rows from two keys' sets cannot be mixed.

        Such an input may have structure across its rows, as sorted values do.
        """
        return any(self.problem.inputs[index].source.kind == "operator" for index in self.drawn)

    @property
    def are_dear(self) -> bool:
        """Whether it is slow to give a few rows new values, or to compute their exact results."""
        is_derived = self.operator is not None and self.operator.reference.is_derived
        return self.problem.rows == 1 or self.have_structure or not is_derived

    def arrays(self, key: object) -> list[Array]:
        """Each whole input, in its shape."""
        read = self.reader(key)
        return [
            copied(read(i, x.whole)).reshape(x.shape) for i, x in enumerate(self.problem.inputs)
        ]

    def period(self, key: object, index: int) -> Array:
        """An input's values up to where they start to repeat, or all of them if they never do."""
        operand = self.problem.inputs[index]
        repeats = operand.source.kind in ("normal", "uniform")
        return self.reader(key)(index, operand.whole[: seeded.PERIOD if repeats else None])

    def reader(self, key: object) -> Read:
        """A function that gives a range of any input's flat elements, for the set `key`."""

        def read(index: int, span: range) -> Array:
            if index in self.given:
                return self.given[index][span.start : span.stop]
            if self.problem.inputs[index].source.kind == "operator":
                return moved_to(self.generated(key)[index][span.start : span.stop], self.device)
            part = seeded.period_at(span, (key, index))
            if len(span) < seeded.PERIOD:  # a short span does not need the whole pool on the device
                return moved_to(
                    _pool_part(self.problem.inputs[index], part, self.rule), self.device
                )
            return tiled(self._pool(index)[part], len(span))

        return read

    def _pool(self, index: int) -> Array:
        """The pool of seeded values that a large input repeats. It is copied to the device once."""
        if index not in self._pools:
            pool = _pool_part(self.problem.inputs[index], slice(None), self.rule)
            self._pools[index] = moved_to(pool, self.device)
        return self._pools[index]

    def rearranged(self, key: object, places: Iterable[int], turn: int) -> Read:
        """Like `reader`, but the given inputs at `places` are in another order, which `turn` picks.

        These values are never timed.
        """
        inputs, read = self.problem.inputs, self.reader(key)
        moved = {at: rearranged(self.given[at], inputs[at].shape, turn) for at in places}
        return lambda at, span: moved[at][span.start : span.stop] if at in moved else read(at, span)

    def generated(self, key: object) -> dict[int, Array]:
        """The flat inputs that the operator makes for the set `key`, which may take seconds."""
        if key not in self._generated:
            assert self.operator and self.operator.generate
            set_bytes = sum(
                x.size_bytes for x in self.problem.inputs if x.source.kind == "operator"
            )
            while len(self._generated) > min(_KEPT_SETS, self._room_bytes() // max(1, set_bytes)):
                del self._generated[next(iter(self._generated))]
            plain = partial(seeded_input, self.problem, key)
            made = self.operator.generate(self.problem, plain, seeded.draw(1 << 63, key))
            # Rounds cycle through three sets. If they would not all fit in _KEPT_GPU_BYTES, leave
            # each set on the device that made it, since an upload is far quicker than generating on
            # the host again.
            stays = 2 * set_bytes > _KEPT_GPU_BYTES
            self._generated[key] = {
                at: self._placed(at, values, device_of(values) if stays else self.device)
                for at, values in made.items()
            }
        return self._generated[key]

    def _room_bytes(self) -> float:
        kept = (values for made in self._generated.values() for values in made.values())
        on_a_gpu = any(device_of(values).startswith("cuda") for values in kept)
        return _KEPT_GPU_BYTES if on_a_gpu else _KEPT_HOST_SHARE * usable_memory_bytes()


def seeded_input(problem: Problem, key: object, index: int) -> Array:
    """An input's whole seeded values, even if a file or the operator will replace them."""
    operand = problem.inputs[index]
    period = _pool_part(operand, seeded.period_at(operand.whole, (key, index)))
    return tiled(period, operand.size).reshape(operand.shape)


def _pool_part(operand: Operand, part: slice, rule: int = CURRENT.generator) -> Array:
    return seeded.pool_part(operand.dtype, operand.source.low, operand.source.high, part, rule)
