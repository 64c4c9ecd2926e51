"""Inductor's `native` boundary on CUDA: its generated module, held to the configs that it chose.

Left alone, the module may tune again in every process, and so time another kernel in each round.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from kernelstudy.base.locks import holding
from kernelstudy.base.modules import load_module
from kernelstudy.model.records import Build
from kernelstudy.variants.definition import Task
from kernelstudy.variants.functions import Function
from kernelstudy.variants.libraries import store_binary, stored_binary
from kernelstudy.variants.ptx import with_ptx

_CHOSEN = "# The configs that Inductor's tuning chose: "


@contextmanager
def tuning_alone(task: Task) -> Iterator[None]:
    """Builds run side by side, but a config timed on a shared GPU is chosen at random."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bench = CachingAutotuner.bench

    def alone(*arguments: Any, **options: Any) -> Any:
        with holding(task.gpu_lock):
            return bench(*arguments, **options)

    with mock.patch.object(CachingAutotuner, "bench", alone):
        yield


def build(task: Task, module: Any, wrapper: str, inputs: Sequence[Any]) -> Build:
    from torch._inductor.runtime.cache_dir_utils import triton_cache_dir

    _direct(module)(*inputs)
    kernels = {k: v for k, v in vars(module).items() if getattr(v, "launchers", None)}
    launchers = {name: kernel.launchers[0] for name, kernel in kernels.items()}
    chosen = {
        name: [launcher.config.kwargs, launcher.config.num_warps, launcher.config.num_stages]
        for name, launcher in launchers.items()
        if not name.startswith("triton_tem")  # a template was tuned before it was written
    }
    wrapper += f"{_CHOSEN}{json.dumps(chosen)}\n"
    made = Build(store_binary(task, wrapper.encode(), ".py"))
    cache = Path(os.environ.get("TRITON_CACHE_DIR") or triton_cache_dir(0))
    files = [file for x in launchers.values() for file in (cache / x.cache_hash).glob("*.ptx")]
    made = replace(made, code=(task.keep_code(wrapper, ".py.gz"),))
    return with_ptx(task, made, [file.read_text() for file in files])


def load(task: Task, made: Build) -> Function:
    import triton
    from torch._inductor.runtime import triton_heuristics

    file = stored_binary(task, made.binary, ".py")
    chosen = json.loads(file.read_text().rpartition(_CHOSEN)[2])

    def recall(configs: list[Any], filename: str, meta: dict[str, Any]) -> Any:
        if meta["kernel_name"] in chosen:
            sizes, warps, stages = chosen[meta["kernel_name"]]
            configs = [triton.Config(sizes, num_warps=warps, num_stages=stages)]
        for config in configs:
            config.found_by_coordesc = True
        return configs, None, {}

    with (
        mock.patch.object(triton_heuristics, "check_autotune_cache", recall),
        mock.patch.object(triton_heuristics.CachingAutotuner, "_dynamic_scale_rblock"),
    ):
        return Function(_direct(load_module(file)), "torch", task.boundary)


def _direct(module: Any) -> Callable[..., Any]:
    return lambda *inputs: module.call([inputs[index] for index in module.INPUT_ORDER])
