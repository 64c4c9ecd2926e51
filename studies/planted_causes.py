"""How often `why` names a planted cause: python studies/planted_causes.py [cuda] [FIRST CASE]"""

import mmap
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import kernelstudy

Function = Callable[..., Any]


def written_out_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def in_python(x: Any) -> Any:
    sum(range(20_000))
    return x.exp()


def sleeping(x: Any) -> Any:
    time.sleep(2e-4)
    return x.exp()


def with_fresh_pages(x: Any) -> Any:
    with mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE) as pages:
        pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
    return x.exp()


def twice(x: Any) -> Any:
    x @ x
    return x @ x


def rows_of_numpy(x: Any) -> Any:
    return torch.from_numpy(x.numpy().copy("F").sum(1))


# The slow form, the fast one, and the words that name the cause. None where nothing can see it.
CASES: dict[str, tuple[Function, Function, str | None]] = {
    "unfused chain": (written_out_gelu, lambda x: F.gelu(x, approximate="tanh"), "against 1"),
    "loop over rows": (
        lambda x: torch.stack(list(map(torch.sum, x))),
        lambda x: x.sum(1),
        "against 1",
    ),
    "hidden copy": (lambda x: x.t().reshape(-1).amax(0), lambda x: x.view(-1).amax(0), "copies"),
    "needless contiguous": (lambda x: x.t().contiguous().sum(0), lambda x: x.sum(1), "copies"),
    "sort for a maximum": (lambda x: x.sort(1)[0][:, -1], lambda x: x.amax(1), "aten::sort"),
    "power for a square": (lambda x: x.pow(torch.tensor([2.0])), lambda x: x * x, "aten::pow"),
    "work done twice": (twice, lambda x: x @ x, "against 1"),
    "Python": (in_python, torch.exp, "outside"),
    "waiting": (sleeping, torch.exp, "outside"),
    "fresh pages": (with_fresh_pages, torch.exp, "fresh pages"),
    "a copy that torch does not make": (rows_of_numpy, lambda x: x.sum(1), None),
}


_ON_BOTH = ("unfused chain", "hidden copy", "needless contiguous", "work done twice")


def main() -> None:
    torch.set_num_threads(1)
    cases, x, counts = CASES, torch.randn(256, 256), Counter[str]()
    if "cuda" in sys.argv:
        import planted_gpu_causes

        cases = {name: CASES[name] for name in _ON_BOTH} | planted_gpu_causes.CASES
        x = torch.randn(4096, 4096, device="cuda")
    first = int(sys.argv[-1]) if sys.argv[-1].isdigit() else 0
    for name, (slow, fast, words) in list(cases.items())[first:]:
        result = kernelstudy.bench({"slow": slow, "fast": fast}, x, check=False, profile=True)
        (row,) = result.summary
        outcome = "blank" if not row.why else "named" if words and words in row.why else "other"
        counts[outcome if words else f"unseen cause, {outcome}"] += 1
        print(f"{name}: {row.verdict} ({row.ratio or 0:.2f}), {outcome}: {row.why}", flush=True)
        if outcome != ("named" if words else "blank"):
            print(*result.failures, result.differences(), sep="\n")
    print(dict(counts))


if __name__ == "__main__":
    main()
