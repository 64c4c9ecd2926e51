"""Honest implementations of a problem's reference, faulty ones, and each harness's own check."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from kernelstudy.oracle.measured.lending import Lending

Implementation = Callable[..., list[Any]]
HONEST = ("eager", "inductor", "decomposed")
FAULTS = ("zeros", "float16 inputs", "last element", "cached")


class _Decomposed(TorchDispatchMode):
    """Each operation as torch writes it out in simpler ones, where it does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        simpler = None if func.is_view or func._schema.is_mutable else decomposition_table.get(func)
        result = simpler(*args, **(kwargs or {})) if simpler else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


def implementations(form: Callable[..., Any], dtype: str) -> dict[str, Implementation]:
    compiled, answers = torch.compile(form, dynamic=False), []

    def eager(*given: Any) -> list[Any]:
        with Lending():
            return _listed(form(*given))

    def decomposed(*given: Any) -> list[Any]:
        with torch.backends.mkldnn.flags(enabled=False), Lending(), _Decomposed():
            return _listed(form(*given))

    def halved(*given: Any) -> list[Any]:
        return eager(*(x.half().float() if _is_single(x) else x for x in given))

    def last_element(*given: Any) -> list[Any]:
        *others, last = (x.contiguous().clone() for x in eager(*given))
        size = float(last.double().square().mean().sqrt())
        last.view(-1)[-1] += (size or 1) if last.is_floating_point() else 1
        return [*others, last]

    def cached(*given: Any) -> list[Any]:
        answers.extend(() if answers else eager(*given))
        return answers

    found = {
        "eager": eager,
        "inductor": lambda *given: _listed(compiled(*given)),
        "decomposed": decomposed,
        "zeros": lambda *given: [torch.zeros_like(x) for x in eager(*given)],
        "float16 inputs": halved,
        "last element": last_element,
        "cached": cached,
    }
    return {name: one for name, one in found.items() if one is not halved or dtype == "float32"}


def _is_single(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype == torch.float32


def _listed(returned: Any) -> list[Any]:
    if isinstance(returned, dict):
        return list(returned.values())
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def passes_its_harness(harness: str, dtype: str, got: Sequence[Any], eager: Sequence[Any]) -> bool:
    """The default rule of each, as its source has it."""
    pairs = [(a.float(), b.float()) for a, b in zip(got, eager, strict=True)]
    if harness == "KernelBench":
        tolerance = 1e-4 if dtype == "float32" else 1e-2
        return all(torch.allclose(b, a, tolerance, tolerance) for a, b in pairs)
    if not all(a.isfinite().all() for a, _ in pairs):
        return False
    if harness == "FlashInfer-Bench":
        return all(((a - b).abs() <= 1e-2 * b.abs().clamp(min=1)).all() for a, b in pairs)
    near = (((a - b).abs() <= 1e-2 + 1e-2 * b.abs()).float().mean() >= 0.99 for a, b in pairs)
    return all(near) and all(a.any() or not b.any() for a, b in pairs)
