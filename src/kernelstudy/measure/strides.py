"""Check a variant that declares `strided: true` on transposed and padded inputs."""

from typing import Any

import numpy as np

from kernelstudy.evidence.records import Outcome
from kernelstudy.measure.bench import Bench
from kernelstudy.operators.dtypes import Array
from kernelstudy.operators.oracle import verify
from kernelstudy.operators.seeded import timed_inputs
from kernelstudy.variants.arrays import Arrays
from kernelstudy.variants.functions import CallSampler

STRIDED = "strided"
_ROWS, _PADDING, _WIDE = 10, 43, 1 << 16


def _transposed(arrays: Arrays, values: Array) -> Any:
    return arrays.upload(np.ascontiguousarray(values.swapaxes(-1, -2))).swapaxes(-1, -2)


def _padded(arrays: Arrays, values: Array) -> Any:
    padding = np.full((*values.shape[:-1], _PADDING), np.nan, values.dtype)
    return arrays.upload(np.concatenate([values, padding], axis=-1))[..., : values.shape[-1]]


def check_strides(bench: Bench, outcome: Outcome, sampler: CallSampler) -> None:
    op, shape, arrays = bench.op, bench.case.shape, sampler.arrays
    if len(shape) == 2:
        shape = (2 if shape[1] > _WIDE else _ROWS, shape[1])
    inputs, out_shape = timed_inputs(op, shape, bench.case.dtype, STRIDED), op.output_shape(shape)
    for layout in (_transposed, _padded):
        with bench.attend(outcome, STRIDED, slow=True):
            given = [layout(arrays, x) if x.ndim > 1 else arrays.upload(x) for x in inputs]
            poisoned = np.full(out_shape, np.nan, inputs[0].dtype)
            result = sampler.call_on(given, arrays.upload(poisoned) if sampler.guarded else None)
            output = arrays.download(sampler.validated(result, out_shape), range(poisoned.size))
            bench.judge(outcome, verify(op, shape, inputs, output.reshape(out_shape)), STRIDED)
