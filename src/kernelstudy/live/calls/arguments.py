"""Copy the tensors among `bench`'s arguments, and rebuild a call's arguments from copies."""

import math
import operator
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.devices.definition import Placement
from kernelstudy.devices.registry import DEVICES
from kernelstudy.live.calls import nestings
from kernelstudy.live.calls.strides import alias_of, stored_form
from kernelstudy.live.calls.tensors import described, home_of, library_of
from kernelstudy.model.dtypes import TENSOR_DTYPES, Array
from kernelstudy.model.problem import Operand, Problem
from kernelstudy.variants.calls.arrays import ARRAYS, Arrays

Home: TypeAlias = tuple[str, str]  # a library and a device, such as ("torch", "cuda:1")
_ONE_VALUE = Problem("", (), "float32", (Operand("x", (1,), "float32"),), ())
NO_ARGUMENT = "(none)"  # the name of the dummy input of a call that has no tensors
_DESCRIBED = 8


@dataclass(frozen=True)
class Passed:
    """The caller's arguments for one case, flattened to a list of tensors and other leaves."""

    paths: Sequence[nestings.Path]  # each starts with a position or a keyword
    leaves: Sequence[Any]
    nestings: Mapping[int | str, nestings.Nesting]

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Passed":
        whole = dict[int | str, Any]([*enumerate(args), *kwargs.items()])
        parts = {}
        for key, value in whole.items():
            try:
                parts[key] = nestings.flatten(value)
            except RecursionError:
                raise InputError(
                    f"bench: {_name_of(key)} contains itself, so it cannot be copied. Pass its "
                    "tensors alone, or let the variants close over it."
                ) from None
        return cls(
            [(key, *path) for key, (paths, _, _) in parts.items() for path in paths],
            [leaf for _, leaves, _ in parts.values() for leaf in leaves],
            {key: nesting for key, (_, _, nesting) in parts.items()},
        )

    def name(self, place: int) -> str:
        key, *steps = self.paths[place]
        return ".".join(map(str, [_name_of(key), *steps]))

    def has_the_leaves_of(self, other: "Passed") -> bool:
        return self.paths == other.paths and all(map(operator.is_, self.leaves, other.leaves))

    def put_together(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs, start = [], {}, 0
        for key, nesting in self.nestings.items():
            value = nesting.unflatten(leaves[start : start + nesting.num_leaves])
            start += nesting.num_leaves
            if isinstance(key, int):
                args.append(value)
            else:
                kwargs[key] = value
        return args, kwargs

    @property
    def text(self) -> str:
        """Describe the arguments' dtypes and shapes, but no values: a saved run stores this."""
        words = [described(x) if library_of(x) else type(x).__name__ for x in self.leaves]
        more = [f"and {len(words) - _DESCRIBED} more"] if words[_DESCRIBED:] else []
        return ", ".join(words[:_DESCRIBED] + more)


def _name_of(key: int | str) -> str:
    return f"argument{key + 1}" if isinstance(key, int) else key


@dataclass(frozen=True)
class Given:
    """The arguments of one call."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    views: Sequence[Any]  # the tensors among the arguments, without repeats

    def to(self, function: Callable[..., Any]) -> Any:
        try:
            return function(*self.args, **self.kwargs)
        except SystemExit as error:  # it would end the caller's script, perhaps with status 0
            raise RuntimeError(f"it called sys.exit({error.code!r})") from error


@dataclass(frozen=True)
class Arguments:
    """A copy of each tensor argument, and how to build a call's arguments from such copies.

    A call without tensors gets one dummy value, which tells the engine its device. It is never
    passed to the callable.
    """

    library: str
    device: str
    arrays: Arrays
    passed: Passed
    names: Sequence[str]  # the name of each copied tensor
    values: Sequence[Array]  # a copy of each tensor's memory; a torch tensor's stays on its device
    # For each tensor, a function that gives a copy the caller's strides and `requires_grad`.
    views: Sequence[Callable[[Any], Any] | None]
    places: Mapping[int, int]  # from a leaf's index in `passed` to its index in `values`

    @cached_property
    def are_plain(self) -> bool:
        """Whether the copies can be passed directly: all positional, with no views and no nesting.

        Then a call needs no wrapper.
        """
        plain = [(place,) for place in range(len(self.values))]
        is_all = len(self.places) == len(self.values) and not any(self.views)
        return is_all and list(self.passed.paths) == plain

    def given(self, tensors: Sequence[Any], reshaped: Collection[int] = ()) -> Given:
        """A call's arguments. The tensors at `reshaped` are passed as new views of their memory."""
        views = [view(x) if view else x for x, view in zip(tensors, self.views, strict=True)]
        leaves = list(self.passed.leaves)
        for leaf, index in self.places.items():
            leaves[leaf] = alias_of(views[index]) if index in reshaped else views[index]
        return Given(*self.passed.put_together(leaves), views)

    def copies(self, values: Sequence[Array] | None = None) -> list[Any]:
        return list(map(self.arrays.upload, self.values if values is None else values))


def home_among(passed: Passed, held: Sequence[Any]) -> Home:
    """The library and device of the tensor arguments, or else of the callables' own, `held`."""
    homes = {at: home_of(leaf) for at, leaf in enumerate(passed.leaves) if library_of(leaf)}
    if not homes:
        torch = sys.modules.get("torch")
        on_a_gpu = not held and torch and torch.cuda.is_initialized()
        default = ("torch", "cuda") if on_a_gpu else ("numpy", "cpu")
        usable = (home for home in map(home_of, held) if home[1].partition(":")[0] in DEVICES)
        return max(usable, key=_rank, default=default)
    first = max(homes, key=lambda at: _rank(homes[at]))
    library, device = home = homes[first]
    if device.partition(":")[0] not in DEVICES:
        raise InputError(
            f"bench: {passed.name(first)} is on {device}, where nothing can be timed. Move it to "
            "a CPU or to CUDA."
        )
    for at, other in homes.items():
        if other != home and (other[1] != "cpu" or device == "cpu"):
            raise InputError(
                f"bench: {passed.name(first)} is {library} on {device}, but {passed.name(at)} is "
                f"{' on '.join(other)}. Convert one, or let the variants close over it."
            )
    return home


def _rank(home: Home) -> tuple[bool, bool]:
    return home[1] != "cpu", home[0] != "numpy"


def uncopied(passed: Passed) -> list[Any]:
    """The arguments that are passed without a copy: non-tensors, and CPU tensors in a GPU call."""
    homes = [home_of(leaf) if library_of(leaf) else None for leaf in passed.leaves]
    main = max(filter(None, homes), key=_rank, default=None)
    return [x for x, home in zip(passed.leaves, homes, strict=True) if not home or home != main]


def read_arguments(passed: Passed, home: Home) -> Arguments:
    library, device = home[0], home[1].partition(":")[0]
    arrays = ARRAYS[library](DEVICES[device].buffers(_ONE_VALUE, Placement()))
    names, values, views, places = list[str](), list[Array](), [], {}
    seen: dict[int, int] = {}
    for at, leaf in enumerate(passed.leaves):
        if not library_of(leaf) or home_of(leaf) != home:
            continue
        if id(leaf) not in seen:  # a tensor that is passed twice stays one tensor
            try:
                stored, view = stored_form(leaf, library)
                values.append(copy_of(arrays, stored))
            except TypeError as error:
                raise InputError(
                    f"bench: {passed.name(at)} cannot be copied: {error}. Let the variants close "
                    "over it instead."
                ) from None
            seen[id(leaf)] = len(names)
            names.append(passed.name(at))
            views.append(view)
        places[at] = seen[id(leaf)]
    if not values:
        names, views = [NO_ARGUMENT], [None]
        values = [copy_of(arrays, arrays.upload(np.zeros(1, np.int32)))]
    return Arguments(library, device, arrays, passed, names, values, views, places)


def copy_of(arrays: Arrays, tensor: Any) -> Array:
    if not (found := arrays.describe(tensor)):
        raise TypeError(f"expected a plain array, but got a {type(tensor).__name__}")
    dtype, shape = found
    if dtype not in TENSOR_DTYPES:
        raise TypeError(f"expected one of {', '.join(TENSOR_DTYPES)}, but got {dtype}")
    return arrays.read(tensor, range(math.prod(shape))).reshape(shape)
