"""Compile what a launcher would launch, for an H100, on a machine without one."""

from unittest import mock

import torch
import triton
from kernels.triton.triton_checks import launcher
from operatorkit import input_shapes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from kernelstudy.operators import OPERATORS

H100 = GPUTarget("cuda", 90, 32)


def compile_for_h100(op, shape, dtype="bfloat16", **params):
    """The launcher runs on CPU tensors, and its launch is specialized by Triton's own rules."""
    compiled = []

    def compile_instead(kernel, *args, grid, warmup, **kwargs):
        backend = make_backend(H100)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, *source = kernel._pack_args(backend, kwargs, *bind(*args, **kwargs))
        compiled.append(triton.compile(ASTSource(kernel, *source), H100, options.__dict__))

    operator = OPERATORS[op]
    shapes = input_shapes(operator, operator.fit(shape))
    inputs = [torch.empty(dims, dtype=getattr(torch, dtype)) for dims in shapes]
    with mock.patch.object(triton.JITFunction, "run", compile_instead):
        launcher(op)(*inputs, **params)
    (kernel,) = compiled
    return kernel
