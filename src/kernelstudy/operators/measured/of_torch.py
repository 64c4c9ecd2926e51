"""Exact outputs and bounds from a torch function. Importing this module imports torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelstudy.base.seeding import TURN
from kernelstudy.method import seeded
from kernelstudy.model.dtypes import EPS, Array, numpy_dtype, widened
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.operators.measured.call import Call
from kernelstudy.operators.measured.lending import Lending
from kernelstudy.operators.measured.rounding import Nudge, level
from kernelstudy.operators.measured.spread import Measured, spreads
from kernelstudy.operators.measured.widening import Known, Widening, onednn

_IDLE_BYTES = 4 << 30


def evaluate(function: Callable[..., Any], call: Call, device: str = "cpu") -> list[Array]:
    """The results as torch gives them, in their own types."""
    with TURN:
        return list(map(_on_the_host, _Runs(function, call, device).plain()))


def exact(function: Callable[..., Any], call: Call) -> list[Array]:
    """On the CPU, without a bound."""
    with TURN:
        return _Runs(function, call, "cpu").in_float64({})


@np.errstate(all="ignore")
def measure(
    function: Callable[..., Any],
    call: Call,
    dtypes: Sequence[str] | None = None,
    device: str = "cpu",
    tf32: bool = False,
) -> list[Measured]:
    """`dtypes` has one for each output, and then for each mutated argument; or else eager's.

    With `tf32`, float32 convolutions may round as cuDNN's do.
    """
    runs = _Runs(function, call, device, tf32)
    with TURN:
        found = runs.measured(dtypes)
        if (
            device == "cuda"
            and torch.cuda.memory_reserved() > torch.cuda.memory_allocated() + _IDLE_BYTES
        ):
            torch.cuda.empty_cache()  # the variants' processes need it
    return [replace(x, exact=_on_the_host(x.exact), bound=_on_the_host(x.bound)) for x in found]


class _Runs:
    """Of one call. On the CPU their values are NumPy's, and elsewhere they stay torch's."""

    def __init__(
        self, function: Callable[..., Any], call: Call, device: str, tf32: bool = False
    ) -> None:
        self._function, self._call, self._device, self._tf32 = function, call, device, tf32
        self._known: dict[str, Known] = {}
        self._stored = list(call.arguments)
        if device != "cpu":
            self._stored = [x.to(device) if torch.is_tensor(x) else x for x in tensors(call)]

    def _given(self) -> list[Any]:
        if self._device == "cpu":
            return tensors(self._call)
        return [x.clone() if torch.is_tensor(x) else x for x in self._stored]

    def plain(self) -> list[Any]:
        with _repeatable(), Lending():
            return list(map(self._tensor_of, self._call.results(self._function, self._given())))

    def _tensor_of(self, result: Any) -> Any:
        return result if torch.is_tensor(result) else _tensor(array_of(result))

    def _values(self, result: Any) -> Array:
        if self._device == "cpu":
            return widened(array_of(result))
        dtype = torch.float64 if result.is_floating_point() else result.dtype
        values: Array = result.detach().to(self._device, dtype).contiguous()
        return values

    def in_float64(self, floats: Mapping[int, Array], nudge: Nudge | None = None) -> list[Array]:
        mode, given = Widening(self._known, nudge, self._tf32), self._given()
        for place, values in floats.items():
            mode.keep(given[place], torch.as_tensor(values))
        with _repeatable(), _unfused(self._device), Lending(), mode:
            results = self._call.results(self._function, given)
        return [self._values(mode.wide(self._tensor_of(part))) for part in results]

    def _attempt(self, floats: Mapping[int, Array], nudge: Nudge | None = None) -> list[Array]:
        try:
            return self.in_float64(floats, nudge)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, IndexError, ValueError):
            return []  # these values are outside the function's domain

    def measured(self, dtypes: Sequence[str] | None) -> list[Measured]:
        def nudged(nudge: Nudge, spacing: float) -> list[Array]:
            if self._device != "cpu":
                nudge = _DeviceNudge(nudge.turn, nudge.sign, self._device)
            floats = {i: nudge.argument(self._stored[i], i, spacing) for i in movable}
            return self._attempt(floats, nudge) or exact

        plain, exact = self.plain(), self.in_float64({})
        dtypes = dtypes or [str(part.dtype).removeprefix("torch.") for part in plain]
        movable = self._call.movable(lambda floats: list(map(_on_the_host, self._attempt(floats))))
        # What an integer or a float8 was rounded from is in the function, and is nudged there.
        found = spreads(exact, dtypes, [level(dtype) or EPS for dtype in dtypes], nudged)
        return [s.measured(self._values(part)) for s, part in zip(found, plain, strict=True)]


@dataclass(frozen=True)
class _DeviceNudge(Nudge):
    """The same errors, from a pool that is on the device already."""

    device: str

    def normals(self, count: int, *key: object) -> Array:
        once: Any = seeded.period_of(_pool_on(self.device), range(count), key)
        normals: Array = once.repeat(-(-count // seeded.PERIOD))[:count]
        return normals


@cache
def _pool_on(device: str) -> Any:
    return torch.tensor(seeded.pool_twice("float32"), dtype=torch.float64, device=device)


def _on_the_host(values: Any) -> Array:
    return array_of(values.cpu()) if torch.is_tensor(values) else values


def differentiated(function: Callable[..., Any], problem: Problem) -> Callable[..., Any]:
    """What gives the results of a backward problem, from the function of its forward pass."""
    count = len(problem.forward_inputs)

    def with_autograd(*given: Any) -> list[Any]:
        inputs = [x for x in given if isinstance(x, torch.Tensor)]
        leaves = {i: inputs[i].detach().requires_grad_() for i in problem.differentiated}
        used = [leaves.get(i, x).clone() for i, x in enumerate(inputs[:count])]
        outputs = Call(()).results(function, arguments(used, problem.scalars))
        results = [*outputs, *(used[i] for i in problem.mutated)]
        seeds = zip((results[i] for i in problem.seeded), inputs[count:], strict=True)
        if not (pairs := [(y, dy.to(y.dtype)) for y, dy in seeds if y.requires_grad]):
            raise ValueError("no result depends on an input with grad=True")
        ys, dys = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(ys, list(leaves.values()), dys, materialize_grads=True)
        with torch.no_grad():
            for index in problem.mutated:
                inputs[index].copy_(used[index])
        return [*(outputs if problem.pass_ == "both" else ()), *gradients]

    return with_autograd


def tensors(call: Call) -> list[Any]:
    return [_tensor(a) if isinstance(a, np.ndarray) else a for a in call.arguments]


def _tensor(array: Array) -> Any:
    bits = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
    return bits.view(getattr(torch, array.dtype.name))


def array_of(result: Any) -> Array:
    if not isinstance(result, torch.Tensor):
        if not isinstance(result, int | float):
            raise TypeError(f"expected tensors, one or a tuple, but got a {type(result).__name__}")
        return np.asarray(result)
    tensor = result.detach().contiguous()
    bits = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))
    array: Array = bits.numpy().view(numpy_dtype(str(tensor.dtype).removeprefix("torch.")))
    return array


@contextmanager
def _repeatable() -> Iterator[None]:
    """The same random numbers in every run, and autograd at hand."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def _unfused(device: str) -> Iterator[None]:
    """oneDNN and a GPU's attention have no float64, and a fused layer would hide its roundings."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            onednn(enabled=False),
            nullcontext() if device == "cpu" else sdpa_kernel(SDPBackend.MATH),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
