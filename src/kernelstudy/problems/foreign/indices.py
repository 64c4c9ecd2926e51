"""Valid offsets, page tables and lengths, for a definition whose workload does not give them.

The format states little about them, so they are guessed from constraints, axes and conventional
input names.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Shape
from kernelstudy.problems.foreign.schema import Definition

_INDICES = r"(.*_)?(indices|ids|positions|tables?)"
_OF_TOKENS = r"(sparse|token|slot)_.*"  # indices that count a paged cache's tokens, not its pages
_LAST_PAGE = r"(.*_)?last_page_lens?"
_LENGTHS = r"(.*_)?(seq_?|context_|kv_)lens"
_PADDING, _NAMES_PADDING = -1, r"(?i)(?<!\S)-1\b.*pad|pad.* -1\b"  # finds "-1 is padding"


@dataclass(frozen=True)
class Indices:
    definition: Definition
    sizes: Mapping[str, int]  # every axis's size

    def draw(self, seed: int) -> dict[str, Array]:
        """Values for the index inputs, by name. The seed orders the sequences and picks pages.

        The sequences' lengths depend on the sizes alone, so every draw is the same amount of work.
        """
        rng, lengths = np.random.default_rng(seed), self._lengths()
        orders = {n: rng.permutation(n) for n in sorted(set(map(len, lengths.values())))}
        found = {name: x[orders[len(x)]] for name, x in lengths.items()}
        for name in found:
            if name in self._totals:
                found[name] = np.cumsum([0, *found[name]])
            else:  # some definitions declare one more length than there are sequences
                found[name] = np.resize(found[name], self._shape(name))
        if self._pool:
            found |= {name: self._into_pool(name, rng) for name in self._named(_INDICES)}
        return found

    @property
    def packed(self) -> list[str]:
        """The index inputs that pack several bit fields into an element, and so cannot be drawn."""
        said = {x: self.definition.inputs[x].description or "" for x in self._named(_INDICES)}
        return [name for name, text in said.items() if re.search(r"(?i)\bbits\b", text)]

    def _named(self, pattern: str) -> list[str]:
        return [
            name
            for name, x in self.definition.inputs.items()
            if x.shape and x.dtype in ("int32", "int64") and re.fullmatch(pattern, name)
        ]

    def _axes(self, name: str) -> list[str]:
        return self.definition.inputs[name].shape or []

    def _shape(self, name: str) -> Shape:
        return self.definition.inputs[name].sized(self.sizes)

    @cached_property
    def _totals(self) -> dict[str, str]:
        """For each input of offsets, the axis in its constraint `offsets[-1] == axis`."""
        found = {}
        for constraint in self.definition.constraints or ():
            sides = [side.strip().removesuffix(".item()") for side in constraint.split("==")]
            for axis, last in (sides, sides[::-1]) if len(sides) == 2 else ():
                if axis in self.sizes and last.endswith("[-1]"):
                    found[last.removesuffix("[-1]")] = axis
        return {n: found[n] for n in self._named(".*") if n in found and len(self._axes(n)) == 1}

    @cached_property
    def _pool(self) -> int:
        """The size of the cache that indices point into, or 0 if there is none.

        It is the size of the first variable axis, such as `num_pages`, that leads an input's shape.
        The axes of integer inputs and of the first output are skipped, as are those in `_totals`.
        """
        integers = [axis for name in self._named(".*") for axis in self._axes(name)]
        own = {*integers, *(next(iter(self.definition.outputs.values())).shape or ())}
        own |= set(self._totals.values())
        variable = {name for name, axis in self.definition.axes.items() if axis.type == "var"}
        firsts = (x.shape[0] for x in self.definition.inputs.values() if x.shape)
        return next((self.sizes[axis] for axis in firsts if axis in variable - own), 0)

    @property
    def _page_size(self) -> int:
        return self.sizes.get("page_size", self.sizes.get("block_size", 1))

    def _lengths(self) -> dict[str, Array]:
        """The sequences' lengths, by the name of each input that holds offsets or lengths.

        The first input of offsets is taken to be for the queries, and later ones for the keys.
        Where the sizes allow it, a sequence has a key for each query, as a causal mask needs.
        """
        rng, found = np.random.default_rng(0), dict[str, Array]()
        paged = {axis for name in self._named(_INDICES) for axis in self._axes(name)}
        queries: Array = np.ones(1, int)
        in_last_page = queries
        for name, axis in self._totals.items():
            if (count := self._shape(name)[0] - 1) < 1:
                raise ValueError(f"{name} holds offsets, so {self._axes(name)[0]} is at least 2")
            tokens, unit = np.resize(queries, count), self._page_size if axis in paged else 1
            found[name] = _split(self.sizes[axis], np.maximum(1, -(-tokens // unit)), rng)
            if axis in paged:
                in_last_page = np.clip(tokens - (found[name] - 1) * unit, 1, unit)
            elif len(found) == 1:
                queries = found[name]
        for name in self._named(_LAST_PAGE):
            least = in_last_page if self._totals else np.ones(self._shape(name)[0], int)
            found[name] = rng.integers(least, self._page_size + 1)
        for table in self._named(r".*_tables?")[:1]:
            most = self._shape(table)[-1] * self._page_size
            for name in self._named(_LENGTHS):
                found.setdefault(name, rng.integers(1, most + 1, self._shape(name)[0]))
        return found

    def _into_pool(self, name: str, rng: np.random.Generator) -> Array:
        """Random indices into the KV cache, without repeats unless the cache is too small.

        Page indices are distinct over the whole tensor, and token indices within each row.
        """
        shape, of_tokens = self._shape(name), re.fullmatch(_OF_TOKENS, name)
        pool = self._pool * (self._page_size if of_tokens else 1)
        width = shape[-1] if of_tokens else math.prod(shape)
        rows = np.empty((math.prod(shape) // max(1, width), width), int)
        for row in rows:
            row[:] = np.resize(rng.choice(pool, min(pool, width), replace=False), width)
        if re.search(_NAMES_PADDING, self.definition.inputs[name].description or ""):
            rows[:, max(1, min(pool, width - 1)) :] = _PADDING
        return rows.reshape(shape)


def _split(total: int, least: Array, rng: np.random.Generator) -> Array:
    """Split `total` into random parts, each at least its entry of `least`.

    If `total` is too small for that, each part is at least 1, or failing that at least 0.
    """
    floor = next(x for x in (least, np.ones_like(least), 0 * least) if x.sum() <= total)
    parts: Array = floor + rng.multinomial(total - floor.sum(), rng.dirichlet(np.ones(len(least))))
    return parts
