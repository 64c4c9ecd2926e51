"""Find the scores behind each top-k, sort or argmax in `bench`, so that any tied index passes.

A *selection* is one such operation, with its scores. `trusted` is the callable that variants are
checked against.
"""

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
    """The selections traced in a torch callable, and then guesses: each input, along each axis."""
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
    # Without float64, no score's error can be measured. So keep only the top-ks with sorted=False,
    # whose picks may then come in any order. An index may differ from the trusted callable's only
    # where its score is tied, or where it changed when the inputs were randomly perturbed.
    found = selections(function, call, trusted.arguments.device, of_torch.evaluate)
    unordered = (x for x in found if not x.is_ordered)
    return [replace(x, slack=x.slack and partial(_unbounded, x.scores)) for x in unordered]


def _unbounded(scores: Array) -> Array:
    slack: Array = namespace(scores).full_like(scores, math.inf)
    return slack
