"""Catch a variant that returns a cached answer, where the user supplied the input values.

Timed calls never change such inputs, so a cached answer would pass there. Here each input in turn
has its rows rearranged for one untimed call. A variant may then raise, or be wrong, since it may
rely on the rows' order. It fails only if its answer stays the same where the reference's changes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine.trial import Trial
from kernelstudy.method.judging import Expected, indices_of, wrong_value
from kernelstudy.model.arrays import (
    beside,
    count,
    element,
    finite_part,
    first_true,
    flat,
    in_float64,
    namespace,
    pieces,
)
from kernelstudy.model.dtypes import Array, bits, widened
from kernelstudy.model.problem import Read
from kernelstudy.model.records import REARRANGED, Fault, Outcome
from kernelstudy.oracle.rearranging import in_groups
from kernelstudy.variants.failures import Misbehaviour, is_out_of_memory
from kernelstudy.variants.sampler import Sampler

_Given = TypeVar("_Given")
_Found = TypeVar("_Found")
_TURNS = 2
_STALE_SHARE = 1 / 8  # a variant fails if over 1/8 of the elements that should change do not
# An element should change if its exact value moves by over 2 x (old bound + new bound).
_FAR_BOUNDS = 2
UNVARIED = "Every call had the same values, so a variant that remembers its answer would pass"


def check_staleness(trial: Trial, samplers: Mapping[str, Sampler], buffers: Buffers) -> None:
    """Fail each variant whose answer ignores a rearranged input.

    `buffers` must hold the inputs of the protocol's seed. The pilot (the checks before any timing)
    tries every rearrangement, and each timed round tries one.
    """
    turns = [(group, turn) for turn in range(_TURNS) for group in in_groups(trial.inputs.movable)]
    if not (turns or trial.inputs.drawn or trial.request.is_round):
        trial.record.doubts.append(UNVARIED)
    if turns and trial.request.is_round:
        turns = [turns[trial.request.round % len(turns)]]
    rows = range(trial.problem.rows)
    seed = trial.protocol.seed
    for outcome in trial.studied() if turns else ():
        sampler = samplers[outcome.variant]
        with trial.attend(outcome):
            sampler.sample(1)
            before = trial.read(sampler, rows)
        for group, turn in turns:
            read = trial.inputs.rearranged(seed, group, turn)
            for index in group:
                buffers.fill(index, read(index, trial.problem.inputs[index].whole))
            after = _answer(trial, outcome, sampler, rows)
            for index in group:
                buffers.fill(index, trial.inputs.period(seed, index))
            if after and (fault := _stale_element(trial, rows, read, before, after)):
                others = " and others" if group[1:] else ""
                name = trial.problem.inputs[group[0]].name
                message = f"kept its answer when {name}{others} changed"
                trial.fail(outcome, replace(fault, message=message, input_class=REARRANGED))
                break
            del read, after  # free these arrays before the next rearrangement is made
        with trial.attend(outcome):
            trial.release(outcome, sampler, buffers)


def tolerating(outcome: Outcome, calls: Callable[[_Given], _Found], given: _Given) -> _Found | None:
    """Return `calls(given)`, or None if the variant raises, or gives a result of another shape.

    It may do either on altered inputs: the length of `x[x > 0]` depends on the values.
    """
    try:
        return calls(given)
    except Misbehaviour as error:
        if error.fault.cause != "wrong":
            raise
        return None
    except MemoryError:
        raise
    except Exception as error:
        outcome.lacked_memory |= is_out_of_memory(error)
        return None


def _answer(trial: Trial, outcome: Outcome, sampler: Sampler, rows: range) -> list[Array]:
    """The results on rearranged inputs. Empty if the variant raises or gives another shape."""
    with trial.attend(outcome, REARRANGED):
        if tolerating(outcome, sampler.sample, 1) is not None:
            return tolerating(outcome, partial(trial.read, sampler), rows) or []
    return []


def _stale_element(
    trial: Trial, rows: range, read: Read, before: Sequence[Array], after: Sequence[Array]
) -> Fault | None:
    kept = list(map(_kept, before, after))
    if not any(count(mask) > _STALE_SHARE / 2 * len(mask) for mask in kept):
        return None
    oracles = trial.oracle(trial.inputs.reader(trial.protocol.seed)), trial.oracle(read)
    try:
        old, new = (oracle.expect(oracle.rows(rows)) for oracle in oracles)
    except InputError:  # the reference refuses these values, so they show nothing
        return None
    for mask, got, was, now in zip(kept, after, old, new, strict=True):
        changed = _changed(was, now)
        mask = beside(changed, mask)  # the oracle may run on the host, and the variant on a GPU
        if ties := now.order:  # as in top-k: the right indices in any order are not stale
            others = ties.picks_others(indices_of(ties, new, after))
            mask = flat(ties.by_index(mask) & others[..., None])
        if count(stale := mask & changed) > _STALE_SHARE * count(changed):
            at = first_true(stale)
            value, exact = (widened(element(values, at))[0] for values in (got, now.exact))
            return wrong_value(now.operand, now.start + at, value, exact)
    return None


def _kept(before: Array, after: Array) -> Array:
    """A mask of the elements whose bits did not change.

    Zeros and non-finite values are left out, unless no element changed at all. A correct result may
    hold them for any input, as a triangular matrix does.
    """
    same: Array = bits(before) == bits(after)
    if 0 < count(same) < len(same):
        for at in pieces(same):
            if same[at].any():
                same[at] &= finite_part(after[at]) != 0
    return same


def _changed(was: Expected, now: Expected) -> Array:
    xp = namespace(now.bound)
    changed: Array = xp.empty_like(now.bound, dtype=xp.bool)
    with np.errstate(invalid="ignore"):
        for at in pieces(changed):
            distance = abs(in_float64(now.exact[at]) - in_float64(was.exact[at]))
            changed[at] = distance > _FAR_BOUNDS * (was.bound[at] + now.bound[at])
    return changed
