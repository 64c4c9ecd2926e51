"""What a call of `bench` costs, in time and in host memory: python studies/bench_costs.py [CASE...]

Each case runs in a new process, which has already made its arguments and called each function once.
Linux only, since it reads the peak of memory from /proc. The models need transformers.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

_PLAIN_CALLS = 4


@dataclass(frozen=True)
class Case:
    new: Callable[..., Any]
    old: Callable[..., Any]
    arguments: list[torch.Tensor]
    calls: tuple[str, ...] = ("first call", "again", "no reference")


def on_the_gpu(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


def rmsnorm() -> Case:
    def plain(x: Any, w: Any) -> Any:
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True) + 1e-6) * w).to(x.dtype)

    return Case(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), plain, on_the_gpu((16384, 4096), (4096,))
    )


def matmul() -> Case:
    def in_halves(a: Any, b: Any) -> Any:
        return torch.cat([half @ b for half in a.chunk(2)])

    return Case(in_halves, torch.matmul, on_the_gpu((4096, 4096), (4096, 4096)))


def attention() -> Case:
    def causal(q: Any, k: Any, v: Any) -> Any:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def by_batch(q: Any, k: Any, v: Any) -> Any:
        return torch.cat(list(map(causal, q.split(1), k.split(1), v.split(1))))

    return Case(by_batch, causal, on_the_gpu(*[(2, 16, 2048, 128)] * 3))


def layernorm() -> Case:
    def plain(x: Any, w: Any, b: Any) -> Any:
        centred = x - x.mean(-1, True)
        return centred * torch.rsqrt(centred.pow(2).mean(-1, True) + 1e-5) * w + b

    def fused(x: Any, w: Any, b: Any) -> Any:
        return F.layer_norm(x, w.shape, w, b)

    arguments = [torch.randn(2048, 4099), torch.randn(4099), torch.randn(4099)]
    return Case(plain, fused, arguments, ("first call",))


def small(device: str = "cpu") -> Case:
    return Case(F.silu, lambda x: x * x.sigmoid(), [torch.randn(64, 256, device=device)])


def small_on_the_gpu() -> Case:
    return small("cuda")


def distilgpt2() -> Case:
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    sdpa, eager = (
        AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation=kind)
        for kind in ("sdpa", "eager")
    )
    return Case(sdpa, eager, [torch.randint(50257, (1, 64))], ("first call", "no reference"))


def llama() -> Case:
    """A step at the sizes of Llama 3.2 1B. The old one computes five MLPs twice, for memory."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(**sizes, **heads, vocab_size=128256, tie_word_embeddings=True)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    mlps = [layer.mlp for layer in model.model.layers]

    def step(recomputed: int, ids: Any) -> Any:
        for number, mlp in enumerate(mlps):
            plain = partial(type(mlp).forward, mlp)
            again = partial(checkpoint, plain, use_reentrant=False)
            mlp.forward = again if number < recomputed else plain
        optimizer.zero_grad()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        return loss

    ids = torch.randint(config.vocab_size, (4, 2048), device="cuda")
    return Case(partial(step, 0), partial(step, 5), [ids], ("no reference",))


ON_A_CPU = (small, layernorm, distilgpt2)
ON_A_GPU = (small_on_the_gpu, rmsnorm, matmul, attention, llama)
CASES = {case.__name__: case for case in (*ON_A_CPU, *ON_A_GPU)}


def host_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def loop_seconds(function: Callable[..., Any], arguments: list[torch.Tensor]) -> float:
    """The least of a few plain calls, to set beside the ratio that `bench` finds."""
    seconds = []
    for _ in range(_PLAIN_CALLS):
        start = time.perf_counter()
        function(*arguments)
        if arguments[0].is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def measure(name: str) -> None:
    from kernelstudy import bench

    case = CASES[name]()
    new_s, old_s = (loop_seconds(function, case.arguments) for function in (case.new, case.old))
    print(f"{name}, plain calls: {new_s * 1e3:.3g} ms and {old_s * 1e3:.3g} ms")
    before = host_bytes("VmRSS")
    for call in case.calls:
        start, reference = time.perf_counter(), None if call == "no reference" else case.old
        result = bench({"new": case.new, "old": case.old}, *case.arguments, reference=reference)
        seconds, grown = time.perf_counter() - start, host_bytes("VmHWM") - before
        inputs = grown / case.arguments[0].nbytes
        print(
            f"{name}, {call}: {seconds:.1f} s, {result.summary[0].rounds} rounds; at most "
            f"{grown / 2**30:.2f} GiB more on the host ({inputs:.1f} inputs)",
            flush=True,
        )
    print(result, end="\n\n", flush=True)


def seconds_to_import_torch() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    usual = ON_A_GPU if torch.cuda.is_available() else ON_A_CPU
    names = sys.argv[1:] or [case.__name__ for case in usual]
    if len(sys.argv) == 2:
        measure(*names)
    else:
        print(f"importing torch: {seconds_to_import_torch():.1f} s", flush=True)
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=False)
