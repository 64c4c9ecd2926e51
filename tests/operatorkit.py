"""Whole inputs for an operator, and the oracle's finding on one output."""

import numpy as np

from kernelstudy.engine.checks.evidence import expected_stretches
from kernelstudy.method.judging import Expected, leeway_of
from kernelstudy.model.dtypes import narrowed
from kernelstudy.model.problem import Operand, reader
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.hard_rows import hard_rows
from kernelstudy.oracle.inputs import Inputs


def input_shapes(op, shape):
    return [operand.shape for operand in op.problem(shape, "float32").inputs]


def output_shape(op, shape):
    return op.problem(shape, "float32").outputs[0].shape


def timed_inputs(op, shape, dtype, seed):
    return Inputs(op.problem(shape, dtype), operator=op).arrays(seed)


def oracle_of(op, shape, inputs):
    return Oracle(op, op.problem(shape, inputs[0].dtype.name), reader(inputs))


def hard_cases(op, shape, dtype):
    """Every call of every class, as its name and whole inputs."""
    base = timed_inputs(op, shape, dtype, "hard")
    oracle = oracle_of(op, shape, base)
    for hard in op.hard:
        for rows in hard_rows(oracle, hard):
            inputs = [array.copy() for array in base]
            for array, operand, values in zip(
                inputs, rows.problem.inputs, rows.inputs, strict=True
            ):
                span = rows.problem.span(operand, rows.index)
                array.reshape(-1)[span.start : span.stop] = narrowed(values, operand.dtype).ravel()
            yield hard.name, inputs


def verify(op, shape, inputs, *results):
    oracle = oracle_of(op, shape, inputs)
    wanted = [(x.shape, x.dtype) for x in oracle.problem.results]
    assert [(x.shape, x.dtype.name) for x in results] == wanted
    return oracle.verify([[x.reshape(-1) for x in results]])[0]


def leeway_for(op, shape, inputs):
    return leeway_of(expected_stretches(oracle_of(op, shape, inputs)))


def wrong_elements(output, got):
    operand = Operand("output", output.exact.shape, output.dtype, "output")
    expected = Expected(operand, 0, np.ravel(output.exact), np.ravel(output.bound))
    return expected.judge(np.ravel(got)).wrong
