"""Choose each input's range of values from how it is used, and never from the model's data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernelstudy.model.dtypes import INTEGERS
from kernelstudy.profiling.calls import Call, NotReplayable, Recording, Value, values_in

_TAKES_ANY_INTEGER = ("cat", "stack", "_to_copy", "clone", "copy_", "cumsum", "sum", "repeat")
_MOVES_OR_ORDERS = ("index", "gather", "scatter", "sort", "max", "min", "arg", "any", "all")
_POSITIVE_SELF = ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal")
_POSITIVE = ("running_var", "rstd", "save_invstd", "save_var", "total_weight")
_KEEPS_VALUES = ("_to_copy", "clone")


@dataclass(frozen=True)
class Rule:
    """How to fill an input: uniformly in [low, high), or with `rises` in equal, rising steps."""

    low: float
    high: float
    rises: bool = False


_ANY_INTEGER = Rule(1, 100)  # from 1, since the input may be a divisor


def inputs_of(recording: Recording) -> list[Value]:
    """The tensors that the recording uses but does not make: arguments, and then weights.

    Each kind is in the order of its first use.
    """
    made = {result for call in recording.calls for result in call.results}
    used = values_in([*(list(c.arguments.values()) for c in recording.calls), *recording.outputs])
    inputs = (value for value in dict.fromkeys(used) if value not in made)
    return sorted(inputs, key=lambda value: bool(value.name))


def roots_of(recording: Recording, through: tuple[str, ...] = ()) -> dict[Value, Value]:
    """Map each input, and each view of one, to that input.

    Operators in `through` count as views.
    """
    roots = {value: value for value in inputs_of(recording)}
    for call in recording.calls:
        source = call.arguments.get("self")
        is_same = call.operator.is_view or call.written or call.short_name in through
        if is_same and isinstance(source, Value) and source in roots:
            roots |= dict.fromkeys(filter(None, call.results), roots[source])
    return roots


def value_rules(recording: Recording) -> dict[Value, Rule]:
    """The range of each input that needs one. Others get Gaussian values, or random booleans."""
    roots = roots_of(recording, _KEEPS_VALUES)
    integers = [value for value in inputs_of(recording) if value.dtype in INTEGERS]
    rules: dict[Value, Rule] = {}
    for call in recording.calls:
        for value, rule in _demands(call):
            if value in roots:
                root = roots[value]
                rules[root] = min(rule, rules.get(root, rule), key=lambda rule: rule.high)
            elif value.dtype in INTEGERS and integers:
                raise NotReplayable(f"it computes the indices of {call.name} from its inputs")
    return dict.fromkeys(integers, _ANY_INTEGER) | rules


def _demands(call: Call) -> Iterator[tuple[Value, Rule]]:
    name = call.short_name.removeprefix("_foreach_").rstrip("_")
    for formal, argument in call.arguments.items():
        for place, value in enumerate(argument if isinstance(argument, list) else [argument]):
            if not isinstance(value, Value):
                continue
            if value.dtype in INTEGERS:
                if not call.computes or call.has_tag("pointwise") or name in _TAKES_ANY_INTEGER:
                    continue
                yield value, _index_rule(call, formal, place)
            elif value.dtype == "bool":
                if name == "index":
                    raise NotReplayable("the shape of its result depends on values")
            elif (
                formal in _POSITIVE
                or (formal == "self" and name in _POSITIVE_SELF)
                or (formal == "self" and name == "pow" and _is_fraction(call.arguments))
                or (name, formal) in (("div", "other"), ("addcdiv", "tensor2"))
            ):
                yield value, Rule(0.5, 1.5)


def _is_fraction(arguments: dict[str, Any]) -> bool:
    exponent = arguments.get("exponent")
    return not isinstance(exponent, int | float) or exponent % 1 != 0


def _index_rule(call: Call, formal: str, place: int) -> Rule:
    given, name = call.arguments, call.short_name
    shapes = {key: value.shape for key, value in given.items() if isinstance(value, Value)}
    try:
        if formal == "indices" and "embedding" in name and "bag_backward" not in name:
            return Rule(0, given.get("num_weights") or shapes["weight"][0])
        if formal == "offsets" and "weight" in shapes:
            return Rule(0, shapes["indices"][0], rises=True)
        if formal == "target" and name.startswith("nll_loss"):
            return Rule(0, shapes["self"][:2][-1])
        if formal == "index":
            return Rule(0, shapes["self"][given["dim"]])
        if formal == "indices" and name.lstrip("_").startswith("index"):
            return Rule(0, shapes["self"][place])
        if formal == "indices" and name.startswith("max_pool2d"):
            return Rule(0, math.prod(shapes["self"][-2:]))
    except (KeyError, IndexError, TypeError):  # a damaged trace may lack these arguments
        pass
    if formal in ("self", "src", "source", "values") and name.startswith(_MOVES_OR_ORDERS):
        return _ANY_INTEGER
    raise NotReplayable(f"which integers are valid as `{formal}` of {call.name} is not known")
