"""How much memory a case takes, and how many of its rows the oracle takes at once.

The *oracle* computes a case's exact results and their error bounds, a *chunk* of rows at a time. A
`device` has torch's name, such as "cuda:0". The host is "cpu" or "".
"""

from collections.abc import Callable

from kernelstudy.base.system import gpu_memory_bytes, usable_memory_bytes
from kernelstudy.model.problem import Problem
from kernelstudy.oracle.measured.memory import measuring_bytes

# A chunk's size, in elements of the widest tensor. On the host, its arrays fit in the last-level
# cache. On a GPU, each kernel then runs for longer than its launch takes.
_HOST_CHUNK, _GPU_CHUNK = 1 << 18, 1 << 25
_LARGEST_HOST_CHUNK = 1 << 22
_INPUT_BYTES, _RESULT_BYTES = 16, 48  # per element, while a shipped operator's formula runs


def chunk_rows(problem: Problem, device: str) -> int:
    """The rows in one chunk. Each chunk reads all weights, so large weights get larger chunks."""
    weights = problem.weights_bytes // 4 + sum(x.size for x in problem.inputs if x.shared)
    elements = max(_HOST_CHUNK, weights)
    if _is_gpu(device) or elements > _LARGEST_HOST_CHUNK:
        return most_rows(problem, device)
    return max(1, elements // problem.row_width)


def most_rows(problem: Problem, device: str) -> int:
    """The most rows that the oracle is ever given at once."""
    return max(1, (_GPU_CHUNK if _is_gpu(device) else _LARGEST_HOST_CHUNK) // problem.row_width)


def is_quick_on_the_host(problem: Problem) -> bool:
    """Whether one call of the reference on the host takes less time than starting a GPU."""
    return all(x.size <= _LARGEST_HOST_CHUNK for x in (*problem.inputs, *problem.outputs))


def oracle_bytes(problem: Problem, is_derived: bool, device: str) -> int:
    """The least memory that the oracle needs for one chunk of rows."""
    rows = min(problem.rows, chunk_rows(problem, device))
    inputs, results = (
        [x.size if x.shared else x.size // problem.rows * rows for x in side]
        for side in (problem.inputs, problem.results)
    )
    if is_derived:
        return _INPUT_BYTES * sum(inputs) + _RESULT_BYTES * sum(results)
    return 4 * sum(inputs) + 3 * problem.weights_bytes + measuring_bytes(inputs, results)


def _capacity_bytes(on_gpu: bool) -> int:
    """The GPU's or the host's memory. A GPU that reports no size shares the host's."""
    return (on_gpu and gpu_memory_bytes()) or usable_memory_bytes()


def shortage(
    problem: Problem,
    is_derived: bool,
    oracle_device: str,
    variants: int,
    room_bytes: Callable[[bool], int] = _capacity_bytes,
) -> str:
    """Say which memory is too small for a case, or return "" if the case fits.

    The problem's device holds the buffers, a copy of the inputs, and the results that are being
    read. Every variant's results are counted on the host, where they may wait for the oracle.
    `room_bytes` gives the memory of the GPU (for True) or of the host.
    """
    input_bytes = sum(x.size_bytes for x in problem.inputs)
    result_bytes = sum(x.size_bytes for x in problem.results)
    made_bytes = sum(x.size_bytes for x in problem.inputs if x.source.kind in ("operator", "file"))
    needs = {True: 0, False: variants * result_bytes}  # bytes on the GPU (True), and on the host
    needs[_is_gpu(problem.device)] += (
        2 * (input_bytes + result_bytes) + made_bytes + variants * problem.weights_bytes
    )
    needs[_is_gpu(oracle_device)] += oracle_bytes(problem, is_derived, oracle_device)
    for on_gpu, need_bytes in needs.items():
        if need_bytes and need_bytes > (has_bytes := room_bytes(on_gpu)):
            memory, holder = ("GPU memory", "the GPU") if on_gpu else ("memory", "this machine")
            return (
                f"it needs about {need_bytes / 2**30:.1f} GiB of {memory}, and {holder} has "
                f"{has_bytes / 2**30:.1f}"
            )
    return ""


def _is_gpu(device: str) -> bool:
    return device.startswith("cuda")
