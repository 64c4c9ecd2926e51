"""`baseline: onnxruntime`: a session on its CPU provider, for one static shape."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelstudy.model.records import Build
from kernelstudy.variants.baselines import onnx_graphs
from kernelstudy.variants.calls.c_entries import store_binary, stored_binary
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.failures import Skip

# An output of at least this size is written directly, through an IO binding. A smaller one is
# copied, since binding costs about 8 µs.
_BIND_FROM_BYTES = 1 << 16


def build(task: Task) -> Build:
    problem = task.problem
    if problem.shipped_name not in onnx_graphs.BODIES:
        raise Skip(f"kernelstudy has no adapter to ONNX Runtime for {problem.operator}")
    if problem.dtype == "bfloat16":
        raise Skip("an ONNX Runtime session takes no NumPy arrays of bfloat16")
    made = Build(store_binary(task, onnx_graphs.model(problem), ".onnx"))
    try:
        load(task, made)
    except _library().capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Skip(f"ONNX Runtime has no kernel for this case: {error}") from None
    return made


def load(task: Task, made: Build) -> Function:
    runtime = _library()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = task.threads
    file = stored_binary(task, made.binary, ".onnx")
    session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [operand.name for operand in task.problem.inputs]
    if task.problem.mutated:
        return Function(_in_place(session, names, *task.problem.mutated), "numpy", counted=False)
    run, wanted = session.run, ["result"]

    def call(*inputs: Any) -> Any:
        return run(wanted, dict(zip(names, inputs, strict=True)))[0]

    def batched(*inputs: Any) -> Any:
        return call(*[x[None] for x in inputs])[0]

    return Function(
        batched if onnx_graphs.leading_axes(task.problem) else call, "numpy", counted=False
    )


def _in_place(session: Any, names: list[str], mutated: int) -> Callable[..., Any]:
    """Emulate an update in place: copy or bind the graph's second result to the mutated input."""
    binding, wanted = session.io_binding(), list(onnx_graphs.RESULTS)

    def call(*inputs: Any) -> Any:
        target, feed = inputs[mutated], dict(zip(names, inputs, strict=True))
        if target.nbytes < _BIND_FROM_BYTES:
            result, target[...] = session.run(wanted, feed)
            return result
        result = np.empty_like(target)
        for name, x in feed.items():
            binding.bind_cpu_input(name, x)
        for name, x in zip(wanted, (result, target), strict=True):
            binding.bind_output(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
        session.run_with_iobinding(binding)
        return result

    return call


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or a background thread uploads usage events
    import onnxruntime

    return onnxruntime


KIND = Kind(load, build, devices=("cpu",), needs=("onnxruntime", "onnx"), build_s=0.5)
