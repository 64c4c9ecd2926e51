"""Every scenario (an untimed check on an edge case), and the variants to which it applies.

docs/checks.md describes them for users.
"""

from functools import partial

from kernelstudy.engine.scenarios import layouts, sequences, values
from kernelstudy.engine.scenarios.definition import Scenario
from kernelstudy.engine.scenarios.distribution import DISTRIBUTION, distribution
from kernelstudy.engine.trial import Trial
from kernelstudy.model.records import Outcome
from kernelstudy.model.study import REUSED_GRAD


def _everyone(trial: Trial, outcome: Outcome) -> bool:
    return True


def _own(trial: Trial, outcome: Outcome) -> bool:
    """Whether this is one of the user's variants: not a baseline, nor a setting in a sweep."""
    return outcome in trial.studied()


def _timed_here(trial: Trial, outcome: Outcome) -> bool:
    return _own(trial, outcome) and not trial.request.stand_in


def _sampling(trial: Trial, outcome: Outcome) -> bool:
    return _own(trial, outcome) and trial.problem.samples


def _function(trial: Trial, outcome: Outcome) -> bool:
    return _own(trial, outcome) and trial.kind(outcome).is_function


def _mutable(trial: Trial, outcome: Outcome) -> bool:
    return _function(trial, outcome) and trial.variant(outcome).arrays != "jax"


def _allocating(trial: Trial, outcome: Outcome) -> bool:
    return _function(trial, outcome) and not trial.kind(outcome).owns_outputs


def _differentiated(trial: Trial, outcome: Outcome) -> bool:
    """Whether this is a torch function in a case with a backward pass.

    Only torch lets a scenario run another forward pass before that backward pass.
    """
    in_torch = trial.variant(outcome).arrays == "torch"
    return _function(trial, outcome) and in_torch and trial.problem.pass_ != "forward"


def _module(trial: Trial, outcome: Outcome) -> bool:
    return _function(trial, outcome) and trial.problem.weights_bytes > 0


def _trained_module(trial: Trial, outcome: Outcome) -> bool:
    return _module(trial, outcome) and trial.problem.has_training_mode


def _any_strides(trial: Trial, outcome: Outcome) -> bool:
    has_strides = trial.kind(outcome).is_function and trial.variant(outcome).arrays != "jax"
    return has_strides and not trial.problem.is_dense and trial.operator.may_rearrange


def _any_gradient(trial: Trial, outcome: Outcome) -> bool:
    return _any_strides(trial, outcome) and _differentiated(trial, outcome)


def _any_address(trial: Trial, outcome: Outcome) -> bool:
    """Whether the variant can be checked on buffers at unusual addresses.

    MLX and JAX cannot, since they copy their inputs. Nor can a variant of `bench`, since a crash
    would end the caller's process.
    """
    in_place = trial.variant(outcome).arrays in ("torch", "numpy") and not trial.request.stand_in
    return in_place and trial.kind(outcome).takes_any_address


def _any_alignment(trial: Trial, outcome: Outcome) -> bool:
    return _any_address(trial, outcome) and not trial.problem.is_dense


def _any_page(trial: Trial, outcome: Outcome) -> bool:
    return _any_address(trial, outcome) and trial.device.has_guard_pages


# This scenario runs first, on the buffers of a variant's first call, since a faulty variant may
# have kept pointers to those.
NEW_TENSORS = Scenario("new-tensors", _allocating, sequences.new_tensors)
# The scenarios that are not about hard (edge-case) input values. Those that need buffers at other
# addresses come last.
USES = (
    NEW_TENSORS,
    Scenario("repeated", _timed_here, sequences.repeated),
    Scenario(DISTRIBUTION, _sampling, distribution),
    Scenario("two-results", _allocating, sequences.two_results),
    Scenario("two-forwards", _differentiated, sequences.two_forwards),
    Scenario(REUSED_GRAD, _differentiated, sequences.reused_gradients),
    Scenario("changed-in-place", _mutable, sequences.changed_in_place),
    Scenario("changed-weights", _module, sequences.changed_weights),
    Scenario("hard-weights", _module, partial(values.hard_weights, False)),
    Scenario("distinct-weights", _module, partial(values.hard_weights, True)),
    Scenario("training-mode", _trained_module, sequences.training_mode),
    Scenario("other-shapes", _function, sequences.other_shapes),
    Scenario("column-slice", _any_strides, layouts.column_slices, is_layout=True),
    Scenario("transposed", _any_strides, layouts.transposed, is_layout=True),
    Scenario("strided-grad", _any_gradient, layouts.strided_gradients, is_layout=True),
    Scenario("misaligned", _any_alignment, layouts.misaligned, is_layout=True),
    Scenario("guard-pages", _any_page, layouts.against_guard_pages, is_layout=True),
)


def scenarios_of(trial: Trial) -> list[Scenario]:
    """The scenarios after `NEW_TENSORS`: one for each class of hard values, and then `USES`."""
    classes = (hard for hard in trial.operator.hard if hard.name in trial.problem.hard)
    of_values = (Scenario(x.name, _everyone, partial(values.hard, x)) for x in classes)
    return [*of_values, *(x for x in USES if x is not NEW_TENSORS)]
