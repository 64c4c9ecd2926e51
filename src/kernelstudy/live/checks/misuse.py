"""Faults that a variant's values do not show: a wrong dtype, or changed or cached parameters.

Variants are checked against the *trusted callable*: the reference, or else the last variant.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output, own_outputs
from kernelstudy.live.calls.tensors import is_dense_torch, is_module
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.state import State, Values
from kernelstudy.live.timing.weights import laid_out_like, replaced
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
    """Fail a variant that changes a parameter, unless the trusted callable changes one too."""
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
    if _ignores_its_matrices(variant, trusted) and not _is_invariant(trusted):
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
    with suppress(Exception):
        scaled = partial(_scaled, matrices, trusted.state)
        return any(bool(x.any()) for x in matrices) and _keeps_its_answer(callee, trusted, scaled)
    return False


def _is_invariant(trusted: TrustedCallable) -> bool:
    """Whether the right answer stays the same when the trusted callable's matrices are scaled.

    That happens if a later gain is zero, or if two scale factors cancel, as they may before an
    argmax. The trusted callable may be a closure, so it gets scaled copies, and nothing is written.
    """
    held = (x.tensor for x in trusted.callee.holdings.tensors.values() if x.role == "parameter")
    matrices = [x for x in held if is_dense_torch(x) and x.ndim > 1 and is_float(dtype_of(x))]
    with suppress(Exception):
        copies = [laid_out_like(x, _FACTOR * x.detach()) for x in matrices]
        scaled = partial(replaced, matrices, copies)
        return bool(matrices) and _keeps_its_answer(trusted.callee, trusted, scaled)
    return False


def _keeps_its_answer(
    callee: Callee, trusted: TrustedCallable, within: Callable[[], AbstractContextManager[Any]]
) -> bool:
    returned = [x for x in own_outputs(callee, trusted.arguments) if x.place == "returned"]
    itself, values = replace(trusted, callee=callee, outputs=returned), trusted.arguments.values
    return bool(returned) and all(map(is_identical, itself.run(values), itself.run(values, within)))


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
