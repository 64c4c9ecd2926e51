"""Judge values against a measured output, as the engine would."""

import numpy as np

from kernelstudy.method.judging import Expected
from kernelstudy.model.problem import Operand


def wrong_elements(output, got):
    operand = Operand("output", output.exact.shape, output.dtype, "output")
    expected = Expected(operand, 0, np.ravel(output.exact), np.ravel(output.bound))
    return expected.judge(np.ravel(got)).wrong
