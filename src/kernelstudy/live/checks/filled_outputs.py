"""Find output buffers among the arguments that hold the right answer before the first call.

A user who tests `kernel(x, out)` and then times it passes such a buffer. No call seems to change
it, and a variant that wrote nothing would leave the right answer there.
"""

from contextlib import suppress
from dataclasses import replace

from kernelstudy.live.calls.arguments import Arguments
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.live.state import State
from kernelstudy.model.arrays import flat, is_identical, namespace
from kernelstudy.model.dtypes import bits
from kernelstudy.oracle.rearranging import in_groups, movable, rearranged


def emptied(trusted: Callee, arguments: Arguments, state: State) -> Arguments:
    """Add such buffers to `trusted.overwrites`, and zero the elements that a call fills in them.

    To find them, call the trusted callable (the reference, or else the last variant) with some
    argument's rows rearranged, and see which arguments it then changes.
    """
    values, places = list(arguments.values), range(len(arguments.values))
    left_by = TrustedCallable(replace(trusted, overwrites=places), (), arguments, state, {}).run
    written: set[int] = set()
    for group in in_groups(movable(dict(enumerate(map(flat, values))), others_change=False)):
        given = list(values)
        for index in group:
            shape = values[index].shape
            given[index] = rearranged(flat(values[index]), shape, turn=0).reshape(shape)
        with suppress(Exception):  # the callable may refuse these values
            pairs = enumerate(zip(given, left_by(given), strict=True))
            written |= {at for at, (was, now) in pairs if not is_identical(was, now)}
    for index in written - set(trusted.overwrites):
        given, xp, own = list(values), namespace(values[index]), bits(values[index])
        given[index] = xp.zeros_like(values[index])
        with suppress(Exception):
            is_filled = bits(left_by(given)[index]) == own
            values[index] = xp.where(is_filled, 0, own).view(values[index].dtype)
    trusted.overwrites = sorted(written.union(trusted.overwrites))
    return replace(arguments, values=values)
