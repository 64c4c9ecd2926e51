"""Exact outputs and bounds from a torch function. Importing this module imports torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from kernelstudy.model.dtypes import EPS, Array, numpy_dtype, widened
from kernelstudy.model.problem import Problem, arguments
from kernelstudy.operators.measured.call import Call
from kernelstudy.operators.measured.lending import Lending
from kernelstudy.operators.measured.rounding import Nudge, level
from kernelstudy.operators.measured.spread import Measured, spreads
from kernelstudy.operators.measured.widening import Widening


def evaluate(function: Callable[..., Any], call: Call) -> list[Array]:
    """The results as torch gives them on a CPU, in their own types."""
    with _repeatable(), Lending():
        return [array_of(part) for part in call.results(function, tensors(call))]


@np.errstate(all="ignore")
def measure(
    function: Callable[..., Any], call: Call, dtypes: Sequence[str] | None = None
) -> list[Measured]:
    """`dtypes` has one for each output, and then for each mutated argument; or else eager's."""
    plain, known = evaluate(function, call), dict[str, list[Any]]()
    dtypes = dtypes or [part.dtype.name for part in plain]

    def in_float64(floats: dict[int, Array], nudge: Nudge | None = None) -> list[Array]:
        mode, given = Widening(known, nudge), tensors(call)
        for place, values in floats.items():
            mode.keep(given[place], torch.as_tensor(values))
        with _repeatable(), _unfused(), Lending(), mode:
            results = call.results(function, given)
        return [widened(array_of(mode.wide(part))) for part in results]

    def attempt(floats: dict[int, Array], nudge: Nudge | None = None) -> list[Array]:
        try:
            return in_float64(floats, nudge)
        except (RuntimeError, AssertionError, IndexError, ValueError):
            return []  # these values are outside the function's domain

    def nudged(nudge: Nudge, spacing: float) -> list[Array]:
        floats = {i: nudge.argument(call.arguments[i], i, spacing) for i in movable}
        return attempt(floats, nudge) or exact

    exact = in_float64({})
    movable = call.movable(attempt, exact)
    # What an integer or a float8 was rounded from is in the function, and is nudged there.
    levels = [level(dtype) or EPS for dtype in dtypes]
    found = spreads(exact, dtypes, levels, nudged)
    return [s.measured(widened(part)) for s, part in zip(found, plain, strict=True)]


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
def _unfused() -> Iterator[None]:
    """oneDNN has no float64, and a fused transformer layer would hide its roundings."""
    onednn, fused = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = onednn
        torch.backends.mha.set_fastpath_enabled(fused)
