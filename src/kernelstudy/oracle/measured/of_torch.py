"""Exact outputs and bounds from a torch function. Importing this module imports torch.

The function runs in float64 (widening.py), and again with its values *nudged*: multiplied by random
factors near 1, which stand for roundings. How far the outputs move gives their bounds.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelstudy.base.frameworks.seeding import TURN
from kernelstudy.model.arrays import is_array, moved_to
from kernelstudy.model.dtypes import (
    EPS,
    Array,
    as_tensor,
    dtype_of,
    on_the_host,
)
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.oracle.measured.attention import attention_in_pieces
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.lending import Lending
from kernelstudy.oracle.measured.operation_errors import Known
from kernelstudy.oracle.measured.rounding import Nudge, level
from kernelstudy.oracle.measured.sorted_picks import SortedPicks
from kernelstudy.oracle.measured.spread import Measured, spreads
from kernelstudy.oracle.measured.widening import Widening, onednn
from kernelstudy.oracle.measured.written_softmax import through_torchs_softmax

_IDLE_BYTES = 4 << 30
_Floats: TypeAlias = Iterable[tuple[int, Array]]  # (position, new values) for some arguments


def evaluate(function: Callable[..., Any], call: Call, device: str = "cpu") -> list[Array]:
    """Run the function in eager torch, and return the results in their own dtypes."""
    with TURN:
        return [_like_the_arguments(x, call) for x in _Runs(function, call, device).plain()]


def exact(function: Callable[..., Any], call: Call, device: str = "cpu") -> list[Array]:
    """The results in float64, without the cost of measuring a bound."""
    with TURN:
        return [_like_the_arguments(x, call) for x in _Runs(function, call, device).in_float64()]


@np.errstate(all="ignore")
def measure(
    function: Callable[..., Any],
    call: Call,
    dtypes: Sequence[str] | None = None,
    device: str = "cpu",
    tf32: bool = False,
) -> list[Measured]:
    """The exact values and the bound of each output, and then of each mutated argument.

    `dtypes` has their dtypes, which by default are eager torch's. With `tf32`, float32 convolutions
    may round as cuDNN's do. Results are NumPy arrays if the arguments are, and otherwise stay on
    `device`.
    """
    with TURN, torch.inference_mode(False):
        runs = _Runs(function, call, device, tf32)
        found = runs.measured(dtypes)
        if (
            device == "cuda"
            and torch.cuda.memory_reserved() > torch.cuda.memory_allocated() + _IDLE_BYTES
        ):
            torch.cuda.empty_cache()  # the variants' processes need that memory
    like = partial(_like_the_arguments, call=call)
    return [replace(x, exact=like(x.exact), bound=like(x.bound)) for x in found]


def _like_the_arguments(values: Any, call: Call) -> Array:
    return values if any(map(torch.is_tensor, call.arguments)) else array_of(values)


class _Runs:
    """Runs one call in its own precision, in float64, or nudged. Values stay on the device."""

    def __init__(
        self, function: Callable[..., Any], call: Call, device: str, tf32: bool = False
    ) -> None:
        stored = [moved_to(x, device) if is_array(x) else x for x in call.arguments]
        self._function, self._call = function, replace(call, arguments=stored)
        self._device, self._tf32 = device, tf32
        self._known: dict[str, Known] = {}
        # Whether the first float64 run met an `exp` that needs a gradient.
        self._differentiates_exp = False

    def _given(self, made: Mapping[int, Any]) -> list[Any]:
        """The arguments for one run: those in `made`, by position, and copies of the others."""

        def copy(x: Any) -> Any:
            return x.clone(memory_format=torch.contiguous_format) if torch.is_tensor(x) else x

        with torch.inference_mode(False):
            return [made[i] if i in made else copy(x) for i, x in enumerate(self._call.arguments)]

    def plain(self) -> list[Any]:
        given = self._given({})
        with _repeatable(), self._order(), Lending():
            return list(map(self._tensor_of, self._call.results(self._function, given)))

    def _order(self) -> Any:
        return SortedPicks() if self._call.sorts_picks else nullcontext()

    def _tensor_of(self, result: Any) -> Any:
        tensor: Any = (
            result if torch.is_tensor(result) else moved_to(array_of(result), self._device)
        )
        return tensor.detach().to(self._device)

    def in_float64(
        self, floats: _Floats = (), nudge: Nudge | None = None, spacing: float = EPS
    ) -> list[Array]:
        mode, stored = Widening(self._known, nudge, self._tf32, spacing), self._call.arguments
        doubles = mode.doubles
        given = self._given({i: doubles.narrowed(values, stored[i].dtype) for i, values in floats})
        rewriting = through_torchs_softmax if nudge and self._differentiates_exp else nullcontext
        with _repeatable(), _unfused(self._device), rewriting(), self._order(), Lending(), mode:
            results = self._call.results(self._function, given)
        self._differentiates_exp |= mode.differentiates_exp
        del given  # free the arguments, since a result may need a copy
        found = [self._tensor_of(doubles.wide(x)) for x in results]
        # Clone integers, since the function may reuse their buffer. The doubles are copies already.
        return [(x if x.is_floating_point() else x.clone()).contiguous() for x in found]

    def _attempt(
        self, floats: _Floats, nudge: Nudge | None = None, spacing: float = EPS
    ) -> list[Array]:
        try:
            return self.in_float64(floats, nudge, spacing)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, IndexError, ValueError):
            return []  # these values are outside the function's domain

    def measured(self, dtypes: Sequence[str] | None) -> list[Measured]:
        def nudged(nudge: Nudge, spacing: float) -> list[Array]:
            floats = ((i, nudge.argument(self._call.arguments[i], i, spacing)) for i in movable)
            return self._attempt(floats, nudge, spacing) or exact

        dtypes, exact = dtypes or list(map(dtype_of, self.plain())), self.in_float64()
        movable = self._call.movable(lambda floats: self._attempt(floats.items()))
        # For an integer or float8 output, the arguments get nudges of float32's size. If the
        # function rounds more coarsely on the way, `Widening` nudges the operation that does so.
        found = spreads(exact, dtypes, [level(dtype) or EPS for dtype in dtypes], nudged)
        return [spread.measured(part) for spread, part in zip(found, self.plain(), strict=True)]


def differentiated(function: Callable[..., Any], problem: Problem) -> Callable[..., Any]:
    """Wrap a forward function so that it returns the results of the backward `problem`."""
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
    return [as_tensor(a.copy()) if isinstance(a, np.ndarray) else a for a in call.arguments]


def array_of(result: Any) -> Array:
    if not isinstance(result, torch.Tensor):
        if not isinstance(result, int | float):
            raise TypeError(f"expected tensors, one or a tuple, but got a {type(result).__name__}")
        return np.asarray(result)
    return on_the_host(result.contiguous())


@contextmanager
def _repeatable() -> Iterator[None]:
    """Give every run the same random numbers on the CPU, and enable autograd."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def _unfused(device: str) -> Iterator[None]:
    """Turn off fused kernels: oneDNN and GPU attention lack float64, and fused layers hide steps.

    Also keep torch's written-out attention from taking 16-bit operands to float32, which would hide
    their roundings.
    """
    mha, cuda = torch.backends.mha, torch.backends.cuda
    fused, narrow = mha.get_fastpath_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()
    mha.set_fastpath_enabled(False)
    cuda.allow_fp16_bf16_reduction_math_sdp(True)  # on a CPU as well
    try:
        with onednn(enabled=False), ExitStack() as on_a_gpu:
            if device != "cpu":
                on_a_gpu.enter_context(sdpa_kernel(SDPBackend.MATH))
                on_a_gpu.enter_context(attention_in_pieces())
            yield
    finally:
        mha.set_fastpath_enabled(fused)
        cuda.allow_fp16_bf16_reduction_math_sdp(narrow)
