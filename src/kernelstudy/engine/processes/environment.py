"""Set a worker's environment variables, so that all variants are timed under the same settings."""

import re
from collections.abc import Mapping
from pathlib import Path

from kernelstudy.model.study import Study

# Variables with these prefixes are removed, since they could slow a baseline down, or replace the
# GPU by an interpreter.
_DROPPED = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO_", "VECLIB_", "NUMEXPR_"),
    *("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE_", "TORCH_ALLOW_TF32", "ATEN_CPU_"),
    *("ONEDNN_", "DNNL_", "MKLDNN_", "TORCH_MKLDNN_"),
    *("NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING"),
    *("TRITON_INTERPRET", "TRITON_DEBUG", "TRITON_F32_DEFAULT", "MLX_DISABLE_"),
)
_OF_TORCH = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# The user's own choice of allocator is kept for every variant, and the run records it.
_ALLOCATOR = (
    *("MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "PYTHONMALLOC", "NUMPY_MADVISE_HUGEPAGE"),
    *("TCMALLOC_", "MIMALLOC_", "THP_MEM_ALLOC_ENABLE", *_OF_TORCH),
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)
# Switches that make a compiler or a library pick other code are also kept and recorded.
_CODE_SWITCHES = (
    *("PTXAS_OPTIONS", "DISABLE_PTXAS_OPT", "DISABLE_LLVM_OPT", "DISABLE_MMA_", "NVCC_"),
    *("TRITON_DEFAULT_FP_FUSION", "TRITON_KERNEL_OVERRIDE", "TRITON_OVERRIDE_ARCH"),
    *("TRITON_ENABLE_", "TRITON_INSTRUMENTATION_MODE", "CUDA_FORCE_PTX_JIT", "CUBLAS"),
    *("TORCH_CUDA_ARCH_LIST", "TORCH_CUDNN_", "TORCH_BLAS_", "TORCH_LINALG_", "TORCH_LINEAR_"),
    *("NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES", "XLA_FLAGS", "JAX_DEFAULT_"),
)


def most_threads(study: Study) -> int:
    counts = {case.threads for case in study.cases}
    return max(variant.threads or max(counts) for variant in study.variants)


def _settings(threads: int) -> dict[str, str]:
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    return {
        **dict.fromkeys(pools, str(threads)),
        # An unbound pool thread may wake on its caller's core, and wait there for a millisecond.
        "OMP_PROC_BIND": str(threads > 1).lower(),
        # Make a pool's threads spin between back-to-back calls, but sleep soon after the last call.
        "GOMP_SPINCOUNT": "20000",
        "KMP_BLOCKTIME": "1",
        "MLX_ENABLE_TF32": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # so that looking for a GPU does not start CUDA
        "PYTHONHASHSEED": "0",
    }


def recorded(study: Study, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that a run stores in its provenance. Paths are cut to their file names."""
    chosen = {
        name: re.sub(r"/[^:;,\s]*/", "", value)
        for name, value in sorted(_with_shareable_memory(environment).items())
        if name.startswith(_ALLOCATOR + _CODE_SWITCHES)
    }
    return _settings(most_threads(study)) | chosen


def worker_environment(study: Study, environment: Mapping[str, str]) -> dict[str, str]:
    return environment_for(most_threads(study), environment)


def environment_for(threads: int, environment: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in _with_shareable_memory(environment).items()
        if not name.startswith(_DROPPED) or name.endswith("_CACHE_DIR") or name == "OMP_PREFIX"
    }
    # Unless this variable is set, importing Inductor points Triton at another cache folder, which
    # lacks the kernels built so far.
    kept.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton" / "cache"))
    return kept | _settings(threads)


def _with_shareable_memory(environment: Mapping[str, str]) -> dict[str, str]:
    """Replace cudaMallocAsync by torch's native allocator, whose buffers processes can share."""
    return {
        name: re.sub(r"(backend\s*:\s*)cudaMallocAsync", r"\1native", value)
        if name in _OF_TORCH
        else value
        for name, value in environment.items()
    }
