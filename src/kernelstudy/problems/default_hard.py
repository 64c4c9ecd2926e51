"""Edge-case (*hard*) inputs for an operator whose file declares none.

A class, such as "large", edits one input at a time, in a *turn*. It has several *forms*, such as
300x, 30x and 4x (hard_values.py). A turn uses the hardest form that the operator's own function
handles well, as `_unfit` decides. If there is none, the turn is left out of that case.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from kernelstudy.base.errors import InputError
from kernelstudy.method import seeded
from kernelstudy.method.seeded import PERIOD
from kernelstudy.method.ties import ties_of
from kernelstudy.model.arrays import (
    beside,
    flat,
    namespace,
    tiled,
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
from kernelstudy.problems.hard_values import (
    CONSTANT,
    ENDS,
    LARGE,
    OF_FLOATS,
    OF_INTEGERS,
    SIGNED,
    WORDS,
    ZERO,
    Edit,
    padded,
)

# Makes hard values from an input's timed values and its position.
Form: TypeAlias = Callable[[Problem, Array, int], Array]
_Results: TypeAlias = tuple[int, ...]  # the positions of some of a problem's results

_IN_TURN = 3  # the first 3 inputs get a turn each, and the rest share one
# These classes get one more turn, which edits all inputs at once. "tiny" needs it since an epsilon
# matters only if every term that is added to it is tiny. "negative" needs it since mean(|a - b|)
# equals mean(|a + b|) while a is centred on zero, which would hide a wrong sign.
_TOGETHER = ("tiny", "negative")
_TORCHS_IGNORED = -100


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
                for x in OF_FLOATS
            ),
            *(
                HardClass(x, 1, partial(self._integers, x), partial(_ranged, x), x in CONSTANT)
                for x in OF_INTEGERS
            ),
            # A mask may keep what is True or what is False, so each is a pattern.
            HardClass("padded", 2, self._padding, _masks),
            HardClass("all-ignored", 1, self._all_ignored, _labels, everywhere=True),
        )
        return tuple(replace(hard, words=WORDS.get(hard.name, "")) for hard in found)

    def _turns(self, name: str, problem: Problem) -> list[tuple[int, ...]]:
        free = tuple(self.free_floats(problem))
        if name == SIGNED:
            is_normal = all(problem.inputs[place].source.kind == "normal" for place in free)
            return [free] if self.draws_positives and not is_normal else []
        if name == "tied":
            return [free] if free and any(x.may_hold_indices for x in problem.results) else []
        turns = [(place,) for place in free[:_IN_TURN]] + [free[_IN_TURN:]]
        if name == ZERO and self.is_own:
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
        if name == LARGE and self.is_own and problem.pass_ == "forward" and free[1:]:
            turns.append(free)
        return list(filter(None, [*turns, free if name in _TOGETHER and free[1:] else ()]))

    def _floats(self, name: str, rows: Rows, patterns: Sequence[int]) -> _Results:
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

        edits = OF_FLOATS[name]
        # All inputs together skip 300x: attention's scores would reach 1e5, and beat a finite mask.
        if name == LARGE and rows.edited[1:] and rows.edited == (*self.free_floats(rows.problem),):
            edits = edits[1:]
        return self._first_borne(name, rows, [partial(edited, edit) for edit in edits])

    def _integers(self, name: str, rows: Rows, patterns: Sequence[int]) -> _Results:
        def edited(problem: Problem, timed: Array, place: int) -> Array:
            return OF_INTEGERS[name](problem.inputs[place], flat(timed)).reshape(timed.shape)

        return self._first_borne(name, rows, [edited])

    def _padding(self, rows: Rows, patterns: Sequence[int]) -> _Results:
        pad = patterns[0] > 0
        return self._first_borne("padded", rows, [lambda _, mask, place: padded(pad, mask)])

    def _all_ignored(self, rows: Rows, patterns: Sequence[int]) -> _Results:
        def edited(problem: Problem, timed: Array, place: int) -> Array:
            labels: Array = namespace(timed).full_like(timed, _ignored_label(problem, timed))
            return labels

        return self._first_borne("", rows, [edited])

    def _first_borne(self, name: str, rows: Rows, forms: Sequence[Form]) -> _Results:
        """Write into `rows` the first form that the function handles well, or raise LeftOut.

        Failing that, a form will do if only gradients are unfit, so that asking for both passes
        does not spare the forward pass a check. Those gradients are returned, to go unchecked.
        """
        problem = rows.problem.cut(len(rows.index))
        timed = self.oracle.runnable(problem, rows.inputs)
        call, least = call_of(problem, timed), [0.0] * len(problem.results)
        repeats = name in OF_INTEGERS and name != ENDS
        if repeats and self.oracle.overwrites_by_index(problem, call):
            raise LeftOut
        if name in OF_FLOATS and name != SIGNED:
            least = least_sizes(self.oracle.evaluate(problem, call))
        # A divisor is often declared with low=0, though it is never meant to be zero.
        finite = name == ZERO and not {*rows.edited} <= {*self.free_floats(rows.problem)}
        inputs_of = partial(self._inputs, name, problem, timed, rows.edited)
        limits = loosest_bounds(len(least), partial(self.oracle.measure, problem, call))
        unfit: dict[Form, _Results] = {}
        for loosest, form in ((limit, form) for limit in limits for form in forms):
            # An InputError means that the file's functions raised an error on these values.
            with suppress(LeftOut, InputError):
                inputs = []  # free the last form's values first
                inputs = inputs_of(form)
                unfit[form] = self._unfit(name, problem, inputs, least, loosest, finite)
                if not unfit[form]:
                    rows.overwrite(inputs)
                    return ()
        inputs, excused = [], _may_go_unchecked(problem)
        for form, places in unfit.items():
            if excused.issuperset(places):
                rows.overwrite(inputs_of(form))
                return places
        raise LeftOut

    def _inputs(
        self, name: str, problem: Problem, timed: Sequence[Array], places: Sequence[int], form: Form
    ) -> list[Array]:
        """All the inputs, with those at `places` in this form.

        Inputs that the operator makes are made again from the edited ones, unless `name` is empty.
        """
        edited = {place: form(problem, timed[place], place) for place in places}
        inputs = dict(enumerate(timed)) | edited
        if name and any(x.source.kind == "operator" for x in problem.inputs):
            inputs |= self._generated(problem, edited, name)
        return list(inputs.values())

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

    def _unfit(
        self,
        name: str,
        problem: Problem,
        inputs: Sequence[Array],
        least: Sequence[float],
        loosest: Sequence[float],
        finite: bool,
    ) -> _Results:
        """The results that the function does not handle well enough to ask the same of a kernel.

        With `finite`, an infinity makes a result unfit. Raises LeftOut if no result is both fit and
        large enough to check.
        """
        call = call_of(problem, inputs)
        found = self.oracle.measure(problem, call)
        bounds = self.oracle.bounds(problem, call, found)

        def is_fit(place: int) -> bool:
            output = found[place]
            if finite and namespace(output.exact).isinf(output.exact).any():
                return False
            # A tolerance that the file states was meant for ordinary values. If the measured bound
            # is over twice that tolerance, a right kernel could fail.
            is_tolerated = (output.bound <= 2 * bounds[place]).all()
            if is_tolerated and copes(output, loosest[place], least[place]):
                return True
            return self._has_ties(name, Rows(problem, range(problem.rows), tuple(inputs)), output)

        fit = list(filter(is_fit, range(len(found))))
        if is_faint([found[place] for place in fit], [least[place] for place in fit]):
            raise LeftOut
        return tuple(place for place in range(len(found)) if place not in fit)

    def _has_ties(self, name: str, rows: Rows, output: Measured) -> bool:
        """Whether the output holds indices that can be judged by the scores that they point at.

        If the function computes those scores, this holds only for the classes "tied" and "zero",
        since the other classes might make the scores overflow.
        """
        return not is_float(output.dtype) and any(
            ties_of(selection, beside(selection.scores, flat(output.exact)))
            for selection in self.oracle.selections(rows)
            if name in ("tied", ZERO) or not selection.slack
        )


def _may_go_unchecked(problem: Problem) -> set[int]:
    """The positions of the gradients, if the forward results are checked beside them."""
    if problem.pass_ != "both":
        return set()
    return {place for place, x in enumerate(problem.outputs) if x.gradient_of is not None}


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
    dtypes = (*INTEGERS, "bool") if name in CONSTANT else INTEGERS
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
