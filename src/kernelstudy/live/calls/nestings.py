"""Take apart tuples, lists, dicts and dataclasses in any nesting, and put them together again."""

import copy
import dataclasses
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, TypeAlias

import optree

from kernelstudy.live.calls.tensors import is_module, library_of

Path: TypeAlias = tuple[Any, ...]  # the indices, keys and fields that lead to a leaf
Nesting: TypeAlias = optree.PyTreeSpec
_NAMESPACE = "kernelstudy"
_known: set[type] = {dict, OrderedDict, defaultdict}
# optree would sort a dict's keys, but a dict of results is matched with a tuple in its own order.
_for_good = ExitStack()
_for_good.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


def flatten(value: Any) -> tuple[list[Path], list[Any], Nesting]:
    """Split `value` into paths, leaves and structure. A container without tensors is one leaf."""
    return optree.tree_flatten_with_path(
        value, _has_no_tensor, none_is_leaf=True, namespace=_NAMESPACE
    )


def leaves(value: Any) -> dict[Path, Any]:
    """Every leaf by its path, numbers included. A None is left out."""
    try:
        paths, found, _ = optree.tree_flatten_with_path(value, _is_leaf, namespace=_NAMESPACE)
    except RecursionError:
        raise ValueError("the result contains itself") from None
    return dict(zip(paths, found, strict=True))


def containers_in(value: Any) -> list[Any]:
    """The lists and dicts in `value`, at any depth."""
    found = []

    def is_leaf(part: Any) -> bool:
        if isinstance(part, list | dict):
            found.append(part)
        return _is_leaf(part)

    optree.tree_leaves(value, is_leaf, namespace=_NAMESPACE)
    return found


def name_of(first: str, path: Path) -> str:
    """A leaf's name, such as output0 or output.logits."""
    steps = "".join(f".{step}" for step in path)
    return first + (steps[1:] if path and isinstance(path[0], int) else steps)


def _has_no_tensor(value: Any) -> bool:
    return not any(map(library_of, optree.tree_iter(value, _is_leaf, namespace=_NAMESPACE)))


def _is_leaf(value: Any) -> bool:
    """Return False, after registering the value's class with optree if it is a new container.

    optree calls this on each part just before it flattens that part, so it serves as a hook.
    """
    kind: Any = type(value)
    if kind not in _known:
        _known.add(kind)
        if isinstance(value, dict | UserDict):  # such as Hugging Face's ModelOutput
            optree.register_pytree_node(kind, _items, _with_items, namespace=_NAMESPACE)
        elif dataclasses.is_dataclass(type(value)) and not is_module(value):
            optree.register_pytree_node(kind, _fields, _with_fields, namespace=_NAMESPACE)
    return False


def _items(mapping: Any) -> Any:
    return list(mapping.values()), mapping, tuple(mapping)


def _with_items(like: Any, values: Iterable[Any]) -> Any:
    made = copy.copy(like)
    for key, value in zip(like, values, strict=True):
        made[key] = value
    return made


def _field_names(instance: Any) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(instance) if hasattr(instance, f.name))


def _fields(instance: Any) -> Any:
    names = _field_names(instance)
    return [getattr(instance, name) for name in names], instance, names


def _with_fields(like: Any, values: Iterable[Any]) -> Any:
    """Copy a dataclass, even a frozen one, without its constructor, which may alter fields."""
    made = copy.copy(like)
    for name, value in zip(_field_names(like), values, strict=True):
        object.__setattr__(made, name, value)
    return made
