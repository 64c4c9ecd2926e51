"""The values of the default hard classes. default_hard.py chooses among them for each case."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add, mul
from typing import TypeAlias

from kernelstudy.method.seeded import draw
from kernelstudy.model.arrays import copied, counting, flat, namespace, where
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Operand

Edit: TypeAlias = Callable[[Array], Array]  # makes hard values from standard normal ones

LARGE, SIGNED, ZERO, ENDS = "large", "signed", "zero", "ends"


def _spiked(height: float, x: Array) -> Array:
    """Put one large value in each row: in the last column, the first, or a seeded one."""
    rows = copied(x).reshape(-1, x.shape[-1] if x.ndim else 1)
    index, width = counting(x, 0, len(rows)), rows.shape[1]
    anywhere = index * 7919 + draw(width, "spike")
    rows[index, where(index % 4 < 2, index % 4 - 1, anywhere) % width] = height
    return rows.reshape(x.shape)


def _partly_tiny(x: Array) -> Array:
    values = flat(copied(x))
    values[::3] *= 2e-3
    return values.reshape(x.shape)


def _few_levels(x: Array) -> Array:
    levels: Array = namespace(x).round(x) / 4
    return levels


def _repeated(operand: Operand, timed: Array) -> Array:
    """Repeat each value four times: as an adjacent pair in the first half, and in the second."""
    values: Array = timed[counting(timed, 0, len(timed)) // 2 % max(1, len(timed) // 4)]
    return values


def _ends(operand: Operand) -> tuple[int, int]:
    assert operand.source.low is not None and operand.source.high is not None
    return int(operand.source.low), int(operand.source.high) - 1


def _at_the_ends(operand: Operand, timed: Array) -> Array:
    values = copied(timed)
    values[-1], values[0] = _ends(operand)
    return values


def _all_at(end: int, operand: Operand, timed: Array) -> Array:
    values: Array = namespace(timed).full_like(timed, _ends(operand)[end])
    return values


def padded(pad: bool, mask: Array) -> Array:
    """Give the first 7/8 of each row one value, and the rest the other, as left padding does."""
    rows = copied(mask)
    count = rows.shape[-1] * 7 // 8
    rows[..., :count], rows[..., count:] = pad, not pad
    return rows


# Each class's forms, the hardest first. 1e5 overflows float16, as do 300^2 and exp(100), and
# exp(100) overflows float32 too.
OF_FLOATS: Mapping[str, Sequence[Edit]] = {
    LARGE: [partial(mul, factor) for factor in (300, 30, 4)],
    "tiny": [partial(mul, 2e-3), _partly_tiny],
    "offset": [partial(add, offset) for offset in (1000, 100, 8)],
    "negative": [partial(add, offset) for offset in (-1000, -100, -8)],
    ZERO: [lambda x: namespace(x).zeros_like(x)],
    "spiked": [partial(_spiked, height) for height in (1e5, 100, 12)],
    SIGNED: [copied],
    "tied": [_few_levels],
}
# Uniform draws never give an empty segment, a row that is all padding or all masked, or an expert
# that gets every token. One value throughout does.
CONSTANT = {"all-lowest": partial(_all_at, 0), "all-highest": partial(_all_at, 1)}
OF_INTEGERS: Mapping[str, Callable[[Operand, Array], Array]] = {
    "duplicates": _repeated,
    ENDS: _at_the_ends,
    **CONSTANT,
}
WORDS = {
    SIGNED: "values of both signs",
    "duplicates": "repeated values",
    ENDS: "the lowest and the highest value",
    "all-lowest": "only the lowest value",
    "all-highest": "only the highest value",
    "padded": "padding at the start of each row",
    "all-ignored": "only the ignored label",
}
