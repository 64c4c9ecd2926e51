"""Write recorded calls as the Python of an operator's file.

A trace is untrusted, so only names that torch defines, and numbers, are copied into the code.
"""

import keyword
import math
import re
import string
from dataclasses import dataclass
from typing import Any

import torch

from kernelstudy.base.frameworks.torch_private import schema_of
from kernelstudy.model.problem import Pass, Shape
from kernelstudy.profiling.calls import Call, NotReplayable, Recording, Value
from kernelstudy.profiling.replay.input_values import Rule, inputs_of, roots_of, value_rules
from kernelstudy.profiling.replay.layouts import stored_form, stored_values
from kernelstudy.profiling.replay.public_forms import in_public_form
from kernelstudy.profiling.replay.shipped_kernels import Shipped, shipped_kernel

_RESERVED = re.compile(r"aten|torch|nn|np|float|out|eps|y\d*|[A-Z].*")
_WIDTH = 100


@dataclass(frozen=True)
class Replay:
    sizes: dict[str, int]  # the arguments of the file's function `inputs`, with their values
    inputs: dict[str, str]  # each input's declaration, by name
    body: list[str]  # the lines of the file's function `torch_form`
    pass_: Pass
    shipped: Shipped | None
    values: dict[str, Any]  # the model's real tensors, by input, if they were recorded

    def function(self, name: str, body: list[str] | None = None) -> str:
        lines = [f"def {name}({', '.join(self.inputs)}):", *(body or self.body)]
        return "\n    ".join(lines) + "\n"

    def declaration(self) -> str:
        entries = "".join(f'        "{name}": {code},\n' for name, code in self.inputs.items())
        return f"def inputs({', '.join(self.sizes)}):\n    return {{\n{entries}    }}\n"


def replay_of(recording: Recording, dtype: str, suffix: str = "") -> Replay:
    """The source code that replays a recording, in a study whose dtype is `dtype`.

    Each input's name ends in `suffix`.
    """
    recording, pass_ = in_public_form(recording)
    names = {value: name + suffix for value, name in _input_names(recording).items()}
    rules, roots, known = value_rules(recording), roots_of(recording), recording.values
    values = {name: stored_values(x, known[x]) for x, name in names.items() if x in known}
    mutated = {roots.get(value) for call in recording.calls for value in call.written}
    forms = {value: stored_form(value) for value in names}
    shipped = shipped_kernel(recording, dtype)
    sizes, shapes = _sizes([shape for shape, _ in forms.values()], shipped)
    inputs = {}
    for (value, name), shape in zip(names.items(), shapes, strict=True):
        options = [] if value.dtype == dtype else [f'"{value.dtype}"']
        options += _values(rules[value], forms[value][0]) if value in rules else []
        options += ["mutated=True"] if value in mutated else []
        options += ["grad=True"] if pass_ == "backward" and "attn_mask" not in name else []
        is_bare = not options and 0 not in value.shape
        inputs[name] = shape if is_bare else f"Tensor({', '.join([shape, *options])})"
    body = [f"{names[value]} = {names[value]}{code}" for value, (_, code) in forms.items() if code]
    # A result that is also a mutated input is checked as that input, and is not returned.
    outputs = [
        value for value in recording.outputs if value not in roots or roots[value] not in mutated
    ]
    writer = _Writer(names, shipped.eps if shipped else None)
    body += writer.lines(recording.calls, outputs)
    if writer.eps is not None:
        inputs["eps"] = repr(writer.eps)
    return Replay(sizes, inputs, body, pass_, shipped, values)


def _input_names(recording: Recording) -> dict[Value, str]:
    """Name each input after its weight, or else after the first argument that it is passed as."""
    wanted: dict[Value, str] = {}
    for call in recording.calls:
        for formal, argument in call.arguments.items():
            for value in argument if isinstance(argument, list) else [argument]:
                if isinstance(value, Value):
                    wanted.setdefault(value, value.name or formal)
    names: dict[Value, str] = {}
    for value in inputs_of(recording):
        name = wanted.get(value, "")
        is_fit = re.fullmatch(r"[a-z][a-z0-9_]{0,25}", name) and not keyword.iskeyword(name)
        is_generic = name in ("self", "input") or (name == "other" and not names)
        if not is_fit or is_generic or _RESERVED.fullmatch(name):
            name = "x"
        choices = (name, *(f"{name}{number}" for number in range(2, len(wanted) + 3)))
        names[value] = next(choice for choice in choices if choice not in names.values())
    return names


