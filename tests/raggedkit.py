"""Ragged rows of any lengths, as whole inputs for the oracle."""

from dataclasses import replace

import numpy as np

from kernelstudy.method import seeded
from kernelstudy.model.problem import reader
from kernelstudy.oracle.exact import Oracle
from kernelstudy.problems import OPERATORS

NAMES = ("ragged_softmax", "ragged_rmsnorm")


def offsets_of(lengths):
    return np.cumsum([0, *lengths]).astype(np.int32)


def inputs_of(offsets, elements, dtype):
    """The values, the offsets and a gradient of the output."""
    x, dy = (seeded.values(dtype, range(elements), key).copy() for key in ("x", "dy"))
    return [x, np.asarray(offsets, np.int32), dy]


def problem_of(name, inputs):
    """Both passes, with the sizes of these inputs and not those that a shape gives."""
    x, offsets, _ = inputs
    problem = replace(OPERATORS[name], pass_="both").problem((1, 1), x.dtype.name)
    sized = tuple(replace(a, shape=b.shape) for a, b in zip(problem.inputs, inputs, strict=True))
    outputs = tuple(replace(output, shape=x.shape) for output in problem.outputs)
    return replace(problem, dims=(len(offsets) - 1, len(x)), inputs=sized, outputs=outputs)


def finding(name, inputs, y, dx):
    return Oracle(OPERATORS[name], problem_of(name, inputs), reader(inputs)).verify([[y, dx]])[0]


def wild_offsets(elements):
    """Some that fall, pass the end, or are at the ends of int32."""
    rng, least, most = np.random.default_rng(1), -(2**31), 2**31 - 1
    return [
        np.linspace(elements, 0, 40),
        np.linspace(-elements, 2 * elements, 40),
        [0, elements, 0, elements, 0, elements],
        [0, most, least, most, 5, least],
        rng.integers(-50, elements + 50, 12),
        rng.integers(least, most, 40),
    ]
