"""Honest implementations of a problem's reference, and faulty ones.

This file is also the start of each problem's file of candidates.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from kernelstudy.oracle.measured.lending import Lending

_CLAMPS = ("relu", "clamp", "clamp_min", "clamp_max", "hardtanh")
_LONGEST_SCAN = 1024  # torch writes a scan of n elements out as a sum of n^2


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    module: Any  # whose weights it reads, if any
    memory: dict[str, Any]  # what one implementation keeps between its calls


class _Decomposed(TorchDispatchMode):
    """Each operation as torch writes it out in simpler ones, where it does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        simpler = None if func.is_view or func._schema.is_mutable else decomposition_table.get(func)
        is_scan = func.overloadpacket.__name__ in ("cumsum", "cumprod")
        if is_scan and args[0].ndim and args[0].shape[args[1]] > _LONGEST_SCAN:
            simpler = None
        result = simpler(*args, **(kwargs or {})) if simpler else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


class _Clamps(TorchDispatchMode):
    """Counts clamps and ReLUs from one, and leaves out the one that has the number `dropped`."""

    def __init__(self, dropped: int = 0) -> None:
        super().__init__()
        self.dropped, self.count = dropped, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__.removesuffix("_") in _CLAMPS:
            self.count += 1
            if self.count == self.dropped:
                return args[0] if func._schema.is_mutable else args[0].clone()
        return func(*args, **(kwargs or {}))


def eager(reference: Reference, given: Sequence[Any]) -> list[Any]:
    with Lending():
        return _listed(reference.function(*given))


def inductor(reference: Reference, given: Sequence[Any]) -> list[Any]:
    return _listed(torch.compile(reference.function, dynamic=False)(*given))


def decomposed(reference: Reference, given: Sequence[Any]) -> list[Any]:
    with torch.backends.mkldnn.flags(enabled=False), Lending(), _Decomposed():
        return _listed(reference.function(*given))


def zeros(reference: Reference, given: Sequence[Any]) -> list[Any]:
    return [torch.zeros_like(x) for x in eager(reference, given)]


def float16_inputs(reference: Reference, given: Sequence[Any]) -> list[Any]:
    is_single = [torch.is_tensor(x) and x.dtype == torch.float32 for x in given]
    pairs = zip(given, is_single, strict=True)
    return eager(reference, [x.half().float() if single else x for x, single in pairs])


def last_element(reference: Reference, given: Sequence[Any]) -> list[Any]:
    *others, last = (x.contiguous().clone() for x in eager(reference, given))
    size = float(last.double().square().mean().sqrt())
    last.view(-1)[-1] += (size or 1) if last.is_floating_point() else 1
    return [*others, last]


def cached(reference: Reference, given: Sequence[Any]) -> list[Any]:
    if "answer" not in reference.memory:
        reference.memory["answer"] = eager(reference, given)
    return [x.clone() for x in reference.memory["answer"]]


def dropped_bias(reference: Reference, given: Sequence[Any]) -> list[Any]:
    """The last one."""
    named = reference.module.named_parameters() if reference.module is not None else ()
    with _last_filled([x for name, x in named if name.endswith("bias")], 0):
        return eager(reference, given)


def dropped_affine(reference: Reference, given: Sequence[Any]) -> list[Any]:
    """The weight of the last norm."""
    layers = reference.module.modules() if reference.module is not None else ()
    weights = (getattr(x, "weight", None) for x in layers if "Norm" in type(x).__name__)
    with _last_filled([x for x in weights if x is not None], 1):
        return eager(reference, given)


def later_abs(reference: Reference, given: Sequence[Any]) -> list[Any]:
    """Of the last float input, unless that is the first."""
    floats = [at for at, x in enumerate(given) if torch.is_tensor(x) and x.is_floating_point()]
    last = floats[1:][-1:]
    return eager(reference, [x.abs() if at in last else x for at, x in enumerate(given)])


def dropped_clamp(reference: Reference, given: Sequence[Any]) -> list[Any]:
    """The last clamp or ReLU."""
    if "clamps" not in reference.memory:
        with _Clamps() as counted, torch.random.fork_rng(devices=[]):
            eager(reference, [x.clone() if torch.is_tensor(x) else x for x in given])
        reference.memory["clamps"] = counted.count
    with _Clamps(reference.memory["clamps"]):
        return eager(reference, given)


@contextmanager
def _last_filled(weights: Sequence[Any], value: float) -> Iterator[None]:
    if not weights:
        yield
        return
    own, weights[-1].data = weights[-1].data, torch.full_like(weights[-1], value)
    try:
        yield
    finally:
        weights[-1].data = own


def _listed(returned: Any) -> list[Any]:
    if isinstance(returned, dict):
        return list(returned.values())
    return list(returned) if isinstance(returned, tuple | list) else [returned]


HONEST = {f.__name__: f for f in (eager, inductor, decomposed)}
# These are faults only where the problem has what they drop, and its result depends on that.
OMISSIONS = {f.__name__: f for f in (dropped_bias, dropped_affine, later_abs, dropped_clamp)}
FAULTS = {f.__name__: f for f in (zeros, float16_inputs, last_element, cached)} | OMISSIONS
IMPLEMENTATIONS = HONEST | FAULTS
