"""Edge-case (*hard*) inputs for an operator whose file declares none.

A class, such as "large", edits one input at a time, in a *turn*. It has several *forms*, such as
300x, 30x and 4x. A turn uses the hardest form that the operator's own function handles well, as
`_borne` decides. If there is none, the turn is left out of that case.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import add, mul
from typing import TypeAlias

from kernelstudy.base.errors import InputError
from kernelstudy.method import seeded
from kernelstudy.method.seeded import PERIOD, draw
from kernelstudy.method.ties import ties_of
from kernelstudy.model.arrays import (
    beside,
    copied,
    counting,
    flat,
    namespace,
    tiled,
    where,
)
from kernelstudy.model.dtypes import INTEGERS, Array, is_float, stored_as
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.oracle.inputs import seeded_input
from kernelstudy.oracle.measured.rounding import is_whole, overflows
from kernelstudy.oracle.measured.spread import Measured
from kernelstudy.oracle.operator import HardClass, LeftOut, Rows, Seeded
from kernelstudy.problems.files.reference import FileOracle, call_of
from kernelstudy.problems.hard_draws import hard_draws
from kernelstudy.problems.hard_results import copes, is_faint, least_sizes, loosest_bounds, size

Edit: TypeAlias = Callable[[Array], Array]  # makes hard values from standard normal ones
# Makes hard values from an input's timed values and its position.
Form: TypeAlias = Callable[[Problem, Array, int], Array]

_IN_TURN = 3  # the first 3 inputs get a turn each, and the rest share one
# These classes get one more turn, which edits all inputs at once. "tiny" needs it since an epsilon
# matters only if every term that is added to it is tiny. "negative" needs it since mean(|a - b|)
# equals mean(|a + b|) while a is centred on zero, which would hide a wrong sign.
_TOGETHER = ("tiny", "negative")
_TORCHS_IGNORED = -100
_LARGE, _SIGNED, _ZERO, _ENDS = "large", "signed", "zero", "ends"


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


def _padded(pad: bool, mask: Array) -> Array:
    """Give the first 7/8 of each row one value, and the rest the other, as left padding does."""
    rows = copied(mask)
    count = rows.shape[-1] * 7 // 8
    rows[..., :count], rows[..., count:] = pad, not pad
    return rows


# Each class's forms, the hardest first. 1e5 overflows float16, as do 300^2 and exp(100), and
# exp(100) overflows float32 too.
_OF_FLOATS: Mapping[str, Sequence[Edit]] = {
    _LARGE: [partial(mul, factor) for factor in (300, 30, 4)],
    "tiny": [partial(mul, 2e-3), _partly_tiny],
    "offset": [partial(add, offset) for offset in (1000, 100, 8)],
    "negative": [partial(add, offset) for offset in (-1000, -100, -8)],
    _ZERO: [lambda x: namespace(x).zeros_like(x)],
    "spiked": [partial(_spiked, height) for height in (1e5, 100, 12)],
    _SIGNED: [copied],
    "tied": [_few_levels],
}
# Uniform draws never give an empty segment, a row that is all padding or all masked, or an expert
# that gets every token. One value throughout does.
_CONSTANT = {"all-lowest": partial(_all_at, 0), "all-highest": partial(_all_at, 1)}
_OF_INTEGERS: Mapping[str, Callable[[Operand, Array], Array]] = {
    "duplicates": _repeated,
    _ENDS: _at_the_ends,
    **_CONSTANT,
}
_WORDS = {
    _SIGNED: "values of both signs",
    "duplicates": "repeated values",
    _ENDS: "the lowest and the highest value",
    "all-lowest": "only the lowest value",
    "all-highest": "only the highest value",
    "padded": "padding at the start of each row",
    "all-ignored": "only the ignored label",
}


def _floats_of(problem: Problem) -> list[int]:
    """The positions of the float inputs that come from no file."""
    fit = (is_float(x.dtype) and x.size and x.source.kind != "file" for x in problem.inputs)
    return [place for place, fits in enumerate(fit) if fits]


@dataclass(frozen=True)
class DefaultHard:
    oracle: FileOracle
    # The operator's `generate`. It applies its own structure, such as `domain`, to edited values.
    generate: Callable[[Problem, Seeded, int], Mapping[int, Array]]
    free_floats: Callable[[Problem], Sequence[int]] = _floats_of  # the positions to edit
    draws_in_torch: bool = False  # `generate` ignores the seeded values, and draws its own
    draws_positives: bool = False  # the problem may use torch.rand, so also try both signs
    # The operator is a user's own file, so a float's `low` and `high` are not our guess.
    is_own: bool = False

    def classes(self) -> tuple[HardClass, ...]:
        found = (
            *(
                HardClass(x, 1, partial(self._floats, x), partial(self._turns, x))
                for x in _OF_FLOATS
            ),
            *(
                HardClass(x, 1, partial(self._integers, x), partial(_ranged, x), x in _CONSTANT)
                for x in _OF_INTEGERS
            ),
            # A mask may keep what is True or what is False, so each is a pattern.
            HardClass("padded", 2, self._padding, _masks),
            HardClass("all-ignored", 1, self._all_ignored, _labels, everywhere=True),
        )
        return tuple(replace(hard, words=_WORDS.get(hard.name, "")) for hard in found)

    def _turns(self, name: str, problem: Problem) -> list[tuple[int, ...]]:
        free = tuple(self.free_floats(problem))
        if name == _SIGNED:
            is_normal = all(problem.inputs[place].source.kind == "normal" for place in free)
            return [free] if self.draws_positives and not is_normal else []
        if name == "tied":
            return [free] if free and any(x.may_hold_indices for x in problem.results) else []
        turns = [(place,) for place in free[:_IN_TURN]] + [free[_IN_TURN:]]
        if name == _ZERO and self.is_own:
            ranged = list(_reaching_zero(problem))
            turns += [(place,) for place in ranged[:_IN_TURN]]
            # An optimizer meets 0/0 only if the gradient and its state are all zero. A single
            # number, such as a learning rate, keeps its value. A backward pass is spared this turn,
            # since the gradient of max(0, 0) may go to either side.
            together = [place for place in (*free, *ranged) if problem.inputs[place].size > 1]
            if problem.pass_ == "forward" and together[1:]:
                turns.append(tuple(together))
        # A mixture of two softmaxes underflows to log(0) only if both have large logits. A backward
        # pass is spared this turn, since a harmless clamp at 1e-30 can shift its tiniest gradients.
        if name == _LARGE and self.is_own and problem.pass_ == "forward" and free[1:]:
            turns.append(free)
        return list(filter(None, [*turns, free if name in _TOGETHER and free[1:] else ()]))

    def _floats(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        def edited(edit: Edit, problem: Problem, timed: Array, place: int) -> Array:
            operand = problem.inputs[place]
            period = beside(timed, seeded.values("float32", operand.whole[:PERIOD], name, place))
            values = beside(period, edit(tiled(period, operand.size).reshape(operand.shape)))
            if overflows(values, operand.dtype):
                raise LeftOut
            values = stored_as(values, operand.dtype)
            # Drop the form if the dtype has rounded all values to whole numbers.
            if size(values) and is_whole(values):
                raise LeftOut
            return values

        edits = _OF_FLOATS[name]
        # All inputs together skip 300x: attention's scores would reach 1e5, and beat a finite mask.
        if name == _LARGE and rows.edited[1:] and rows.edited == (*self.free_floats(rows.problem),):
            edits = edits[1:]
        self._first_borne(name, rows, [partial(edited, edit) for edit in edits])

    def _integers(self, name: str, rows: Rows, patterns: Sequence[int]) -> None:
        def edited(problem: Problem, timed: Array, place: int) -> Array:
            return _OF_INTEGERS[name](problem.inputs[place], flat(timed)).reshape(timed.shape)

        self._first_borne(name, rows, [edited])

    def _padding(self, rows: Rows, patterns: Sequence[int]) -> None:
        self._first_borne("padded", rows, [lambda _, mask, place: _padded(patterns[0] > 0, mask)])

    def _all_ignored(self, rows: Rows, patterns: Sequence[int]) -> None:
        def edited(problem: Problem, timed: Array, place: int) -> Array:
            labels: Array = namespace(timed).full_like(timed, _ignored_label(problem, timed))
            return labels

        self._first_borne("", rows, [edited])

    def _first_borne(self, name: str, rows: Rows, forms: Sequence[Form]) -> None:
        """Write into `rows` the first form that the function handles well, or raise LeftOut.

        Inputs that the operator makes are made again from the edited ones, unless `name` is empty.
        """
        problem = rows.problem.cut(len(rows.index))
        timed = self.oracle.runnable(problem, rows.inputs)
        call, least = call_of(problem, timed), [0.0] * len(problem.results)
        repeats = name in _OF_INTEGERS and name != _ENDS
        if repeats and self.oracle.overwrites_by_index(problem, call):
            raise LeftOut
        if name in _OF_FLOATS and name != _SIGNED:
            least = least_sizes(self.oracle.evaluate(problem, call))
        limits = loosest_bounds(len(least), partial(self.oracle.measure, problem, call))
        for loosest, form in ((limit, form) for limit in limits for form in forms):
            # An InputError means that the file's functions raised an error on these values.
            with suppress(LeftOut, InputError):
                inputs = {}  # free the last form's values first
                edited = {place: form(problem, timed[place], place) for place in rows.edited}
                inputs = dict(enumerate(timed)) | edited
                if name and any(x.source.kind == "operator" for x in problem.inputs):
                    inputs |= self._generated(problem, edited, name)
                del edited  # they may take much of the device's memory
                # A divisor is often declared with low=0, though it is never meant to be zero.
                finite = name == _ZERO and not {*rows.edited} <= {*self.free_floats(rows.problem)}
                if self._borne(name, problem, list(inputs.values()), least, loosest, finite):
                    return rows.overwrite(list(inputs.values()))
        raise LeftOut

    def _generated(
        self, problem: Problem, edited: Mapping[int, Array], key: str
    ) -> dict[int, Array]:
        def seeded_or_edited(place: int) -> Array:
            return edited[place] if place in edited else seeded_input(problem, key, place)

        with hard_draws(problem, edited) if self.draws_in_torch else nullcontext():
            generated = self.generate(problem, seeded_or_edited, 0)
        like = next(iter(edited.values()))
        return {
            place: beside(like, stored_as(made, problem.inputs[place].dtype))
            for place, made in generated.items()
            if problem.inputs[place].source.kind != "file"
        }

    def _borne(
        self,
        name: str,
        problem: Problem,
        inputs: Sequence[Array],
        least: Sequence[float],
        loosest: Sequence[float],
        finite: bool,
    ) -> bool:
        """Whether the function handles these inputs well enough to ask the same of a kernel.

        With `finite`, no result may hold an infinity.
        """
        call = call_of(problem, inputs)
        found = self.oracle.measure(problem, call)
        if is_faint(found, least):
            return False
        if finite and any(namespace(x.exact).isinf(x.exact).any() for x in found):
            return False
        # A tolerance that the file states was meant for ordinary values. Drop this form if the
        # measured bound is over twice that tolerance, since a right kernel could then fail.
        bounds = self.oracle.bounds(problem, call, found)
        return all(
            (copes(output, share, limit) and (output.bound <= 2 * bound).all())
            or self._has_ties(name, Rows(problem, range(problem.rows), tuple(inputs)), output)
            for output, bound, share, limit in zip(found, bounds, loosest, least, strict=True)
        )

    def _has_ties(self, name: str, rows: Rows, output: Measured) -> bool:
        """Whether the output holds indices that can be judged by the scores that they point at.

        If the function computes those scores, this holds only for the classes "tied" and "zero",
        since the other classes might make the scores overflow.
        """
        return not is_float(output.dtype) and any(
            ties_of(selection, beside(selection.scores, flat(output.exact)))
            for selection in self.oracle.selections(rows)
            if name in ("tied", _ZERO) or not selection.slack
        )


def _reaching_zero(problem: Problem) -> Iterator[int]:
    """The positions of the floats whose range, from `low` up to `high`, includes zero."""
    for place in _floats_of(problem):
        source = problem.inputs[place].source
        if source.low is not None and source.high is not None and source.low <= 0 < source.high:
            yield place


def _masks(problem: Problem) -> Sequence[tuple[int, ...]]:
    """A turn for up to 3 masks of bools that are drawn at random, and have rows to pad."""
    drawn = ((at, x) for at, x in enumerate(problem.inputs) if x.dtype == "bool" and x.size)
    fit = (at for at, x in drawn if (x.source.low, x.source.high) == (0, 2) and x.shape[-1:] > (1,))
    return [(place,) for place in fit][:_IN_TURN]


def _integers_of(problem: Problem) -> Iterator[tuple[int, Operand]]:
    return ((at, x) for at, x in enumerate(problem.inputs) if x.dtype in INTEGERS and x.size)


def _ranged(name: str, problem: Problem) -> Sequence[tuple[int, ...]]:
    """A turn for each of the first 3 integer inputs that have a range, from `low` up to `high`.

    A mask of bools counts only for the constant classes: its draws already repeat both its values.
    """
    dtypes = (*INTEGERS, "bool") if name in _CONSTANT else INTEGERS
    fit = (x.dtype in dtypes and x.size and x.source.low is not None for x in problem.inputs)
    return [(place,) for place, fits in enumerate(fit) if fits][:_IN_TURN]


def _labels(problem: Problem) -> Sequence[tuple[int, ...]]:
    """A turn for up to 3 signed integer inputs that the operator makes, and that may be labels."""
    made = ((at, x) for at, x in _integers_of(problem) if x.source.kind == "operator")
    return [(at,) for at, x in made if x.dtype.startswith("int")][:_IN_TURN]


def _ignored_label(problem: Problem, labels: Array) -> int:
    """The ignored label: `ignore_index`, or torch's -100, or else the only negative value.

    A negative value may be a table's padding instead. So it counts only if there is no other
    integer input, which could hold the table's lengths.
    """
    named = [int(scalar.value) for scalar in problem.scalars if scalar.name == "ignore_index"]
    for label in (*named, _TORCHS_IGNORED):
        if (labels == label).any() and not ((labels < 0) & (labels != label)).any():
            return label
    lowest = int(labels.min())
    is_alone = len(list(_integers_of(problem))) == 1
    if lowest < 0 and is_alone and not ((labels < 0) & (labels != lowest)).any():
        return lowest
    raise LeftOut
