"""Learn what a problem's reference does, by running it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelstudy.model.arrays import (
    count_apart,
    device_of,
    finite_part,
    is_identical,
    is_near,
    largest,
)
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.oracle.measured.call import Call

PROBED_ROWS = 3
_ORDER = 1e-2  # the largest relative change that another order of summation may cause
_SAME = 1e-6  # the relative error within which results are equal; some steps may be in float32
# If altered inputs change the results by more than this share, the reference depends on its inputs.
# If so large a change were only rounding noise, the error bound would be too wide to check anyway.
_MOST_NOISE = 0.1
# A change counts as rounding noise if, in float64, it shrinks to at most this share of its size.
# float64's noise is 2e-9 times float32's, so this limit leaves room for chance.
_NOISE_IN_FLOAT64 = 1e-6
RANDOM, REMEMBERS = "draws random numbers", "gives other outputs in a second call"


@dataclass(frozen=True)
class Behaviour:
    outputs: list[Any]  # meta tensors, which have only a shape and a dtype
    overwritten: tuple[int, ...]  # the inputs that the reference changes, by position among tensors
    unrepeatable: str  # RANDOM, REMEMBERS, or "" if its outputs can be reproduced
    ignores_inputs: bool
    repeats: bool  # two calls gave the same outputs, even if they drew random numbers


def behaviour_of(function: Callable[..., Any], given: Sequence[Any]) -> Behaviour:
    """Call a torch function a few times, to learn what it changes and if it is random."""
    import torch

    from kernelstudy.oracle.measured.lending import Lending

    def call(copy: Callable[[Any], Any] = torch.clone) -> tuple[list[Any], tuple[int, ...]]:
        copies = [copy(x) if torch.is_tensor(x) else x for x in given]
        results = [torch.as_tensor(x).clone() for x in Call(()).results(function, copies)]
        pairs = (pair for pair in zip(given, copies, strict=True) if torch.is_tensor(pair[0]))
        return results, tuple(at for at, pair in enumerate(pairs) if not is_identical(*pair))

    tensors = [x for x in given if torch.is_tensor(x)]
    with torch.random.fork_rng(devices=[]), torch.no_grad(), Lending():
        before = torch.get_rng_state()
        first, overwritten = call()
        repeats = all(map(_repeats, first, call()[0]))
        draws = not torch.equal(before, torch.get_rng_state())
        unrepeatable = RANDOM if draws else "" if repeats else REMEMBERS
        ignores = False
        # To see whether the function ignores its inputs, alter them. Skip that if some are
        # integers, which may be offsets. The function may also reject the altered floats.
        if not unrepeatable and all(x.is_floating_point() for x in tensors):
            with suppress(RuntimeError, ValueError, IndexError, AssertionError):
                ignores = _only_rounding_differs(function, given, first, call(_altered)[0])
    return Behaviour([x.to("meta") for x in first], overwritten, unrepeatable, ignores, repeats)


def _only_rounding_differs(
    function: Callable[..., Any], given: Sequence[Any], first: Sequence[Any], other: Sequence[Any]
) -> bool:
    """Whether the results on `given` and on its altered values differ by rounding errors at most.

    Such a difference all but vanishes in float64, while a real one stays, however small it is.
    """
    from kernelstudy.oracle.measured.of_torch import exact

    if all(map(is_identical, first, other)):
        return True
    if not all(is_near(a, b, _MOST_NOISE) for a, b in zip(first, other, strict=True)):
        return False
    device = next(filter(None, map(device_of, given)))
    altered = [_altered(x) if device_of(x) else x for x in given]
    wide = (exact(function, Call(arguments), device) for arguments in (given, altered))
    for a, b, wide_a, wide_b in zip(first, other, *wide, strict=True):
        change = largest(abs(finite_part(a.double() - b.double())))
        if wide_a.shape != wide_b.shape or count_apart(
            wide_a, wide_b, 0, _NOISE_IN_FLOAT64 * change
        ):
            return False
    return True


def _altered(x: Any) -> Any:
    """Roll and halve the values. Their order and sum change, but they stay in a range like 0..1."""
    return (x.float().roll(1) / 2).to(x.dtype)


def _repeats(one: Any, other: Any) -> bool:
    """Whether two results agree. On a GPU, floats may differ by 1%: atomics add in any order."""
    may_differ = one.device.type != "cpu" and one.is_floating_point()
    return is_identical(one, other) or (may_differ and is_near(one, other, _ORDER))


def dependent_result(
    exact: Callable[[Problem, Sequence[Array]], Sequence[Array]],
    few: Problem,
    inputs: Sequence[Array],
) -> Operand | None:
    """The first result whose other rows change when row 0 is dropped, or None.

    `few` is the problem cut to a few rows.
    """
    later = [a if x.shared else a[1:] for a, x in zip(inputs, few.inputs, strict=True)]
    together, alone = exact(few, inputs), exact(few.cut(few.rows - 1), later)
    for result, whole, part in zip(few.results, together, alone, strict=True):
        if not is_near(whole.reshape(few.rows, -1)[1:], part, _SAME):
            return result
    return None
