"""Check a variant that declares `strided: true` on transposed and padded inputs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernelstudy.devices.definition import Placement
from kernelstudy.engine.bench import Bench
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import Outcome
from kernelstudy.operators.oracle import Oracle
from kernelstudy.variants.arrays import Arrays
from kernelstudy.variants.functions import Function

STRIDED = "strided"
_ROWS, _PADDING, _WIDE = 10, 43, 1 << 16


def _transposed(arrays: Arrays, values: Array) -> Any:
    return arrays.upload(np.ascontiguousarray(values.swapaxes(-1, -2))).swapaxes(-1, -2)


def _padded(arrays: Arrays, values: Array) -> Any:
    padding = np.full((*values.shape[:-1], _PADDING), np.nan, values.dtype)
    return arrays.upload(np.concatenate([values, padding], axis=-1))[..., : values.shape[-1]]


def check_strides(bench: Bench, outcome: Outcome) -> None:
    """Once for a case, on a few rows of its width."""
    if not bench.variant(outcome).strided or STRIDED in outcome.errors:
        return
    op, case = bench.op, replace(bench.case, boundary="e2e")
    if len(case.shape) == 2 and not op.own:
        case = replace(case, shape=(2 if case.shape[1] > _WIDE else _ROWS, case.shape[1]), files=())
    read = replace(bench.inputs, case=case).reader(STRIDED)
    shapes = op.input_shapes(case.shape)
    inputs = [read(i, range(math.prod(shape))).reshape(shape) for i, shape in enumerate(shapes)]
    oracle, bind = Oracle(op, case.shape, case.dtype, read), bench.load(outcome)
    assert isinstance(bind, Function)
    sampler = bind(bench.device.buffers(case, Placement()))
    arrays, span = sampler.arrays, range(math.prod(op.output_shape(case.shape)))
    for layout in (_transposed, _padded):
        with bench.attend(outcome, STRIDED, slow=True):
            given = [layout(arrays, x) if x.ndim > 1 else arrays.upload(x) for x in inputs]
            poisoned = (np.full(s, np.nan, inputs[0].dtype) for s in op.output_shapes(case.shape))
            output = sampler.read(sampler.call_on(given, [*map(arrays.upload, poisoned)]), span)
        bench.judge(outcome, oracle.verify([output])[0], STRIDED)
