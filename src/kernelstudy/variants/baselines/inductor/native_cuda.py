"""Inductor's `native` boundary on CUDA: its generated module, with its tuned configs fixed.

Otherwise the module may tune again in every process, and so time another kernel in each round.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.modules import load_module
from kernelstudy.model.records import Build
from kernelstudy.variants.calls.c_entries import store_binary, stored_binary
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Task
from kernelstudy.variants.toolchains.ptx import with_ptx

_CHOSEN = "# The configs that Inductor's tuning chose: "


def build(task: Task, module: Any, wrapper: str, inputs: Sequence[Any]) -> Build:
    _direct(module)(*inputs)
    kernels = torch_private.tuned_kernels(module)
    chosen = {
        name: config
        for name, (config, _) in kernels.items()
        if not name.startswith("triton_tem")  # a template's config is already in its source
    }
    wrapper += f"{_CHOSEN}{json.dumps(chosen)}\n"
    made = Build(store_binary(task, wrapper.encode(), ".py"))
    made = replace(made, code=(task.keep_code(wrapper, ".py.gz"),))
    ptx = [file.read_text() for _, files in kernels.values() for file in files]
    return with_ptx(task, made, ptx)


def load(task: Task, made: Build) -> Function:
    file = stored_binary(task, made.binary, ".py")
    with torch_private.held_to(json.loads(file.read_text().rpartition(_CHOSEN)[2])):
        return Function(_direct(load_module(file)), "torch", task.boundary)


def _direct(module: Any) -> Callable[..., Any]:
    return lambda *inputs: module.call([inputs[index] for index in module.INPUT_ORDER])
