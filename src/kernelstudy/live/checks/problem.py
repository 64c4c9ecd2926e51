"""Describe one case of `bench` as the `Problem` and `Operator` that the engine needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.live.calls.arguments import Arguments, copy_of
from kernelstudy.live.calls.return_values import plain
from kernelstudy.live.checks.bounds import Bounds, Tolerance
from kernelstudy.live.checks.selections import selections_of
from kernelstudy.live.checks.trusted_callable import TrustedCallable
from kernelstudy.method.judging import Expected
from kernelstudy.model.arrays import address, beside, flat, size_of
from kernelstudy.model.dtypes import dtype_of, is_float
from kernelstudy.model.problem import Operand, Problem, Source
from kernelstudy.oracle.operator import Bounded, Operator, Reference, Rows

OPERATOR, REFERENCE_FILE = "bench", "operators/bench/reference.txt"
# A dummy result for a case that is not checked. No variant computes it, and any value passes.
NOTHING = Operand("nothing", (1,), "int32", "output")


def problem_of(
    name: str,
    arguments: Arguments,
    outputs: Sequence[Operand],
    mutated: Sequence[int],
    tolerance: Tolerance | None,
    is_random: bool = False,
) -> Problem:
    """Build the `Problem` of one case.

    A random function is not checked with other strides, since they decide which random number each
    element gets. Any argument after the first may be a weight, so a variant may cache a packed copy
    of it until it changes.
    """
    inputs = tuple(
        Operand(
            arguments.names[index],
            tuple(array.shape),
            dtype_of(array),
            "mutated" if index in mutated else "input",
            Source("operator"),
            keeps_layout=is_random,
            may_be_weight=index > 0,
        )
        for index, array in enumerate(arguments.values)
    )
    telling = [*(inputs if arguments.places else ()), *outputs]
    return Problem(
        OPERATOR,
        next((x.shape for x in telling if x.size and x.shape), (1,)),
        next(filter(is_float, (x.dtype for x in telling)), telling[0].dtype),
        inputs,
        tuple(outputs),
        moved_bytes=sum(x.size_bytes for x in (*telling, *(inputs[at] for at in mutated))),
        file=REFERENCE_FILE,
        tolerance=tolerance,
        name=name,
    )


def unchecked_operator(arguments: Arguments) -> Operator:
    like = arguments.values[0]
    anything = beside(like, np.zeros(1)), beside(like, np.full(1, math.inf))
    given = dict(enumerate(arguments.values))
    return Operator(
        OPERATOR, dict, Reference(lambda rows: [anything]), given=given, may_rearrange=False
    )


@dataclass(frozen=True)
class Expectations:
    trusted: TrustedCallable
    bounds: Bounds = field(repr=False)  # measured on the caller's own values

    def operator(self, vary: bool) -> Operator:
        return Operator(
            OPERATOR,
            dict,
            Reference(
                self._reference,
                selections=partial(selections_of, self.trusted, self.bounds),
                incidental=self._incidental(),
                rms_limits=self.bounds.rms_limits,
            ),
            given=dict(enumerate(self.trusted.arguments.values)),
            may_rearrange=vary,
        )

    def _incidental(self) -> list[int]:
        """The indices of results that may rightly be near zero: gradients, weights and scalars."""
        outputs = enumerate(self.trusted.outputs)
        return [at for at, x in outputs if x.is_incidental or not x.shape]

    def unseen_steps(self, expected: Sequence[Expected]) -> list[str]:
        """Name the weights whose update is within the error bound, so skipping it would pass."""
        self.trusted.state.begin(())
        found = []
        for output, one in zip(self.trusted.outputs, expected, strict=True):
            if output.place == "written" and output.held and output.held.role != "buffer":
                arguments = self.trusted.arguments
                start = flat(copy_of(arguments.arrays, plain(output.held.tensor, arguments)))
                finding = one.judge(start).with_accuracy([one], [start])
                if finding.within(self.bounds.rms_limits).ok:
                    found.append(output.name)
        return found

    def _reference(self, rows: Rows) -> list[Bounded]:
        """The exact results and their bounds, for the caller's values or a rearrangement of them.

        Rearranged values serve only to catch a cached answer, by showing which results should
        change. So they reuse the bounds that were measured on the caller's values.
        """
        pairs = zip(rows.inputs, self.trusted.arguments.values, strict=True)
        if all(address(found) == address(own) or not size_of(own) for found, own in pairs):
            return [(output.exact, output.bound) for output in self.bounds.results]
        try:
            results = zip(self.trusted.run(rows.inputs), self.bounds.results, strict=True)
            return [(got.reshape(own.bound.shape), own.bound) for got, own in results]
        except Exception as error:
            raise InputError("bench: the reference refuses these values.") from error
