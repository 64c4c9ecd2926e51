"""Faults that a variant's values do not show: a wrong dtype, or changed or cached parameters."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output, own_outputs
from kernelstudy.live.calls.tensors import is_module
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.state import State, Values
from kernelstudy.model.arrays import is_identical
from kernelstudy.model.dtypes import dtype_of, is_float
from kernelstudy.model.records import REARRANGED, Fault

_FACTOR = -0.75  # scales the weights; negative, since a later norm would cancel a positive factor


def other_dtype(variant: Callee, outputs: Sequence[Output], dtypes: Sequence[str]) -> Fault | None:
    for output, wanted in zip(outputs, dtypes, strict=False):
        got, _ = variant.returned.get(output.path, (wanted, ()))
        if output.place == "returned" and got != wanted:
            message = f"returned {output.name} in the wrong dtype"
            return Fault("wrong", message, got=got, exact=wanted)
    return None


def changed_parameter(variant: Callee, trusted: TrustedCallable) -> Fault | None:
    """Fail a variant that changes a parameter, unless what it is checked against does so too."""
    if _stepped(trusted.callee, trusted) or not (stepped := _stepped(variant, trusted)):
        return None
    return Fault("input", f"changed the parameter {stepped[0]}")


def _stepped(callee: Callee, trusted: TrustedCallable) -> list[str]:
    written = (x for x in own_outputs(callee, trusted.arguments) if x.place == "written")
    return [x.name for x in written if x.held and x.held.role == "parameter"]


def stale_parameters(variant: Callee, trusted: TrustedCallable) -> Fault | None:
    """Fail a module that ignores an in-place change to its weights, such as an optimizer makes.

    Only a variant that is a module is tested, since `bench` must not change a closure's tensors.
    """
    if _ignores_its_matrices(variant, trusted):
        message = "kept its answer when its weights were changed in place"
        return Fault("wrong", message, REARRANGED)
    return None


def _ignores_its_matrices(callee: Callee, trusted: TrustedCallable) -> bool:
    module: Any = getattr(callee.source, "__self__", callee.source)
    if not is_module(module) or callee.error or _stepped(callee, trusted):
        return False
    matrices = [
        x
        for x in module.parameters()
        if x.ndim > 1 and is_float(dtype_of(x)) and ("values", id(x)) in trusted.state.start
    ]
    returned = [x for x in own_outputs(callee, trusted.arguments) if x.place == "returned"]
    if not matrices or not returned:
        return False
    itself, values = replace(trusted, callee=callee, outputs=returned), trusted.arguments.values
    with suppress(Exception):
        before = itself.run(values)
        after = itself.run(values, within=partial(_scaled, matrices, trusted.state))
        return all(map(is_identical, before, after)) and any(bool(x.any()) for x in matrices)
    return False


@contextmanager
def _scaled(matrices: Sequence[Any], state: State) -> Iterator[None]:
    try:
        for matrix in matrices:
            with sys.modules["torch"].inference_mode(matrix.is_inference()):
                matrix.detach().mul_(_FACTOR)
        yield
    finally:
        kept = [cast(Values, state.start["values", id(matrix)]) for matrix in matrices]
        for values in kept:
            values.put_back()
        # Reset the version counters too. A cache that is keyed on them then sees a change, and
        # drops the scaled weights.
        for values in kept:
            values.forget_writes()
