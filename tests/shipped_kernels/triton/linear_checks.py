"""Hold both passes of the Triton linear_cross_entropy against the oracle."""

from dataclasses import replace

import numpy as np
import torch
from operatorkit import hard_cases, timed_inputs, verify
from shipped_kernels.triton.triton_checks import launcher, to_numpy, to_torch

from kernelstudy.problems import OPERATORS

FORWARD = OPERATORS["linear_cross_entropy"]
BOTH = replace(FORWARD, pass_="both")


def check_both_passes(shape, dtype, chunk, hard, device):
    cases = [("seeded", timed_inputs(BOTH, shape, dtype, 1))]
    for name, arrays in [*cases, *(hard_cases(BOTH, shape, dtype) if hard else ())]:
        x, w, labels, dloss = (to_torch(array).to(device) for array in arrays)
        leaves = x.requires_grad_(), w.requires_grad_()
        with np.errstate(all="ignore"):
            loss = launcher("linear_cross_entropy")(x, w, labels, chunk=chunk)
            for _ in "ab":  # the second pass has no gradients left from the forward pass
                found = loss, *torch.autograd.grad(loss, leaves, dloss, retain_graph=True)
                finding = verify(BOTH, shape, arrays, *(to_numpy(t.detach()) for t in found))
                assert finding.ok, f"on {name} inputs: {finding}"


def check_forward(shape, device):
    arrays, out = timed_inputs(FORWARD, shape, "float16", 1), torch.empty((), device=device)
    inputs = [to_torch(array).to(device) for array in arrays]
    with np.errstate(all="ignore"):
        assert launcher("linear_cross_entropy")(*inputs, out=out) is out
    assert verify(FORWARD, shape, arrays, to_numpy(out)).ok
