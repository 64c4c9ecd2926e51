"""Learn what a problem's reference does by running it, since its format does not say."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelstudy.base.system import usable_memory_bytes
from kernelstudy.oracle.measured.call import Call

# Measuring a bound holds many float64 copies of the largest tensor, and a few of all others.
_LARGEST_BYTES, _OTHER_BYTES = 144, 48
_ORDER = 1e-2  # the most that the order of sums changes a result
RANDOM, REMEMBERS = "draws random numbers", "gives other outputs in a second call"


@dataclass(frozen=True)
class Behaviour:
    outputs: list[Any]
    overwritten: tuple[int, ...]  # among the tensors that it takes
    unrepeatable: str  # why no candidate could be held to its outputs, if so
    ignores_inputs: bool


def behaviour_of(function: Callable[..., Any], given: Sequence[Any]) -> Behaviour:
    import torch

    def call(copy: Callable[[Any], Any] = torch.clone) -> tuple[list[Any], list[Any]]:
        copies = [copy(x) if torch.is_tensor(x) else x for x in given]
        results = Call(()).results(function, copies)
        return [torch.as_tensor(x).detach().clone() for x in results], copies

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.get_rng_state()
        (first, after), (second, _) = call(), call()
        draws = not torch.equal(before, torch.get_rng_state())
        repeats = all(map(_repeats, first, second))
        unrepeatable = RANDOM if draws else "" if repeats else REMEMBERS
        ignores = False
        # Integers may be offsets, which cannot be changed at will. Other floats may be refused.
        if not unrepeatable and all(x.is_floating_point() for x in given if torch.is_tensor(x)):
            with suppress(RuntimeError, ValueError, IndexError, AssertionError):
                ignores = all(map(same, first, call(_altered)[0]))
    pairs = [pair for pair in zip(given, after, strict=True) if torch.is_tensor(pair[0])]
    overwritten = tuple(place for place, pair in enumerate(pairs) if not same(*pair))
    return Behaviour(first, overwritten, unrepeatable, ignores)


def _altered(x: Any) -> Any:
    """Neither its order nor its sum stays, and it stays within a range that holds zero."""
    return (x.float().roll(1) / 2).to(x.dtype)


def _repeats(one: Any, other: Any) -> bool:
    """A GPU's atomics may add in another order each time."""
    if one.device.type == "cpu" or not one.is_floating_point():
        return same(one, other)
    return same(one, other) or bool((one - other).float().norm() <= _ORDER * one.float().norm())


def same(one: Any, other: Any) -> bool:
    """To the bit."""
    import torch

    ours, theirs = (x.detach().contiguous().view(-1).view(torch.uint8) for x in (one, other))
    return bool(torch.equal(ours, theirs))


def require_room(sizes: Sequence[int]) -> None:
    """Before tensors of so many elements are made."""
    need_bytes = _LARGEST_BYTES * max(sizes, default=0) + _OTHER_BYTES * sum(sizes)
    if need_bytes > (memory_bytes := usable_memory_bytes()):
        raise ValueError(
            f"its oracle needs about {need_bytes / 2**30:.0f} GiB of memory, and this machine has "
            f"{memory_bytes / 2**30:.0f}. Give it smaller sizes with `set`"
        )


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")
