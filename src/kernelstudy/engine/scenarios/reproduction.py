"""Write a few lines of torch that show a failure without kernelstudy."""

from collections.abc import Sequence

import numpy as np

from kernelstudy.engine.scenarios.definition import Lines
from kernelstudy.model.dtypes import Array, is_float, on_the_host, widened
from kernelstudy.model.problem import Operand, Problem, arguments

_HEADING = "import torch  # `kernel` is the variant, and `reference` is the operator in plain torch"
_OTHER_WEIGHTS = (
    "for w in reference.state_dict().values():  # weights that are still at their defaults",
    "    if w.is_floating_point() and w.min() == w.max(): w += torch.rand_like(w) / 2",
    "kernel.load_state_dict(reference.state_dict(), strict=False)",
    "kernel.requires_grad_(False)",
)
_SAMPLED, _LISTED, _OUTLIERS = 1 << 16, 12, 4
# A value is an outlier if it lies over this many standard deviations from the median.
_FAR = 8
_QUARTILES = 1.349  # the interquartile range of a standard normal distribution


def reproduction(problem: Problem, lines: Lines) -> str:
    inputs = (
        f"{x.name} = {drawn(x, place in problem.differentiated)}"
        + ("  # put the problem's own values here" if x.source.kind in ("file", "operator") else "")
        for place, x in enumerate(problem.inputs)
    )
    return "\n".join(
        [
            _HEADING,
            *(_OTHER_WEIGHTS if problem.weights_bytes else ()),
            *inputs,
            *lines.before,
            f"expected = {call(problem, 'reference')}",
            *(lines.calls or [f"got = {call(problem)}"]),
            "torch.testing.assert_close(got, expected)",
        ]
    )


def drawn(operand: Operand, grad: bool = False) -> str:
    low, high = operand.source.low, operand.source.high
    shape, dtype = operand.shape, f"torch.{operand.dtype}"
    if operand.source.kind == "file" or (low is None and not is_float(operand.dtype)):
        return f"torch.zeros({shape}, dtype={dtype})"
    if not is_float(operand.dtype):
        return f"torch.randint({low}, {high}, {shape}).to({dtype})"
    made = (
        f"torch.randn({shape})" if low is None else f"torch.empty({shape}).uniform_({low}, {high})"
    )
    return f"{made}.to({dtype})" + (".requires_grad_()" if grad else "")


def forward(problem: Problem, given: Sequence[str] = (), function: str = "kernel") -> str:
    given = given or [x.name for x in problem.forward_inputs]
    return f"{function}({', '.join(map(str, arguments(given, problem.scalars)))})"


def backward(problem: Problem, results: str) -> str:
    leaves = ", ".join(problem.inputs[place].name for place in problem.differentiated)
    seeds = ", ".join(x.name for x in problem.inputs if x.gradient_of is not None)
    return f"torch.autograd.grad({results}, [{leaves}], [{seeds}])"


def call(problem: Problem, function: str = "kernel") -> str:
    results = forward(problem, function=function)
    return results if problem.pass_ == "forward" else backward(problem, results)


def halved(problem: Problem) -> list[str]:
    """The code for a forward call's inputs with other values: each float input is halved."""
    return [f"{x.name} / 2" if is_float(x.dtype) else x.name for x in problem.forward_inputs]


def values_like(name: str, rows: int, values: Array) -> list[str]:
    """Lines of torch that fill each of the `rows` rows of tensor `name` to resemble `values`.

    Up to 12 values are written out. A longer row is drawn at random: from its distinct values
    (*levels*) if it has at most 12, or else with the same centre and spread. Outliers keep their
    columns.
    """
    target, found = f"{name}.data.view({rows}, -1)", widened(on_the_host(values[:_SAMPLED]))
    if (found == found[0]).all():
        return [f"{name}.data.fill_({_number(found[0])})"]
    if len(found) <= _LISTED:
        return [f"{target}[:] = torch.tensor([{', '.join(map(_number, found))}])"]
    if found.dtype.kind != "f":
        uniform = f"{name}.data.random_({int(found.min())}, {int(found.max()) + 1})"
        return _from_few_levels(name, found) or [uniform]
    low, middle, high = np.quantile(np.nan_to_num(found, posinf=0, neginf=0), [0.25, 0.5, 0.75])
    spread = (high - low) / _QUARTILES
    far = np.flatnonzero(~(abs(found - middle) <= _FAR * spread))[:_OUTLIERS]
    normal = f"{name}.data.normal_({middle:.4g}, {spread:.3g})"
    return [
        *(_from_few_levels(name, np.delete(found, far)) or [normal]),
        *(f"{target}[:, {column}] = {_number(found[column])}" for column in far),
    ]


def _from_few_levels(name: str, values: Array) -> list[str]:
    """Lines of torch that draw from the distinct `values`, each as often as it occurs there.

    Returns [] if over 12 are distinct. A normal distribution would give no equal values, and those
    may be the cause of the failure.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > _LISTED:
        return []
    pool, listed = f"{name}_levels", ", ".join(map(_number, levels))
    return [
        f"{pool} = torch.tensor([{listed}])",
        f"{pool} = {pool}.repeat_interleave(torch.tensor({counts.tolist()}))",
        f"{name}.data.copy_({pool}[torch.randint(len({pool}), {name}.shape)])",
    ]


def padding_like(mask: Operand, values: Array) -> list[str]:
    """Lines of torch that give `mask` the same padding as `values`.

    Returns [] unless all rows of `values` are equal, and switch between true and false just once.
    """
    rows = on_the_host(values).reshape(-1, mask.shape[-1] if mask.shape else 1)
    flips = np.flatnonzero(np.diff(rows[0])) + 1
    if len(flips) != 1 or (rows != rows[0]).any():
        return []
    return [f"{mask.name}.fill_({rows[0, -1]})", f"{mask.name}[..., :{flips[0]}] = {rows[0, 0]}"]


def _number(value: np.generic) -> str:
    if value.dtype.kind != "f":
        return str(int(value.item()))
    return f"{value:.6g}" if np.isfinite(value) else f"float('{value}')"
