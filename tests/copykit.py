"""Run the Triton copy on seeded inputs, wherever Triton runs in this process."""

import numpy as np

from kernelstudy.method.copying import judge_whole_copy
from kernelstudy.model.dtypes import bits, numpy_dtype
from kernelstudy.model.problem import reader
from kernelstudy.problems import OPERATORS

# Whole blocks and edges of: a plain copy, folds, zeros, two outputs, a read, a mutated input.
CASES = [
    ("softmax", (3, 1501)),
    ("rope", (3, 2050)),
    ("masked_softmax", (70, 67)),
    ("cross_entropy_grad", (3, 1501)),
    ("cross_entropy", (37, 67)),
    ("add_rmsnorm", (3, 1501)),
    ("attention", (1, 2, 1, 3, 9, 33, 33)),
]


def random_arrays(operands):
    rng = np.random.default_rng(0)
    return [np.frombuffer(rng.bytes(x.size_bytes), numpy_dtype(x.dtype)).copy() for x in operands]


def _copy(problem, arrays, device):
    """Returns the results, and the sink."""
    import torch

    from kernelstudy.variants.baselines.copy_triton import launcher, new_sink

    def tensors(arrays, operands):
        words = (torch.from_numpy(bits(array).copy()).to(device) for array in arrays)
        return [x.view(getattr(torch, o.dtype)) for x, o in zip(words, operands, strict=True)]

    inputs = tensors(arrays, problem.inputs)
    outputs = tensors([x[::-1] for x in random_arrays(problem.outputs)], problem.outputs)
    sink = new_sink(device)
    launcher(problem, sink)(*inputs, out=tuple(outputs))
    results = zip([*outputs, *(inputs[i] for i in problem.mutated)], problem.results, strict=True)
    found = [x.view(torch.uint8).cpu().numpy().view(numpy_dtype(o.dtype)) for x, o in results]
    return found, int(sink.max())


def wrong_copies(device):
    wrong = []
    for op, shape in CASES:
        problem = OPERATORS[op].problem(shape, "bfloat16")
        arrays = random_arrays(problem.inputs)
        if not judge_whole_copy(problem, reader(arrays), _copy(problem, arrays, device)[0]).ok:
            wrong.append(op)
    return wrong


def noticed(places, device):
    """Whether the rare word reaches the sink from each place of an input that is only read."""
    from kernelstudy.variants.baselines.copy_triton import RARE_WORD

    problem, found = OPERATORS["cross_entropy"].problem((2, 1100), "float32"), []
    for place in places:
        x, labels = random_arrays(problem.inputs)
        if place is not None:
            bits(x)[place] = RARE_WORD
        found.append(_copy(problem, [x, labels], device)[1] == RARE_WORD)
    return found
