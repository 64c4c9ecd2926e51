"""Calls of torch's operators, with the shapes, dtypes and strides of their tensors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kernelstudy.base.frameworks.torch_operators import computes
from kernelstudy.base.frameworks.torch_private import schema_of
from kernelstudy.model.problem import Shape

# Identifies an *entry*, which is one line of a profile: all calls with this name, and these tensor
# shapes and dtypes.
Key: TypeAlias = tuple[str, tuple[Shape, ...], tuple[str, ...]]
# torch passes a Python number to an operator as a tensor with no axes, and one of these dtypes.
NUMBER_DTYPES = ("float64", "int64", "bool")


class NotReplayable(Exception):
    """An entry cannot be part of a study. The message says why."""


@dataclass(frozen=True, eq=False)
class Value:
    """Describes one tensor, without its data. Calls that share a `Value` used the same tensor."""

    shape: Shape = ()
    dtype: str = ""
    strides: Shape = ()
    name: str = ""  # its name, if it is a module's parameter or buffer


@dataclass(frozen=True)
class Call:
    operator: Any  # an overload, such as torch.ops.aten.add.Tensor
    arguments: dict[str, Any]  # by name in the operator's schema; omitted ones have defaults
    results: tuple[Value | None, ...]

    @property
    def name(self) -> str:
        return str(schema_of(self.operator).name)

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("aten::")

    @property
    def computes(self) -> bool:
        return computes(self.name)

    @property
    def written(self) -> list[Value]:
        names = written_names(self.operator)
        return list(values_in(self.arguments.get(name) for name in names))

    def has_tag(self, name: str) -> bool:
        return any(tag.name == name for tag in self.operator.tags)


@dataclass(frozen=True)
class Recording:
    """The operator calls to replay for one entry: a single one, or all those of a module."""

    calls: tuple[Call, ...] = ()
    outputs: tuple[Value, ...] = ()
    obstacle: str = ""  # why the calls cannot be replayed, if that was found while recording
    assumed: tuple[str, ...] = ()  # the arguments that were guessed, since a trace lacks them
    values: Mapping[Value, Any] = field(default_factory=dict)  # tensors' data, if asked for


def written_names(operator: Any) -> list[str]:
    arguments = schema_of(operator).arguments
    return [a.name for a in arguments if a.alias_info and a.alias_info.is_write]


def values_in(arguments: Iterable[Any]) -> Iterator[Value]:
    for argument in arguments:
        if isinstance(argument, Value):
            yield argument
        elif isinstance(argument, list):
            yield from values_in(argument)


def key_of(name: str, tensors: Iterable[Value]) -> Key:
    kept = [value for value in tensors if value.shape or value.dtype not in NUMBER_DTYPES]
    return name, tuple(value.shape for value in kept), tuple(value.dtype for value in kept)
