"""Run a shipped Triton kernel between guards, and hold its output against the oracle."""

import functools
import math
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import operatorkit
import torch
from operatorkit import hard_cases, output_shape, timed_inputs, verify

from kernelstudy.base.modules import load_module
from kernelstudy.problems import OPERATORS

KERNELS = Path(__file__).parents[3] / "kernels" / "triton"
GUARD = 64


@functools.cache
def _file(op):
    return load_module(KERNELS / f"{op}.py")


def launcher(name):
    return getattr(_file(name.removesuffix("_backward")), name)


@dataclass(frozen=True)
class Trial:
    op: str
    shape: tuple
    dtype: str = "bfloat16"
    params: dict = field(default_factory=dict)
    layout: str = "dense"
    hard: bool = False


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    tensor = tensor.cpu().contiguous()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def among_nans(shape, dtype, device, layout="dense"):
    """A buffer of NaN, which spoils any result that uses it, and a view of its middle."""
    kind, _, amount = layout.partition("+")
    start = GUARD + (int(amount) if kind == "offset" else 0)
    stored = list(shape)
    if kind == "stride":
        stored[-1] += int(amount)
    elif kind == "transposed":
        stored.reverse()
    size = math.prod(stored)
    buffer = torch.full((start + size + GUARD,), math.nan, dtype=dtype, device=device)
    view = buffer[start : start + size].view(stored)
    if kind == "transposed":
        view = view.permute(*reversed(range(len(shape))))
    return buffer, view[..., : shape[-1]]


def run_guarded(trial, shape, arrays, device):
    inputs = []
    for tensor in map(to_torch, arrays):
        inputs.append(among_nans(tensor.shape, tensor.dtype, device, trial.layout)[1].copy_(tensor))
    layout = trial.layout if trial.layout.startswith("offset") else "dense"
    wanted = output_shape(OPERATORS[trial.op], shape)
    buffer, out = among_nans(wanted, inputs[0].dtype, device, layout)
    with np.errstate(all="ignore"):  # the interpreter computes in NumPy
        assert launcher(trial.op)(*inputs, out=out, **trial.params) is out
    start = out.storage_offset()
    assert buffer[:start].isnan().all(), "wrote before the output"
    assert buffer[start + out.numel() :].isnan().all(), "wrote past the output"
    for tensor, array in zip(inputs, arrays, strict=True):
        assert torch.equal(tensor.cpu(), to_torch(array)), "changed an input"
    return to_numpy(out)


def check(trial, device):
    op = OPERATORS[trial.op]
    shape = op.fit(trial.shape)
    if trial.hard:
        cases = hard_cases(op, shape, trial.dtype)
    else:
        cases = [("seeded", timed_inputs(op, shape, trial.dtype, 1))]
    worst = 0.0
    for name, arrays in cases:
        finding = verify(op, shape, arrays, run_guarded(trial, shape, arrays, device))
        assert finding.ok, f"{trial} on {name} inputs: {finding}"
        worst = max(worst, finding.worst)
    return worst


@contextmanager
def replacing(op, **names):
    """Other values for some names in an operator's file."""
    with mock.patch.multiple(sys.modules[launcher(op).__module__], **names):
        yield


def check_causal_loops(shape, mostly_hidden, device):
    """With tiles this short, a few rows reach the loops that otherwise take thousands."""
    schedule = launcher("masked_softmax").__globals__["MOSTLY_HIDDEN"]
    schedule = schedule._replace(warps=1, lanes=2, block=2)
    with replacing(
        "masked_softmax",
        is_mostly_hidden=lambda *_: mostly_hidden,
        MOSTLY_HIDDEN=schedule,
        causal=lambda *_: schedule,
    ):
        check(Trial("masked_softmax", shape, "float32"), device)


def check_blocks(trial, fields, device):
    """Attention in blocks that its rules keep for larger shapes, or for other GPUs."""
    choices = launcher("attention").__globals__["choices"]
    with replacing("attention", choices=lambda problem: [choices(problem)[0]._replace(**fields)]):
        check(trial, device)


def seeded_inputs(op, shape, dtype, seed=1):
    operator = OPERATORS[op]
    return [to_torch(a) for a in timed_inputs(operator, operator.fit(shape), dtype, seed)]


def is_right(op, shape, inputs, output):
    operator, arrays = OPERATORS[op], [to_numpy(tensor) for tensor in inputs]
    return verify(operator, operator.fit(shape), arrays, to_numpy(output)).ok


def input_shapes(op, shape):
    operator = OPERATORS[op]
    return operatorkit.input_shapes(operator, operator.fit(shape))


def check_allocation(op, shape, device):
    """Without `out`, the launcher returns a new tensor with the same values."""
    inputs = seeded_inputs(op, shape, "float16")
    out = launcher(op)(*(tensor.to(device) for tensor in inputs))
    assert out.is_contiguous()
    assert is_right(op, shape, inputs, out)


def check_hidden_columns(shape, device):
    """A NaN among the hidden columns changes nothing, and one among the visible leaves them 0."""
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(device)
    hidden = torch.ones(shape, dtype=torch.bool, device=device).triu(1)
    masked_softmax = launcher("masked_softmax")
    with np.errstate(all="ignore"):
        assert torch.equal(masked_softmax(x.masked_fill(hidden, math.nan)), masked_softmax(x))
        x[:, 0] = math.nan
        spoiled = masked_softmax(x)
    assert spoiled[~hidden].isnan().all()
    assert (spoiled[hidden] == 0).all()
