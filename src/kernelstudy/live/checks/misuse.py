"""Faults that a variant's values do not show: a wrong dtype, or changed or cached parameters.

Variants are checked against the *trusted callable*: the reference, or else the last variant.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output, own_outputs
from kernelstudy.live.calls.tensors import is_dense_torch, is_module
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.state import State, Values
from kernelstudy.live.timing.weights import laid_out_like, replaced
from kernelstudy.model.arrays import is_identical, is_near
from kernelstudy.model.dtypes import Array, dtype_of, is_float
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


@dataclass(frozen=True)
class _Change:
    """An in-place change to one kind of parameter, which a module's answer must follow."""

    what: str
    applies: Callable[[Any], bool]
    shift: float = 0  # added after the scaling by `_FACTOR`
    # Whether the right answer is still the same, from a result before the change and one after.
    is_same: Callable[[Array, Array], bool] = is_identical
    is_presumed: bool = False  # it is taken to matter, even if the trusted callable cannot show it


# In a new model, every gain is one and every bias zero, so a module that leaves them out gives the
# right answer. A later norm may cancel a bias, up to rounding, and then it may be left out.
_CHANGES = (
    _Change("weights", lambda x: x.ndim > 1 and bool(x.any()), is_presumed=True),
    _Change("gains", lambda x: x.ndim == 1 and bool((x == 1).all())),
    _Change("biases", lambda x: x.ndim == 1 and not x.any(), 0.5, partial(is_near, share=0.05)),
)


def stale_parameters(variant: Callee, trusted: TrustedCallable) -> Fault | None:
    """Fail a module that ignores an in-place change to its weights, such as an optimizer makes.

    Only a variant that is a module is tested, since `bench` must not change a closure's tensors.
    """
    for change in _CHANGES:
        if _ignores(change, variant, trusted) and _matters(change, trusted):
            message = f"kept its answer when its {change.what} were changed in place"
            return Fault("wrong", message, REARRANGED)
    return None


def _ignores(change: _Change, callee: Callee, trusted: TrustedCallable) -> bool:
    module: Any = getattr(callee.source, "__self__", callee.source)
    if not is_module(module) or callee.error or _stepped(callee, trusted):
        return False
    saved = (x for x in module.parameters() if ("values", id(x)) in trusted.state.start)
    with suppress(Exception):
        chosen = [x for x in saved if is_float(dtype_of(x)) and change.applies(x)]
        changed = partial(_changed, change, chosen, trusted.state)
        return bool(chosen) and _keeps_its_answer(callee, trusted, changed, is_identical)
    return False


def _matters(change: _Change, trusted: TrustedCallable) -> bool:
    """Whether the change alters the right answer.

    It does not if a later gain is zero, or if two scale factors cancel, as they may before an
    argmax. The trusted callable may be a closure, so it gets copies, and nothing is written.
    """
    held = (x.tensor for x in trusted.callee.holdings.tensors.values() if x.role == "parameter")
    with suppress(Exception):
        chosen = [x for x in held if is_dense_torch(x) and is_float(dtype_of(x))]
        if chosen := list(filter(change.applies, chosen)):
            copies = [laid_out_like(x, _FACTOR * x.detach() + change.shift) for x in chosen]
            changed = partial(replaced, chosen, copies)
            return not _keeps_its_answer(trusted.callee, trusted, changed, change.is_same)
    return change.is_presumed


def _keeps_its_answer(
    callee: Callee,
    trusted: TrustedCallable,
    within: Callable[[], AbstractContextManager[Any]],
    is_same: Callable[[Array, Array], bool],
) -> bool:
    returned = [x for x in own_outputs(callee, trusted.arguments) if x.place == "returned"]
    itself, values = replace(trusted, callee=callee, outputs=returned), trusted.arguments.values
    return bool(returned) and all(map(is_same, itself.run(values), itself.run(values, within)))


@contextmanager
def _changed(change: _Change, parameters: Sequence[Any], state: State) -> Iterator[None]:
    try:
        for parameter in parameters:
            with sys.modules["torch"].inference_mode(parameter.is_inference()):
                parameter.detach().mul_(_FACTOR).add_(change.shift)
        yield
    finally:
        kept = [cast(Values, state.start["values", id(x)]) for x in parameters]
        for values in kept:
            values.put_back()
        # Reset the version counters too. A cache that is keyed on them then sees a change, and
        # drops the changed weights.
        for values in kept:
            values.forget_writes()
