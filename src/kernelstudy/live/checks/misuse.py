"""Faults that a variant's values do not show: a wrong dtype, or changed or cached parameters.

Variants are checked against the *trusted callable*: the reference, or else the last variant.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast

from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output, own_outputs
from kernelstudy.live.calls.tensors import is_dense_torch, is_module
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.state import State, Values
from kernelstudy.live.timing.weights import laid_out_like, replaced
from kernelstudy.method.judging import Expected
from kernelstudy.model.arrays import flat, is_identical
from kernelstudy.model.dtypes import dtype_of, is_float
from kernelstudy.model.records import REARRANGED, Fault

_FACTOR = -0.75  # scales the weights; negative, since a later norm would cancel a positive factor
_FAR_BOUNDS = 2  # a right answer must move when the exact one moves by more than twice its bound
_Kind: TypeAlias = Callable[[Any], bool]  # whether a parameter is of some kind, such as a matrix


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


def stale_parameters(
    variant: Callee, trusted: TrustedCallable, expected: Sequence[Expected]
) -> Fault | None:
    """Fail a module that ignores an in-place change to its matrices, such as an optimizer makes.

    `expected` has the right values and bounds of the trusted callable's outputs.
    """
    if not _ignores(_is_matrix, variant, trusted):
        return None
    if _matter(_is_matrix, trusted, expected) is False:
        return None
    return Fault("wrong", "kept its answer when its weights were changed in place", REARRANGED)


def unused_defaults(
    variant: Callee, trusted: TrustedCallable, expected: Sequence[Expected]
) -> Iterator[str]:
    """Yield a caution if a module ignores its gains or biases, while they are ones or zeros.

    That is no failure: it may have folded them into other weights, which gives the same answer.
    """
    for what, value, word in (("gains", 1, "ones"), ("biases", 0, "zeros")):
        kind = partial(_is_vector_of, value)
        if _ignores(kind, variant, trusted) and _matter(kind, trusted, expected):
            yield (
                f"'{variant.name}' does not use its {what}, which are still all {word}, so leaving "
                "them out would pass too: load trained weights"
            )


def _is_matrix(parameter: Any) -> bool:
    return parameter.ndim > 1 and bool(parameter.any())


def _is_vector_of(value: float, parameter: Any) -> bool:
    return parameter.ndim == 1 and len(parameter) > 0 and bool((parameter == value).all())


def _other_values(parameter: Any) -> Any:
    """The parameter times `_FACTOR`. Zeros become a wave, since a norm would cancel a constant."""
    if parameter.any():
        return _FACTOR * parameter.detach()
    return sys.modules["torch"].arange(len(parameter)).cos().to(parameter)


def _ignores(kind: _Kind, callee: Callee, trusted: TrustedCallable) -> bool:
    """Whether a module returns the same bits after its parameters of this kind are changed.

    It is False of anything but a module, since `bench` must not change a closure's tensors.
    """
    module: Any = getattr(callee.source, "__self__", callee.source)
    if not is_module(module) or callee.error or _stepped(callee, trusted):
        return False
    returned = [x for x in own_outputs(callee, trusted.arguments) if x.place == "returned"]
    itself, values = replace(trusted, callee=callee, outputs=returned), trusted.arguments.values
    saved = (x for x in module.parameters() if ("values", id(x)) in trusted.state.start)
    with suppress(Exception):
        if returned and (chosen := [x for x in saved if is_float(dtype_of(x)) and kind(x)]):
            changed = partial(_changed, chosen, trusted.state)
            return all(map(is_identical, itself.run(values), itself.run(values, changed)))
    return False


def _matter(kind: _Kind, trusted: TrustedCallable, expected: Sequence[Expected]) -> bool | None:
    """Whether changing these parameters moves the right answer past its bounds. None if unknown.

    It does not if a later gain is tiny, or if two scale factors cancel, as they may before an
    argmax. The trusted callable may be a closure, so it gets copies, and nothing is written.
    """
    held = (x.tensor for x in trusted.callee.holdings.tensors.values() if x.role == "parameter")
    with suppress(Exception):
        if chosen := [x for x in held if is_dense_torch(x) and is_float(dtype_of(x)) and kind(x)]:
            copies = [laid_out_like(x, _other_values(x)) for x in chosen]
            results = trusted.run(trusted.arguments.values, partial(replaced, chosen, copies))
            return any(
                output.place == "returned" and one.judge(flat(got)).worst > _FAR_BOUNDS
                for output, one, got in zip(trusted.outputs, expected, results, strict=False)
            )
    return None


@contextmanager
def _changed(parameters: Sequence[Any], state: State) -> Iterator[None]:
    try:
        for parameter in parameters:
            with sys.modules["torch"].inference_mode(parameter.is_inference()):
                parameter.detach().copy_(_other_values(parameter))
        yield
    finally:
        kept = [cast(Values, state.start["values", id(x)]) for x in parameters]
        for values in kept:
            values.put_back()
        # Reset the version counters too. A cache that is keyed on them then sees a change, and
        # drops the changed weights.
        for values in kept:
            values.forget_writes()
