"""Compile what a launcher would launch on a GPU, on a machine without one."""

import sys
from typing import NamedTuple
from unittest import mock

import torch
import triton
from shipped_kernels.triton.triton_checks import input_shapes, launcher
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature


class Model(NamedTuple):
    capability: int
    shared_bytes: int
    description: tuple  # the fields of gpus.Gpu


H100 = Model(90, 227 * 1024, (132, 50 * 2**20, 16, True))
RTX_4090 = Model(89, 99 * 1024, (128, 72 * 2**20, 1, False))


def _inputs(op, shape, dtype):
    if op == "cross_entropy_grad":
        return torch.empty(shape, dtype=dtype), torch.empty(shape[0], dtype=torch.int64)
    shapes = [shape, shape, shape[1:]] if op.endswith("norm_backward") else input_shapes(op, shape)
    return [torch.empty(dims, dtype=dtype) for dims in shapes]


def compile_for(compiled, gpu=H100):
    """In place of JITFunction.run, it adds each launch's kernel to `compiled`."""
    target = GPUTarget("cuda", gpu.capability, 32)

    def compile_instead(kernel, *args, grid, warmup, **kwargs):
        backend = make_backend(target)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        options, *source = kernel._pack_args(backend, kwargs, *bind(*args, **kwargs))
        made = triton.compile(ASTSource(kernel, *source), target, options.__dict__)
        if made.metadata.shared > gpu.shared_bytes:
            raise triton.OutOfResources(made.metadata.shared, gpu.shared_bytes, "shared memory")
        compiled.append(made)

    return compile_instead


def compile_launches(op, shape, dtype="bfloat16", gpu=H100, **params):
    """The launcher runs on CPU tensors, and its launches are specialized by Triton's own rules."""
    compiled = []
    gpus = sys.modules[f"{launcher(op).__module__.partition('.')[0]}.gpus"]
    with (
        mock.patch.object(triton.JITFunction, "run", compile_for(compiled, gpu)),
        mock.patch.object(gpus, "describe", lambda device: gpus.Gpu(*gpu.description)),
    ):
        launcher(op)(*_inputs(op, shape, getattr(torch, dtype)), **params)
    return compiled


def compile_for_h100(op, shape, dtype="bfloat16", **params):
    (kernel,) = compile_launches(op, shape, dtype, **params)
    return kernel