def _sizes(shapes: list[Shape], shipped: Shipped | None) -> tuple[dict[str, int], list[str]]:
    """Name each distinct size by a letter, and write each shape in those letters.

    For a shipped kernel the letters are M and N, as that kernel expects.
    """
    if shipped:
        *leading, _ = shapes[0]
        others = math.prod(leading[:-1])
        rows = [*map(str, leading[:-1]), "M" if others == 1 else f"M // {others}"]
        first = _tuple([*(rows if leading else []), "N"])
        return {"M": shipped.rows, "N": shipped.columns}, [first, *["(N,)"] * (len(shapes) - 1)]
    distinct = dict.fromkeys(size for shape in shapes for size in shape if size > 1) or [1]
    letters = dict(zip(distinct, string.ascii_uppercase, strict=False))
    texts = [_tuple([letters.get(size, str(size)) for size in shape]) for shape in shapes]
    return {letter: size for size, letter in letters.items()}, texts


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _values(rule: Rule, shape: Shape) -> list[str]:
    if rule.rises:
        count = math.prod(shape)
        return [f"values=lambda _: [bag * {rule.high} // {count} for bag in range({count})]"]
    return [f"low={rule.low}", f"high={rule.high}"]


@dataclass
class _Writer:
    names: dict[Value, str]
    eps: float | None  # a shipped kernel's eps, which becomes a scalar of the operator

    def lines(self, calls: tuple[Call, ...], outputs: list[Value]) -> list[str]:
        lines, count = list[str](), 0
        for call in calls:
            code, targets = self._call(call), []
            for result in call.results:
                count += result is not None
                targets.append(self.names.setdefault(result, f"y{count}") if result else "_")
            returns = schema_of(call.operator).returns
            if len(returns) == 1 and str(returns[0].type).startswith("List"):
                targets = [_tuple(targets)]
            if call is calls[-1] and outputs and list(call.results) == outputs:
                return [*lines, *_wrapped(f"return {code[0]}", code[1:])]
            start = (
                f"{', '.join(targets)} = " if any(call.results) and (outputs or calls[1:]) else ""
            )
            lines += _wrapped(start + code[0], code[1:])
        returned = ", ".join(self.names[value] for value in outputs)
        return [*lines, f"return {returned}"] if outputs else lines

    def _call(self, call: Call) -> list[str]:
        """The function, and then its arguments: leading tensors in order, and the rest by name."""
        schema = schema_of(call.operator)
        has_out = any(formal.is_out for formal in schema.arguments)
        overload = f".{schema.overload_name or 'default'}"
        if has_out and not call.written:  # a trace omitted `out`, so let torch pick the overload
            overload = ""
        parts, by_name = [f"aten.{call.short_name}{overload}"], False
        for formal in schema.arguments:
            argument = call.arguments.get(formal.name)
            is_default = formal.has_default_value() and argument == formal.default_value
            is_left_out = formal.name not in call.arguments or is_default
            by_name |= is_left_out or formal.kwarg_only or "Tensor" not in str(formal.type)
            if not is_left_out:
                literal = self._literal(argument)
                parts.append(f"{formal.name}={literal}" if by_name else literal)
        return parts

    def _literal(self, argument: Any) -> str:
        if isinstance(argument, Value):
            return self.names[argument]
        if isinstance(argument, list):
            return f"[{', '.join(map(self._literal, argument))}]"
        if isinstance(argument, torch.device):
            return f"{next(iter(self.names.values()))}.device"
        if isinstance(argument, float) and not math.isfinite(argument):
            return f'float("{argument}")'
        if isinstance(argument, float) and argument == self.eps:
            return "eps"
        plain = bool, int, float, str, torch.dtype, torch.layout, torch.memory_format
        if argument is None or type(argument) in plain:
            return repr(argument)
        raise NotReplayable(f"it takes a {type(argument).__name__}")


def _wrapped(start: str, arguments: list[str]) -> list[str]:
    line = f"{start}({', '.join(arguments)})"
    return (
        [line] if len(line) + 4 <= _WIDTH else [f"{start}(", *(f"    {a}," for a in arguments), ")"]
    )
