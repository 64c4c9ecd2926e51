"""Work out what is checked in one case of `bench`, and against what.

Variants are checked against the *trusted callable*: the reference, or else the last variant.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernelstudy.base.errors import InputError
from kernelstudy.live.calls.arguments import Arguments
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output, paired
from kernelstudy.live.checks import misuse
from kernelstudy.live.checks.bounds import bounds_of
from kernelstudy.live.checks.problem import NOTHING, Expectations, problem_of, unchecked_operator
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.options import Options
from kernelstudy.live.state import State
from kernelstudy.live.timing import settings
from kernelstudy.method.judging import Expected
from kernelstudy.model.arrays import flat
from kernelstudy.model.dtypes import Array, dtype_of, is_float
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.model.records import Fault
from kernelstudy.oracle.blind_spots import differ_at_random
from kernelstudy.oracle.operator import Operator
from kernelstudy.report.wording import some_of

_NOTHING_TO_CHECK = (
    "{who} returns no tensor, and changes none that can be seen. Return what it computes, or pass "
    "check=False"
)
_UNREPEATABLE = (
    "{who} gives other results each time, even from the same state. Let it draw from a generator "
    "that it holds, or pass check=False"
)


@dataclass
class Checks:
    """What is checked in one case, and the faults and cautions that the first calls found."""

    problem: Problem
    operator: Operator
    against: Callee | None = None  # the trusted callable, or None if nothing is checked
    outputs: Mapping[str, Sequence[Output]] = field(default_factory=dict)  # by variant
    faults: Mapping[str, Fault] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    cannot_tell: Sequence[str] = ()


def no_checks(name: str, last: Callee, arguments: Arguments, why: str = "") -> Checks:
    problem = problem_of(name, arguments, [NOTHING], (), None)
    reasons = [why.format(who=last.label)] if why else []
    return Checks(problem, unchecked_operator(arguments), cannot_tell=reasons)


def checks_of(
    name: str,
    last: Callee,
    variants: Sequence[Callee],
    arguments: Arguments,
    state: State,
    options: Options,
) -> Checks:
    pairing = paired(last, variants, arguments, state)
    if not pairing.wanted and not last.overwrites:
        return no_checks(name, last, arguments, _NOTHING_TO_CHECK)
    grad_mode = {key: value for key, value in settings.current().items() if key == "grad"}
    trusted = TrustedCallable(last, pairing.wanted, arguments, state, grad_mode)
    try:
        own = trusted.run(arguments.values)
    except TypeError as error:
        raise InputError(f"bench: a result of {last.label} cannot be checked: {error}.") from error
    if not options.tolerance and _is_unrepeatable(trusted, own):
        return no_checks(name, last, arguments, _UNREPEATABLE)
    dtypes = _agreed_dtypes(trusted, own, variants, pairing.by_variant)
    outputs = [
        Operand(output.name, tuple(values.shape), dtype, "output")
        for output, values, dtype in zip(pairing.wanted, own, dtypes, strict=False)
    ]
    bounds = bounds_of(trusted, own, dtypes, options.tolerance)
    pairs = zip(outputs, bounds.results, strict=False)
    expected = [Expected(x, 0, flat(one.exact), flat(one.bound)) for x, one in pairs]
    faults = {
        x.name: fault
        for x in variants
        if (fault := _misuse(x, trusted, pairing.by_variant[x.name], expected, options))
    }
    expectations = Expectations(trusted, bounds)
    doubts, cannot_tell = list(bounds.doubts), []
    for variant in variants if options.vary else ():
        doubts += misuse.unused_defaults(variant, trusted, expected)
    if unseen := expectations.unseen_steps(expected):
        why = f"what is written to {some_of(unseen, 0)} is within rounding of what was there"
        if len(unseen) == len(own):
            cannot_tell.append(f"{why}. Take a larger step, or start from other values")
        else:
            doubts.append(f"A variant could skip part of its step, since {why}")
    if pairing.left_out:
        doubts.append(
            "These were not checked, since some variant has no tensor that starts with the same "
            f"values: {some_of(pairing.left_out, 0)}"
        )
    return Checks(
        problem_of(name, arguments, outputs, last.overwrites, options.tolerance, last.is_random),
        expectations.operator(options.vary),
        last,
        pairing.by_variant,
        faults,
        doubts,
        cannot_tell,
    )


def _is_unrepeatable(trusted: TrustedCallable, own: Sequence[Array]) -> bool:
    """Whether two calls from the same state differ by more than rounding.

    A gradient that should be zero is pure rounding error. So gradients and updated weights count
    only if there is no other result, and then only if all of them differ.
    """
    incidental = {at for at, output in enumerate(trusted.outputs) if output.is_incidental}
    differs = list(map(differ_at_random, own, trusted.run(trusted.arguments.values)))
    others = [found for at, found in enumerate(differs) if at not in incidental]
    return any(others) if others else all(differs)


def _misuse(
    variant: Callee,
    trusted: TrustedCallable,
    outputs: Sequence[Output],
    expected: Sequence[Expected],
    options: Options,
) -> Fault | None:
    dtypes = [one.operand.dtype for one in expected]
    return (
        misuse.changed_parameter(variant, trusted)
        or (None if options.tolerance else misuse.other_dtype(variant, outputs, dtypes))
        or (misuse.stale_parameters(variant, trusted, expected) if options.vary else None)
    )


def _agreed_dtypes(
    trusted: TrustedCallable,
    own: Sequence[Array],
    variants: Sequence[Callee],
    outputs: Mapping[str, Sequence[Output]],
) -> list[str]:
    """The dtype that each result must have. By default it is the trusted callable's.

    A reference may return wider floats. So if all variants return the same dtype, and it is float32
    or the dtype of an input or a weight, that one is used instead.
    """
    dtypes = list(map(dtype_of, own))
    given = {*map(dtype_of, trusted.arguments.values), *map(dtype_of, trusted.held_floats)}
    for place in range(len(trusted.outputs)) if not trusted.callee.name else ():
        returned = ((x.returned, outputs[x.name][place]) for x in variants)
        found = {r[x.path][0] for r, x in returned if x.place == "returned" and x.path in r}
        if len(found) == 1 and found <= {*given, "float32"} and is_float(dtypes[place]):
            dtypes[place] = next(filter(is_float, found), dtypes[place])
    return dtypes
