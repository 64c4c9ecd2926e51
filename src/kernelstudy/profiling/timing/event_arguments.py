"""Rebuild an operator's call from the arguments that its event in a trace records.

A trace lacks strings, Python numbers that were passed in place of tensors, and the dtypes within a
list of tensors.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, TypeAlias

import msgspec
import torch

from kernelstudy.base.frameworks.torch_operators import overloads_of
from kernelstudy.base.frameworks.torch_private import schema_of
from kernelstudy.profiling.calls import NUMBER_DTYPES, Call, NotReplayable, Recording, Value

_Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
# For each argument: a shape, or a list of them.
_Sizes: TypeAlias = tuple[_Size | tuple[_Size, ...], ...]
# A trace names a dtype by its C++ type. GCC's spellings come first here, and Clang's last.
_DTYPES = {
    **{"float": "float32", "double": "float64", "c10::Half": "float16", "bool": "bool"},
    **{"c10::BFloat16": "bfloat16", "unsigned char": "uint8", "signed char": "int8"},
    **{"c10::Float8_e4m3fn": "float8_e4m3fn", "c10::Float8_e5m2": "float8_e5m2"},
    **{"c10::complex<float>": "complex64", "c10::complex<double>": "complex128"},
    **{"int": "int32", "long int": "int64", "short int": "int16"},
    **{"long": "int64", "long long": "int64", "short": "int16"},
}
# The enums of c10, which a trace gives as numbers.
_ENUMS = {
    "ScalarType": {
        **{0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64},
        **{5: torch.float16, 6: torch.float32, 7: torch.float64, 11: torch.bool},
        15: torch.bfloat16,
    },
    "MemoryFormat": {
        **{0: torch.contiguous_format, 1: torch.preserve_format},
        **{2: torch.channels_last, 3: torch.channels_last_3d},
    },
    "Layout": {0: torch.strided},
}
_ANY_NUMBER = {"float64": 0.5, "int64": 2, "bool": True}


class Arguments(msgspec.Struct, frozen=True):
    types: tuple[str, ...] | None = msgspec.field(default=None, name="Input type")
    shapes: tuple[_Sizes, ...] = msgspec.field(default=(), name="Input Dims")
    strides: tuple[_Sizes, ...] = msgspec.field(default=(), name="Input Strides")
    scalars: tuple[str, ...] = msgspec.field(default=(), name="Concrete Inputs")

    def tensors(self) -> Iterator[Value]:
        for place in range(len(self.types or ())):
            yield from self.tensors_at(place)

    def tensors_at(self, place: int, list_dtype: str = "") -> list[Value]:
        kind = (self.types or ())[place]
        shape, strides = _at(self.shapes, place) or (), _at(self.strides, place) or ()
        if kind == "TensorList":
            return [
                _value(one, list_dtype, _at(strides, index) or ())
                for index, one in enumerate(shape)
            ]
        return [_value(shape, _DTYPES[kind], strides)] if kind in _DTYPES else []


def _at(items: Any, place: int) -> Any:
    return items[place] if place < len(items) else None


def _value(shape: Any, dtype: str, strides: Any) -> Value:
    return Value(
        msgspec.convert(shape, tuple[int, ...]), dtype, msgspec.convert(strides, tuple[int, ...])
    )


@cache
def overload_of(name: str, types: tuple[str, ...]) -> Any:
    """The first of torch's own overloads that takes arguments of these types, or None."""
    for overload in overloads_of(name):
        formal = schema_of(overload).arguments
        if len(formal) == len(types) and all(map(_fits, formal, types)):
            return overload
    return None


def _fits(formal: Any, kind: str) -> bool:
    declared = str(formal.type)
    if not kind:  # None, a string, a device, or a list of tensors that may be None
        return declared.startswith(("Optional", "List", "str", "Device"))
    declared = declared.removeprefix("Optional[")
    if kind in _DTYPES:
        return declared.startswith("Tensor")
    if kind.endswith("List"):
        return declared.startswith("List") and ("Tensor" in declared) == (kind == "TensorList")
    return kind == "Scalar" and declared.startswith(("number", "int", "float", "bool"))


def recording_of(name: str, given: Arguments, list_dtype: str) -> Recording:
    operator = overload_of(name, given.types or ())
    if operator is None:
        return Recording(obstacle="it is no operator of this version of torch")
    schema, arguments, assumed = schema_of(operator), {}, list[str]()
    try:
        for place, formal in enumerate(schema.arguments):
            if not formal.is_out:
                arguments[formal.name] = _argument(formal, given, place, list_dtype, assumed)
    except NotReplayable as error:
        return Recording(obstacle=str(error))
    mask = arguments.get("output_mask")
    wanted = mask if isinstance(mask, list) else [True] * len(schema.returns)
    results = tuple(Value() if is_wanted else None for is_wanted in wanted)
    call = Call(operator, arguments, results)
    return Recording((call,), tuple(filter(None, results)), assumed=tuple(assumed))


def _argument(
    formal: Any, given: Arguments, place: int, list_dtype: str, assumed: list[str]
) -> Any:
    kind, declared = (given.types or ())[place], str(formal.real_type)
    tensors = given.tensors_at(place, list_dtype)
    if kind == "TensorList" and tensors:
        assumed.append(f"the dtype of {formal.name}")
        return tensors
    if tensors and place and not tensors[0].shape and tensors[0].dtype in NUMBER_DTYPES:
        assumed.append(formal.name)
        return _ANY_NUMBER[tensors[0].dtype]
    if tensors:
        return tensors[0]
    if text := _at(given.scalars, place):
        return _scalar(text, declared.removeprefix("Optional[").removesuffix("]"), formal.name)
    if not kind and "str" in declared and formal.has_default_value():
        assumed.append(formal.name)
        return formal.default_value
    if not kind and declared.startswith("Optional"):
        return None
    raise NotReplayable(f"the trace does not record its argument `{formal.name}`")


def _scalar(text: str, declared: str, name: str) -> Any:
    """Parse a number, an enum or a list. No text from a trace may reach the generated code."""
    try:
        if text.startswith("["):
            return [_number(word.strip()) for word in text[1:-1].split(",") if word]
        return _ENUMS[declared][int(text)] if declared in _ENUMS else _number(text)
    except (ValueError, KeyError):
        raise NotReplayable(f"the trace's value of `{name}` cannot be read") from None


def _number(word: str) -> bool | int | float:
    if word in ("True", "False"):
        return word == "True"
    return int(word) if word.removeprefix("-").isdigit() else float(word)
