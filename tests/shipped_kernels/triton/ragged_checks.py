"""Run both passes of a Triton kernel over ragged rows, and hold them against the oracle."""

from dataclasses import replace

import numpy as np
import raggedkit
import torch
from operatorkit import hard_cases, timed_inputs
from shipped_kernels.triton.triton_checks import among_nans, launcher, to_numpy, to_torch

from kernelstudy.problems import OPERATORS


def both_passes(name, inputs, device, layout="dense"):
    """Between guards, which spoil a result if they are read."""
    x, offsets, dy = map(to_torch, inputs)
    x, dy = (among_nans(a.shape, a.dtype, device, layout)[1].copy_(a) for a in (x, dy))
    buffer, out = among_nans(x.shape, x.dtype, device, layout)
    x = x.detach().requires_grad_()
    with np.errstate(all="ignore"):
        y = launcher(name)(x, offsets.to(device), out=out)
        y.backward(dy)
    start = out.storage_offset()
    assert buffer[:start].isnan().all() and buffer[start + len(out) :].isnan().all()
    return to_numpy(out), to_numpy(x.grad)


def check_lengths(name, lengths, dtype, layout, device):
    inputs = raggedkit.inputs_of(raggedkit.offsets_of(lengths), sum(lengths), dtype)
    finding = raggedkit.finding(name, inputs, *both_passes(name, inputs, device, layout))
    assert finding.ok, finding


def check_shape(name, shape, lengths, dtype, is_hard, device):
    op = replace(OPERATORS[name], pass_="both", chosen={"lengths": lengths})
    cases = [("timed", timed_inputs(op, shape, dtype, 1))]
    for hard, inputs in hard_cases(op, shape, dtype) if is_hard else cases:
        finding = raggedkit.finding(name, inputs, *both_passes(name, inputs, device))
        assert finding.fault(hard) is None


def check_unequal_parts(name, device):
    """One part of a long row decides it, and others add nothing."""
    inputs = raggedkit.inputs_of([0, 3, 9000], 9000, "float32")
    inputs[0][3:4000], inputs[0][7001] = -np.inf if name == "ragged_softmax" else 0, 200
    assert raggedkit.finding(name, inputs, *both_passes(name, inputs, device)).ok


def check_padding(name, device):
    """Values outside every row give zeros, whatever they are."""
    inputs = x, offsets, dy = raggedkit.inputs_of([5, 9, 300], 1000, "float32")
    x[:5] = x[300:] = np.nan
    y, dx = both_passes(name, inputs, device)
    assert not any(part.any() for out in (y, dx) for part in (out[:5], out[300:]))
    assert raggedkit.finding(name, [x[5:300], offsets - 5, dy[5:300]], y[5:300], dx[5:300]).ok
    assert not np.any(both_passes(name, [x, offsets[:1], dy], device))


def check_wild_offsets(name, elements, device):
    """Any result will do, but one that has read a guard is NaN."""
    for offsets in raggedkit.wild_offsets(elements):
        x, offsets, _ = map(to_torch, raggedkit.inputs_of(offsets, elements, "float32"))
        x = among_nans(x.shape, x.dtype, device)[1].copy_(x)
        buffer, out = among_nans(x.shape, x.dtype, device)
        with np.errstate(all="ignore"):
            launcher(name)(x, offsets.to(device), out=out.zero_())
        assert buffer.isnan().sum() - out.isnan().sum() == len(buffer) - elements
        if elements <= 4096:  # a long row may merge statistics that no part has saved
            assert not out.isnan().any()


def check_nan_stays_in_its_row(name, device):
    clean = raggedkit.inputs_of(raggedkit.offsets_of([3, 20, 9, 70, 5]), 107, "float16")
    spoiled = [clean[0].copy(), *clean[1:]]
    spoiled[0][25] = np.nan
    for expected, got in zip(
        *(both_passes(name, x, device) for x in (clean, spoiled)), strict=True
    ):
        expected[23:32] = np.nan
        np.testing.assert_array_equal(got, expected)


def check_the_most_elements(name):
    """Rows that end at 2³¹ − 1, after one that holds nearly all."""
    total, last = 2**31 - 1, [5000, 0, 700, 3, 61]
    tail = raggedkit.inputs_of(raggedkit.offsets_of(last), sum(last), "bfloat16")
    x = torch.ones(total, dtype=torch.bfloat16, device="cuda")
    x[-sum(last) :] = to_torch(tail[0])
    offsets = to_torch(raggedkit.offsets_of([total - sum(last), *last])).cuda()
    y = launcher(name)(x, offsets)
    first, rest = y.split([total - sum(last), sum(last)])
    assert first.min() == first.max() == (2**-31 if name == "ragged_softmax" else 1)
    assert raggedkit.finding(name, tail, to_numpy(rest), both_passes(name, tail, "cuda")[1]).ok
