"""Scenarios (untimed checks) of several calls, to catch state that one call leaves for the next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kernelstudy.devices.definition import Placement
from kernelstudy.engine.scenarios.definition import Lines, Stage, Step
from kernelstudy.engine.scenarios.reproduction import backward, call, drawn, forward, halved
from kernelstudy.engine.timing.stalls import lone_calls
from kernelstudy.engine.trial import Trial
from kernelstudy.model.dtypes import is_float
from kernelstudy.model.records import Build, Outcome
from kernelstudy.model.study import Case, shape_text
from kernelstudy.oracle.rearranging import rearranged
from kernelstudy.variants.calls import uses
from kernelstudy.variants.sampler import Bind, Sampler

_MOST_SHAPES = 3
_OTHER = "other"  # seeds the second set of inputs, on which no result is checked


def repeated(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Make single calls for a fixed time, to find a rare wrong answer or a rare stall."""

    def calls(outcome: Outcome) -> Iterator[Sampler]:
        sampler = stage.sampler(outcome)
        for _ in lone_calls(outcome, sampler, stage.buffers, stage.trial.protocol.sample_ms):
            outcome.lone_calls += 1
            yield sampler

    again = f"    torch.testing.assert_close(got := {call(stage.trial.problem)}, expected)"
    lines = Lines(calls=["for _ in range(10_000):", again])
    yield Step("in one of many calls on the same inputs", lines, calls=calls)


