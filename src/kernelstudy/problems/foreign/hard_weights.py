"""Choose edge-case weights for a KernelBench problem, among those that its Model handles well."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.base.frameworks.default_weights import Default, Draw, Hardening, Moves
from kernelstudy.method.checksum import checksum
from kernelstudy.model.arrays import flat
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.operator import HardWeights, Rows
from kernelstudy.problems.files.reference import FileOracle, call_of
from kernelstudy.problems.hard_results import copes, is_faint, least_sizes, loosest_bounds

_FACTORS = (-256, -16, 4)  # scales for weights, hardest first. Powers of two scale exactly
# A parameter that starts as a nonzero constant has one sign, and a negative factor flips it. These
# positive factors take it past an upper limit, such as the clamp of a learned temperature.
_GAIN_FACTORS = (16, 4)
# Weights are scaled in this many groups. Group t has tensors t, t + 4, ..., so that a layer's
# weight and its bias are never scaled together.
_TURNS = 4


def hard_weights(
    oracle: FileOracle, build: Callable[[Problem, Moves], Any], rows: Rows, apart: bool
) -> Iterator[HardWeights]:
    """For each group of weights, yield the largest change that Model still computes well.

    With `apart`, the change gives equal weight tensors different values. Without it, the change
    scales the weights. A change that affects no output is skipped.
    """
    problem = rows.problem.cut(len(rows.index))
    plain = build(problem, moves := Moves(hardening=Hardening())).state_dict()
    if not (turns := _apart(moves) if apart else _scaled(moves)):
        return
    call = call_of(problem, oracle.runnable(problem, rows.inputs))
    timed = oracle.evaluate(problem, call)
    timed_digest, least = checksum(*map(flat, timed)), least_sizes(timed)
    del timed  # it may take much of the device's memory

    def tried(hardening: Hardening, loosest: Sequence[float]) -> HardWeights | None:
        # `Moves` adds seeded offsets to constant weights. Limit it to the constants of the plain
        # build: a random weight of one element looks constant, and scaling it would make it a new
        # constant that gets an offset too.
        model = build(problem, Moves(moves.made, hardening))
        factors = {
            name: float(x.double().sum() / plain[name].double().sum())
            for name, x in model.state_dict().items()
            if not x.equal(plain[name])
        }
        own = replace(oracle, form_of=lambda _, device: model.to(device), form_key=repr(hardening))
        results = own.evaluate(problem, call)
        if checksum(*map(flat, results)) == timed_digest:
            raise _NoEffect
        if any(map(_has_nans, results)):  # this saves measuring a bound
            return None
        del results
        found = own.measure(problem, call)
        is_borne = all(map(copes, found, loosest, least)) and not is_faint(found, least)
        return HardWeights(hardening, factors, own.as_reference()) if is_borne else None

    for hardenings in turns:
        limits = loosest_bounds(len(least), partial(oracle.measure, problem, call))
        tries = (tried(hardening, loosest) for loosest in limits for hardening in hardenings)
        # An InputError means that Model raised an error with these weights.
        with suppress(_NoEffect, InputError):
            if found := next(filter(None, tries), None):
                yield found
            del found


class _NoEffect(Exception):
    """No result depends on these weights, such as a norm's running statistics in training mode."""


def _has_nans(values: Array) -> bool:
    return bool((values != values).any())


def _apart(moves: Moves) -> list[list[Hardening]]:
    return [[Hardening(apart=True)]] if max(moves.made.values(), default=0) > 1 else []


def _scaled(moves: Moves) -> list[list[Hardening]]:
    weights: list[Default | Draw] = [*moves.drawn, *moves.made]
    dealt = filter(None, (tuple(weights[turn::_TURNS]) for turn in range(_TURNS)))
    turns = [[Hardening(scaled, factor) for factor in _FACTORS] for scaled in dealt]
    if gains := tuple(x for x in moves.made if x.value and not x.is_buffer):
        turns.append([Hardening(gains, factor) for factor in _GAIN_FACTORS])
    return turns
