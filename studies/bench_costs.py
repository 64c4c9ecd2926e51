"""What a call of `bench` costs, in time and in host memory: python studies/bench_costs.py [CASE...]

Each case runs in a new process, which has already made its arguments and called each function once.
Linux only, since it reads the peak of memory from /proc.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

Case = tuple[Callable[..., Any], Callable[..., Any], list[torch.Tensor]]  # new, old, arguments


def on_the_gpu(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


def rmsnorm() -> Case:
    def plain(x: Any, w: Any) -> Any:
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True) + 1e-6) * w).to(x.dtype)

    return lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), plain, on_the_gpu((16384, 4096), (4096,))


def matmul() -> Case:
    def in_halves(a: Any, b: Any) -> Any:
        return torch.cat([half @ b for half in a.chunk(2)])

    return in_halves, torch.matmul, on_the_gpu((4096, 4096), (4096, 4096))


def attention() -> Case:
    def causal(q: Any, k: Any, v: Any) -> Any:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def by_batch(q: Any, k: Any, v: Any) -> Any:
        return torch.cat(list(map(causal, q.split(1), k.split(1), v.split(1))))

    return by_batch, causal, on_the_gpu(*[(2, 16, 2048, 128)] * 3)


def layernorm() -> Case:
    def plain(x: Any, w: Any, b: Any) -> Any:
        centred = x - x.mean(-1, True)
        return centred * torch.rsqrt(centred.pow(2).mean(-1, True) + 1e-5) * w + b

    def fused(x: Any, w: Any, b: Any) -> Any:
        return F.layer_norm(x, w.shape, w, b)

    return plain, fused, [torch.randn(2048, 4099), torch.randn(4099), torch.randn(4099)]


CASES = {case.__name__: case for case in (rmsnorm, matmul, attention, layernorm)}


def host_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def measure(name: str) -> None:
    from kernelstudy import bench

    new, old, arguments = CASES[name]()
    for function in (new, old):
        function(*arguments).sum().item()
    before = host_bytes("VmRSS")
    for call, reference in (("first call", old), ("again", old), ("no reference", None)):
        start = time.perf_counter()
        result = bench({"new": new, "old": old}, *arguments, reference=reference)
        seconds, grown = time.perf_counter() - start, host_bytes("VmHWM") - before
        print(
            f"{name}, {call}: {seconds:.1f} s, {result.summary[0].verdict}; at most "
            f"{grown / 2**30:.2f} GiB more on the host ({grown / arguments[0].nbytes:.1f} inputs)",
            flush=True,
        )


def seconds_to_import_torch() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    names = sys.argv[1:] or (list(CASES) if torch.cuda.is_available() else ["layernorm"])
    if len(sys.argv) == 2:
        measure(*names)
    else:
        print(f"importing torch: {seconds_to_import_torch():.1f} s", flush=True)
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=True)
