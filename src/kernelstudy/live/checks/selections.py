"""The scores that the indices in a result of `bench` point at, so that any tied one may pass."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from kernelstudy.live.checks.bounds import Bounds, uncompiled
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.method.ties import Selection, of_inputs
from kernelstudy.model.arrays import namespace
from kernelstudy.model.dtypes import Array
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.operator import Rows


def selections_of(trusted: TrustedCallable, bounds: Bounds, rows: Rows) -> Iterable[Selection]:
    """Those that a torch callable is seen to make, and then the guesses that fit any callable."""
    traced = []
    if trusted.arguments.library == "torch":
        with suppress(Exception):  # it may refuse rearranged values, or memory may run out
            traced = _traced(trusted, bounds, Call(rows.inputs, trusted.mutated))
    return chain(traced, of_inputs(rows.inputs))


def _traced(trusted: TrustedCallable, bounds: Bounds, call: Call) -> list[Selection]:
    from kernelstudy.oracle.measured import of_torch
    from kernelstudy.oracle.measured.selections import selections

    def function(*tensors: Any) -> list[Any]:
        with uncompiled():
            return trusted.call(*tensors)

    if bounds.is_from_float64:
        return selections(function, call, trusted.arguments.device)
    # Without float64, no score's error can be measured. So this only frees the order of a top-k,
    # and an index may differ only where it is tied, or where the nudged runs changed it.
    found = selections(function, call, trusted.arguments.device, of_torch.evaluate)
    unordered = (x for x in found if not x.is_ordered)
    return [replace(x, slack=x.slack and partial(_unbounded, x.scores)) for x in unordered]


def _unbounded(scores: Array) -> Array:
    slack: Array = namespace(scores).full_like(scores, math.inf)
    return slack
