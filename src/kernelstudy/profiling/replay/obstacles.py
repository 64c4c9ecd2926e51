"""Find the reason, if any, why recorded calls cannot be replayed in a study."""

import math

from kernelstudy.base.frameworks.torch_private import schema_of
from kernelstudy.model.dtypes import TENSOR_DTYPES
from kernelstudy.profiling.calls import Call, NotReplayable, Recording
from kernelstudy.profiling.replay.input_values import inputs_of, value_rules
from kernelstudy.profiling.replay.layouts import stored_form
from kernelstudy.profiling.replay.public_forms import in_public_form

_MAX_INPUTS, _MAX_CALLS = 32, 200
_CONSTANT = ("fill_", "zero_", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like")


def obstacle_to(recording: Recording) -> str:
    """Why the recording cannot be replayed, or "" if it can."""
    try:
        _check(recording)
    except NotReplayable as error:
        return str(error)
    return ""


def _check(recording: Recording) -> None:
    if recording.obstacle:
        raise NotReplayable(recording.obstacle)
    recording, _ = in_public_form(recording)
    calls, inputs = recording.calls, inputs_of(recording)
    for call in calls:
        _check_call(call)
    if not any(call.computes for call in calls):
        raise NotReplayable("it only makes a view, or allocates")
    if not inputs or all(call.short_name in _CONSTANT for call in calls):
        raise NotReplayable("its result depends on no tensor's values")
    if all(math.prod(stored_form(value)[0]) <= 1 for value in inputs):
        raise NotReplayable("its inputs are single numbers")
    if any("empty" in call.name for call in calls) and not any(call.written for call in calls):
        # No torch operator wrote to the empty tensor, so a custom kernel must have.
        raise NotReplayable("it runs code that is not torch's own")
    if len(inputs) > _MAX_INPUTS or len(calls) > _MAX_CALLS:
        raise NotReplayable(f"it has over {_MAX_INPUTS} inputs, or {_MAX_CALLS} operators")
    if others := {value.dtype for value in inputs}.difference(TENSOR_DTYPES):
        raise NotReplayable(f"a study has no {min(others)} tensors")
    value_rules(recording)


def _check_call(call: Call) -> None:
    if not call.name.startswith("aten::"):
        raise NotReplayable("it runs code that is not torch's own")
    if call.has_tag("nondeterministic_seeded") and call.arguments.get("dropout_p") != 0:
        raise NotReplayable("it is random")
    if any("Tensor" not in str(result.type) for result in schema_of(call.operator).returns):
        raise NotReplayable("it returns a value to Python")
    if call.has_tag("dynamic_output_shape") and call.name != "aten::index":
        raise NotReplayable("the shape of its result depends on values")
