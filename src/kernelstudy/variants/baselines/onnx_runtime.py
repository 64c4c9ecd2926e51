"""`baseline: onnxruntime`: a session on its CPU provider, for one static shape."""

import os
from typing import Any

from kernelstudy.model.records import Build
from kernelstudy.variants.baselines import onnx_graphs
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.libraries import store_binary, stored_binary
from kernelstudy.variants.sampling import Skip


def build(task: Task) -> Build:
    problem = task.problem
    if problem.file or problem.operator not in onnx_graphs.BODIES:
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
    run = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"]).run
    names, wanted = [operand.name for operand in task.problem.inputs], ["result"]

    def call(*inputs: Any) -> Any:
        return run(wanted, dict(zip(names, inputs, strict=True)))[0]

    def batched(*inputs: Any) -> Any:
        return call(*[x[None] for x in inputs])[0]

    return Function(
        batched if onnx_graphs.leading_axes(task.problem) else call, "numpy", counted=False
    )


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it uploads events, from a thread of its own
    import onnxruntime

    return onnxruntime


KIND = Kind(load, build, devices=("cpu",), needs=("onnxruntime", "onnx"), build_s=0.5)
