"""One reference for every pass of a shipped operator, from its outputs and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from kernelstudy.oracle.operator import Bounded, Rows

Formula: TypeAlias = Callable[[Rows], Sequence[Bounded]]


def with_gradients(forward: Formula, gradients: Formula) -> Formula:
    """A formula for any pass. `gradients` gets the forward inputs, then each result's gradient."""

    def reference(rows: Rows) -> Sequence[Bounded]:
        problem = rows.problem
        if problem.pass_ == "forward":
            return forward(rows)
        if problem.pass_ == "backward" and not problem.mutated:
            return gradients(rows)
        results = forward(replace(rows, inputs=rows.inputs[: len(problem.forward_inputs)]))
        count = len(results) - len(problem.mutated)
        outputs = results[:count] if problem.pass_ == "both" else ()
        return [*outputs, *gradients(rows), *results[count:]]

    return reference
