"""Turns the Metal source that MLX generates into C++, keeping every line's number."""

import itertools
import re
from dataclasses import dataclass

from kernelstudy.base.errors import InputError

_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|(//[^\n]*|/\*.*?\*/)', re.DOTALL)
_TYPE = r"(?:(?:unsigned|typename)\s+)?[\w:]+(?:\s*<[^;(){}]*?>)?"
_SPACE = r"\b(?:device|constant|threadgroup|thread)\b"
_BUILT_IN = r"(?:(?:float|half|bfloat|u?int|u?short|u?long|u?char|bool)[234]?|b?float16_t)"
_PARAMETER = re.compile(r"(?P<type>[^,(]+?)\s+(?P<name>\w+) \[\[(?:buffer\((?P<slot>\d+)\)|\w+)]]")
_CONSTANT_POINTER = rf"(?:\bconst\s+)?\bconstant\s+(?:const\s+)?({_TYPE})(?:\s+const)?\s*\*"
_SCRATCH = re.compile(
    rf"\bthreadgroup\s+(?:volatile\s+)?(?P<type>{_TYPE})\s+"
    r"(?P<names>\w+\s*(?:\[[^;]*?])?(?:\s*,\s*\w+\s*(?:\[[^;]*?])?)*)\s*;"
)
_REAL = re.compile(
    r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(h|bf)?(?![\w.])"
)


@dataclass(frozen=True)
class Translation:
    name: str
    metal: str
    cpp: str
    buffers: tuple[str, ...]  # the name of the parameter in each [[buffer(n)]] slot
    constants: frozenset[str]  # the buffers in the `constant` address space


def translate(name: str, symbol: str, metal: str) -> Translation:
    """Translate `metal` to C++.

    `symbol` is the kernel function's name in the source that MLX generated. `name` is the name that
    was passed to `mx.fast.metal_kernel`, and is used in messages.
    """
    text = _COMMENT.sub(lambda found: " " + _newlines(found[0]) if found[1] else found[0], metal)
    template = re.search(rf"template <(.*)>\n\[\[kernel]] void {symbol}\(", text)
    _reject_plain_cpp(name, text, re.findall(r"typename (\w+)", template[1]) if template else [])
    signature = text.partition(f"void {symbol}(")[2].partition(") {")[0]
    parameters = list(_PARAMETER.finditer(signature))
    instance = re.search(rf"template \[\[host_name\(\"{symbol}\"\)]].*\) ({symbol}<.*>);", text)
    callee = instance[1] if instance else symbol
    arguments = ", ".join(_argument(parameter) for parameter in parameters)
    text = text[: instance.start()] if instance else text
    text += f"\nvoid sim::run_thread() {{ {callee}({arguments}); }}\n"
    buffers = tuple(parameter["name"] for parameter in parameters if parameter["slot"])
    constants = frozenset(p["name"] for p in parameters if "constant" in p["type"].split())
    return Translation(name, metal, _to_cpp(text), buffers, constants)


def _newlines(text: str) -> str:
    return "\n" * text.count("\n")


def _argument(parameter: re.Match[str]) -> str:
    if not parameter["slot"]:
        return f"sim::attribute::{parameter['name']}()"
    declared = parameter["type"].strip()
    element = re.sub(_SPACE, "", declared[:-1])
    return f"{'*' if declared.endswith('&') else ''}({element}*)sim::buffer({parameter['slot']})"


def _reject_plain_cpp(name: str, text: str, type_parameters: list[str]) -> None:
    """Refuse constructs that a C++ compiler accepts, and Metal's does not."""
    types = "|".join([_BUILT_IN, *type_parameters])
    rules = {
        r"\b(double|long\s+long)\b": "Metal has no such type",
        rf"[(,;{{}}]\s*((?:const\s+)?(?:{types})(?:\s+const)?\s*[*&])": (
            "a pointer or reference needs an address space: device, constant, threadgroup or thread"
        ),
    }
    for pattern, cause in rules.items():
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start(1)) + 1
            quoted = text.splitlines()[line - 1].strip()
            raise InputError(
                f"Metal kernel {name} does not compile: `{found[1]}` in `{quoted}`: {cause}"
            )


def _to_cpp(text: str) -> str:
    text = re.sub(r"#\s*include\s*<metal_\w+>|#\s*pragma\s+once", "", text)
    text = re.sub(r"\[\[\w+(?:\([^()]*\))?]]", "", text)
    text = _REAL.sub(_real_literal, text)
    text = re.sub(r"\.([xyzw]{2,4})\b", _swizzle, text)
    serial = itertools.count()

    def declare_scratch(found: re.Match[str]) -> str:
        element = " ".join(found["type"].split())
        declarations = [
            f"typedef {element} sim_{name}_t{' '.join(extents.split())}; auto& {name} = "
            f'*(sim_{name}_t*)sim::scratch({next(serial)}, "{name}", '
            f"sizeof(sim_{name}_t), sizeof({element}));"
            for name, extents in re.findall(r"(\w+)\s*((?:\[[^]]*]\s*)*)", found["names"])
        ]
        return " ".join(declarations) + _newlines(found[0])

    text = _SCRATCH.sub(declare_scratch, text)
    text = re.sub(rf"reinterpret_cast(?=\s*<\s*{_CONSTANT_POINTER})", "static_cast", text)
    text = re.sub(
        _CONSTANT_POINTER + r"(?:\s*__restrict\w*)?",
        lambda found: f"sim::constant_pointer<{found[1]}> {_newlines(found[0])}",
        text,
    )
    text = re.sub(r"(?:\bconst +)?\bconstant\b(?: +const\b)?", "const", text)
    return re.sub(_SPACE, "", text)


def _swizzle(found: re.Match[str]) -> str:
    if re.search(rf"(?<![.\w]){found[1]}\s*[,;\[]", found.string):
        return found[0]  # this name is declared somewhere, so it may be a member, not a swizzle
    return f".swizzle({', '.join(str('xyzw'.index(letter)) for letter in found[1])})"


def _real_literal(found: re.Match[str]) -> str:
    """Rewrite a Metal float literal for C++. Metal has no double, so 0.5 becomes 0.5f."""
    narrow = {"h": "half", "bf": "bfloat"}.get(found[2])
    return f"{narrow}({found[1]}f)" if narrow else f"{found[1]}f"
