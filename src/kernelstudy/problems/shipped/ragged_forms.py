"""The ways to write an operator over ragged rows in torch. A baseline takes the fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernelstudy.model.problem import Shape
from kernelstudy.oracle.operator import Form

_MOST_PADDED_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class Reductions:
    lengths: Any
    sum: Callable[[Any], Any]  # from elements to rows
    max: Callable[[Any], Any]
    each: Callable[[Any], Any]  # from rows to elements


def _segment_reduce(torch: Any, x: Any, offsets: Any) -> Reductions:
    """Reduce by torch.segment_reduce. Each element finds its row by repeat_interleave."""
    lengths = offsets.diff()
    row = torch.repeat_interleave(lengths, output_size=len(x))

    def reduce(how: str) -> Callable[[Any], Any]:
        return lambda terms: torch.segment_reduce(terms, how, offsets=offsets, unsafe=True)

    return Reductions(lengths, reduce("sum"), reduce("max"), lambda y: y.index_select(0, row))


def _scatter(torch: Any, x: Any, offsets: Any) -> Reductions:
    """Reduce by scatters.

    Each element finds its row by a binary search, which Inductor can fuse.
    """
    places = torch.arange(len(x), dtype=offsets.dtype, device=x.device)
    # Search all offsets: on CUDA, torch 2.11's Inductor ignores the start of a slice like [1:].
    row, count = torch.bucketize(places, offsets, right=True) - 1, len(offsets) - 1
    return Reductions(
        offsets.diff(),
        lambda terms: x.new_zeros(count).index_add(0, row, terms),
        lambda terms: x.new_full((count,), -torch.inf).scatter_reduce(0, row, terms, "amax"),
        lambda y: y.index_select(0, row),
    )


def forms(by_reductions: Callable[..., Any], of_nested: Callable[..., Any]) -> dict[str, Form]:
    """The three torch versions of an operator, by name, from two ways to write it.

    `by_reductions` takes `Reductions` and float32 values, and `of_nested` takes a nested tensor.
    """

    def reduced(reductions: Callable[..., Reductions], torch: Any, shape: Shape, dtype: str) -> Any:
        def form(values: Any, offsets: Any, *scalars: float) -> Any:
            x = values.float()
            return by_reductions(reductions(torch, x, offsets), x, *scalars).to(values.dtype)

        return form

    def nested(torch: Any, shape: Shape, dtype: str) -> Any:
        rows, longest = shape
        if rows * longest > _MOST_PADDED_ELEMENTS:
            raise NotImplementedError("torch would pad every row to the longest, in over 1 GiB")

        def form(values: Any, offsets: Any, *scalars: float) -> Any:
            nest = torch.nested.nested_tensor_from_jagged
            given = nest(values[:, None], offsets, min_seqlen=0, max_seqlen=longest)
            return of_nested(given, *scalars).values()[:, 0]

        return form

    return {
        "torch": partial(reduced, _segment_reduce),
        "scatter": partial(reduced, _scatter),
        "nested": nested,
    }
