"""What plain torch says of an implementation, with none of kernelstudy's checks."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from implementations import IMPLEMENTATIONS, Reference, eager

_SCALES = (1, 30)
_CHANGE = 1e-6  # of a result's norm, in float64


def changes_the_result(name: str, form: Callable[..., Any], given: Sequence[Any]) -> bool:
    """In float64, with all weights off their defaults, and on inputs of either sign."""
    torch.manual_seed(0)
    if isinstance(form, torch.nn.Module):
        form = copy.deepcopy(form).double()
        for weight in form.parameters():
            weight.data += torch.randn_like(weight) * (float(weight.abs().mean()) or 1) / 2
    for scale in _SCALES:
        signed = [scale * torch.randn(x.shape).double() if _is_float(x) else x for x in given]
        for inputs in ([x.double() * scale if _is_float(x) else x for x in given], signed):
            with torch.random.fork_rng(devices=[]):  # so that a sampler draws the same twice
                right = _run(eager, form, inputs, {})
            got = _run(IMPLEMENTATIONS[name], form, inputs, {})
            pairs = [(a.double(), b.double()) for a, b in zip(right, got, strict=True)]
            if any((a - b).norm() > _CHANGE * a.norm() for a, b in pairs):
                return True
    return False


def results_on(form: Callable[..., Any], draws: Sequence[Sequence[Any]]) -> list[list[Any]]:
    return [_run(eager, form, given, {}) for given in draws]


def passes_its_harness(
    name: str,
    form: Callable[..., Any],
    draws: Sequence[Sequence[Any]],
    rights: Sequence[Sequence[Any]],
    harness: str,
    dtype: str,
) -> bool:
    memory: dict[str, Any] = {}
    return all(
        _is_close(harness, dtype, _run(IMPLEMENTATIONS[name], form, given, memory), right)
        for given, right in zip(draws, rights, strict=True)
    )


def _run(
    implementation: Callable[..., list[Any]], form: Any, given: Sequence[Any], memory: Any
) -> list[Any]:
    module = form if isinstance(form, torch.nn.Module) else None
    with torch.no_grad():
        copies = [x.clone() if torch.is_tensor(x) else x for x in given]
        return implementation(Reference(form, module, memory), copies)


def _is_float(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()


def _is_close(harness: str, dtype: str, got: Sequence[Any], right: Sequence[Any]) -> bool:
    """The default rule of each, as its source has it."""
    pairs = [(a.float(), b.float()) for a, b in zip(got, right, strict=True)]
    if harness == "KernelBench":
        tolerance = 1e-4 if dtype == "float32" else 1e-2
        return all(torch.allclose(b, a, tolerance, tolerance) for a, b in pairs)
    if not all(a.isfinite().all() for a, _ in pairs):
        return False
    if harness == "FlashInfer-Bench":
        return all(((a - b).abs() <= 1e-2 * b.abs().clamp(min=1)).all() for a, b in pairs)
    near = (((a - b).abs() <= 1e-2 + 1e-2 * b.abs()).float().mean() >= 0.99 for a, b in pairs)
    return all(near) and all(a.any() or not b.any() for a, b in pairs)
