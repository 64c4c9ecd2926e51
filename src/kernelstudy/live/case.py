"""Make one case of `bench` ready for the engine: its problem, its oracle and its variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelstudy.base.errors import InputError
from kernelstudy.live.calls.arguments import Arguments
from kernelstudy.live.calls.backward import NoGradient
from kernelstudy.live.calls.callees import Callee, try_out
from kernelstudy.live.checks.case_checks import Checks, checks_of, no_checks
from kernelstudy.live.checks.filled_outputs import emptied
from kernelstudy.live.checks.room import Room
from kernelstudy.live.options import Options
from kernelstudy.live.progress import Progress
from kernelstudy.live.state import State
from kernelstudy.live.timing import settings, weights
from kernelstudy.live.timing.variant_turns import LiveVariant
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.variants.definition import Kind


@dataclass(frozen=True)
class Prepared:
    checks: Checks
    kinds: Mapping[str, Kind]  # by the variants' names
    lie_apart: bool  # the variants' weights are at different, fixed addresses, which may bias times


def prepare(
    name: str,
    callees: Sequence[Callee],
    arguments: Arguments,
    state: State,
    options: Options,
    callers: settings.Settings,
    progress: Progress,
    room: Room,
) -> Prepared:
    """Try each callable, and work out its checks. `callees` ends with the reference, if any."""
    for callee in callees:
        progress.doing = f"first call of {callee.label}"
        try_out(callee, arguments, state)
    variants, last = [x for x in callees if x.name], _last_that_runs(callees, arguments)
    progress.doing = "checking"
    if options.check:
        changed = (arguments.values[at] for at in last.overwrites)
        room.require([*last.returned.values(), *((dtype_of(x), x.shape) for x in changed)])
        if options.vary:
            arguments = emptied(last, arguments, state)
        checks = checks_of(name, last, variants, arguments, state, options)
    else:
        checks = no_checks(name, last, arguments)
    written = {place for x in callees for aspect, place in x.changes if aspect == "values"}
    singly, on_a_cpu = any(x.needs_preparing for x in variants), arguments.device == "cpu"
    live_variants = {
        x.name: LiveVariant(
            x,
            checks.outputs.get(x.name),
            arguments,
            state,
            options.boundary,
            callers,
            weights.movable(x, written) if on_a_cpu else [],
            () if checks.against else x.overwrites,
            singly,
            options.profile,
        )
        for x in variants
    }
    kinds = {name: _kind(variant) for name, variant in live_variants.items()}
    return Prepared(checks, kinds, on_a_cpu and weights.lie_apart(variants, written))


def _kind(variant: LiveVariant) -> Kind:
    return Kind(
        load=lambda task, build: variant,
        overwrites=lambda problem: tuple(variant.overwrites),
        reloads=False,
        owns_outputs=True,  # a user may well return one preallocated output
        is_function=variant.outputs is not None,
        undoes_calls=variant.singly,
    )


def _last_that_runs(callees: Sequence[Callee], arguments: Arguments) -> Callee:
    """The reference, which must run, or else the last variant that did not raise."""
    last = callees[-1]
    candidates = reversed(callees) if last.name else [last]
    if found := next((callee for callee in candidates if not callee.error), None):
        return found
    if isinstance(last.error, NoGradient):
        raise InputError(f"bench: in {last.label}, {last.error}.")
    since = "there is nothing to check outputs against, since " if len(callees) > 1 else ""
    usage = "\nName the callables in a dict, and then list the arguments one by one: "
    usage += "bench({'new': new, 'old': old}, x, y)."
    raise InputError(
        f"bench: {since}{last.label} failed on the arguments ({arguments.passed.text}): "
        f"{type(last.error).__name__}: {last.error}"
        f"{usage if isinstance(last.error, TypeError) else ''}"
    ) from last.error