def new_tensors(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Pass the usual values in new tensors, while the original buffers hold other values."""
    trial, problem = stage.trial, stage.trial.problem
    if not _varied_places(trial):
        return
    trial.fill(stage.buffers, trial.protocol.seed)
    _remember_inputs(stage, met)
    _fill_with_others(stage)
    earlier = [f"earlier[{place}]" for place in range(len(problem.forward_inputs))]
    lines = Lines([f"earlier = [{', '.join(halved(problem))}]", forward(problem, earlier)])
    yield Step("once its inputs are other tensors than before", lines, uses.new_tensors)
    trial.fill(stage.buffers, trial.protocol.seed)


def two_results(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    problem = stage.trial.problem
    if _remember_others(stage, met):
        lines = Lines(calls=[f"got = {call(problem)}", forward(problem, halved(problem))])
        yield Step("once a later call has overwritten it", lines, uses.two_results)


def two_forwards(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    problem = stage.trial.problem
    if _remember_others(stage, met):
        calls = (
            f"y = {forward(problem)}",
            forward(problem, halved(problem)),
            f"got = {backward(problem, 'y')}",
        )
        words = "when another forward pass runs before the backward pass"
        yield Step(words, Lines(calls=calls), uses.two_forwards)


def reused_gradients(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    one = call(stage.trial.problem)
    words = "when the output's gradient is used again, as autograd does for `y + residual`"
    yield Step(words, Lines(calls=[one, f"got = {one}"]), uses.reused_gradients)


def changed_in_place(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Change inputs in place between two calls, to catch a cache that is keyed by address.

    One step changes every float input except the first, as an optimizer changes weights. A second
    step changes them all.
    """
    problem = stage.trial.problem
    floats = [at for at in _remember_others(stage, met) if is_float(problem.inputs[at].dtype)]
    for places in filter(None, (floats[1:], floats)):
        names = [problem.inputs[place].name for place in places]
        lines = Lines([call(problem), *(f"{name}.detach().mul_(0.5)" for name in names)])
        words = f"after a change in place to {', '.join(names[:4])}"
        yield Step(words, lines, partial(uses.changed_in_place, places))


def _remember_others(stage: Stage, met: Sequence[Outcome]) -> list[int]:
    """Have each variant's process save a second set of inputs, for its unchecked calls.

    Returns the positions of the inputs in which that set differs from the usual one.
    """
    trial = stage.trial
    if places := _varied_places(trial):
        _fill_with_others(stage)
        _remember_inputs(stage, met)
        trial.fill(stage.buffers, trial.protocol.seed)
    return places


def _varied_places(trial: Trial) -> list[int]:
    """The positions of the inputs that can be given other values."""
    return sorted({*trial.inputs.drawn, *trial.inputs.movable})


def _fill_with_others(stage: Stage) -> None:
    trial, buffers = stage.trial, stage.buffers
    trial.fill(buffers, _OTHER)
    for place in trial.inputs.movable:
        shape = trial.problem.inputs[place].shape
        buffers.fill(place, rearranged(trial.inputs.given[place], shape, turn=1))


def _remember_inputs(stage: Stage, met: Sequence[Outcome]) -> None:
    for outcome in met:
        with stage.trial.attend(outcome, slow=True):
            stage.sampler(outcome).call(uses.remember)


def other_shapes(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Call a new copy of the variant on other shapes or dtypes, and then check it on this case."""
    trial, cases = stage.trial, _neighbours(stage.trial)
    if not cases:
        return

    def calls(outcome: Outcome) -> Iterator[Sampler]:
        bind = _loaded(trial, outcome)
        for case in cases:
            other = replace(trial, case=case)
            other.fill(buffers := other.buffers(Placement()), trial.protocol.seed)
            with suppress(Exception):
                bind(buffers).call()
            del buffers
            other.shrink()
        yield stage.called(bind(stage.buffers))

    labels = ", ".join(f"{shape_text(case.shape)} {case.dtype}" for case in cases)
    earlier = [forward(case.problem, [*map(drawn, case.problem.forward_inputs)]) for case in cases]
    yield Step(f"after calls at {labels}", Lines(earlier), calls=calls)


def changed_weights(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    def calls(outcome: Outcome) -> Iterator[Sampler]:
        yield stage.called(_loaded(stage.trial, outcome)(stage.buffers), uses.changed_weights)

    change = "for w in (*kernel.parameters(), *reference.parameters()): w.detach().mul_(2)"
    lines = Lines([call(stage.trial.problem), change])
    yield Step("after a change in place to its parameters", lines, calls=calls)


def training_mode(stage: Stage, met: Sequence[Outcome]) -> Iterator[Step]:
    """Check a module in training mode, if it is timed in eval mode to avoid random dropout."""
    trial, problem = stage.trial, stage.trial.problem.in_training()
    other = replace(trial, case=replace(trial.case, problem=problem))

    def calls(outcome: Outcome) -> Iterator[Sampler]:
        yield stage.called(_loaded(other, outcome)(stage.buffers))

    try:
        other.operator.require_room(problem)
    except ValueError:  # in training mode the oracle needs all rows at once, and they do not fit
        return
    lines = Lines(["kernel.train(), reference.train()  # and .eval() on their dropout layers"])
    yield Step("in training mode", lines, calls=calls, oracle=other.oracle(stage.oracle.read))


def _loaded(trial: Trial, outcome: Outcome) -> Bind:
    """A new copy of the variant, which has kept nothing from earlier calls."""
    return trial.kind(outcome).load(trial.task(outcome), outcome.build or Build())


def _neighbours(trial: Trial) -> list[Case]:
    """Up to 3 other cases of the study that a variant's cache might mistake for this one.

    Cases are grouped by which of the dtype and dimensions differ from this case, and the smallest
    of each group is taken. A cache key that leaves out those fields would confuse the two cases.
    """
    own, found = trial.problem, dict[tuple[bool, ...], Case]()
    for case in sorted(trial.request.study.cases, key=lambda case: case.problem.moved_bytes):
        other = case.problem
        if (other.operator, other.pass_, other.scalars) == (own.operator, own.pass_, own.scalars):
            pairs = zip((own.dtype, *own.dims), (other.dtype, *other.dims), strict=False)
            found.setdefault(tuple(mine != theirs for mine, theirs in pairs), case)
    return [found[differs] for differs in sorted(filter(any, found), key=sum)][:_MOST_SHAPES]
