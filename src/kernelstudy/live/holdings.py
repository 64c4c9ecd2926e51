"""Find the tensors that a callable holds: in modules, closures, globals, objects and containers.

The search follows references without running the callable, so its state can be saved before the
first call.
"""

import dis
import gc
import inspect
import logging
import random
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np

from kernelstudy.live.calls.tensors import is_module, is_tensor_or_tuple, library_of

Role: TypeAlias = Literal["parameter", "buffer", "optimizer", "tensor"]
# The search does not look inside objects of these types.
_EMPTY = (str, bytes, int, float, type(None), type, ModuleType, CodeType, FrameType, logging.Logger)
# Objects of these packages are not searched, since they refer to global caches, and through those
# to most of the process.
_MACHINERY = ("torch._dynamo", "torch._inductor", "triton", "_pytest", "IPython", "ipykernel")
_MOST_OBJECTS = 1_000_000
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class Held:
    tensor: Any
    name: str
    role: Role = "tensor"


@dataclass
class Holdings:
    tensors: dict[int, Held] = field(default_factory=dict)  # by id, in the order of finding
    modules: list[Any] = field(default_factory=list)
    optimizers: list[Any] = field(default_factory=list)
    schedulers: list[Any] = field(default_factory=list)  # learning-rate schedulers
    generators: list[Any] = field(default_factory=list)  # random number generators
    # Lists and dicts with a tensor in them, and those that may get one: empty, or with a None.
    containers: list[Any] = field(default_factory=list)
    # Closure cells and (globals, name) pairs that hold a tensor.
    variables: list[Any] = field(default_factory=list)


class _ModuleVariables:
    """Finds the globals of the user's Python modules whose names the user's functions mention.

    This reaches `package.helper.model` and `self.helper.model`, without searching all of `helper`.
    """

    def __init__(self) -> None:
        self._modules: dict[int, ModuleType] = {}
        self._names: dict[str, None] = {}
        self._taken: set[tuple[int, str]] = set()

    def meet(self, value: object) -> None:
        if type(value) is ModuleType and not _is_installed(value):
            self._modules[id(value)] = value
        elif type(value) is FunctionType and _is_the_users(value):
            self._names |= dict.fromkeys(_names_in(value.__code__))

    def take_new(self) -> list[tuple[str, Any]]:
        new = [
            (place, name)
            for place, module in self._modules.items()
            for name in self._names
            if name in vars(module) and (place, name) not in self._taken
        ]
        self._taken.update(new)
        return [(name, vars(self._modules[place])[name]) for place, name in reversed(new)]


def holdings_of(*roots: object, through_graphs: bool = True) -> Holdings:
    """Find all that `roots` can reach. The search calls no object's methods, except torch's.

    With `through_graphs`, a tensor also leads to the leaves of its autograd graph.
    """
    found, seen = Holdings(), dict[int, object]()
    stack: list[tuple[str, Any]] = [("tensor", root) for root in reversed(roots)]
    variables = _ModuleVariables()
    while (stack := stack or variables.take_new()) and len(seen) < _MOST_OBJECTS:
        name, value = stack.pop()
        variables.meet(value)
        if issubclass(type(value), _EMPTY) or id(value) in seen:
            continue
        seen[id(value)] = value
        with suppress(ReferenceError):  # a weak proxy, whose object has gone
            if library_of(value):
                found.tensors.setdefault(id(value), Held(value, name))
                leaves = _graph_leaves(value) if through_graphs else ()
                stack += ((f"a leaf of {name}", leaf) for leaf in leaves)
            else:
                _note(value, found)
                stack += reversed(list(_parts(name, value, found)))
    return found


def _note(value: Any, found: Holdings) -> None:
    torch = sys.modules.get("torch")
    generators = random.Random, np.random.Generator, np.random.RandomState
    if isinstance(value, (*generators, *([torch.Generator] if torch else []))):
        if not isinstance(value, random.SystemRandom):
            found.generators.append(value)
    elif isinstance(value, dict | list):
        parts = dict.values(value) if isinstance(value, dict) else value
        is_empty = type(value) in (dict, list) and not parts
        if is_empty or any(part is None or is_tensor_or_tuple(part) for part in parts):
            found.containers.append(value)
    elif is_module(value):
        found.modules.append(value)
        _note_named(value.named_parameters(), "parameter", found)
        _note_named(value.named_buffers(), "buffer", found)
    elif torch and isinstance(value, torch.optim.Optimizer):
        found.optimizers.append(value)
        stepped = (x for group in value.param_groups for x in group["params"])
        _note_named(((f"parameter{at}", x) for at, x in enumerate(stepped)), "tensor", found)
        own = ((key, x) for state in value.state.values() for key, x in state.items())
        _note_named(((key, x) for key, x in own if library_of(x)), "optimizer", found)
    elif torch and isinstance(value, torch.optim.lr_scheduler.LRScheduler):
        found.schedulers.append(value)


def _note_named(named: Iterable[tuple[str, Any]], role: Role, found: Holdings) -> None:
    """Record the tensors. Each keeps its outermost module's name for it, without `_orig_mod.`."""
    for name, tensor in named:
        if id(tensor) not in found.tensors or found.tensors[id(tensor)].role == "tensor":
            found.tensors[id(tensor)] = Held(tensor, name.replace("_orig_mod.", ""), role)


def _parts(name: str, value: Any, found: Holdings) -> Iterator[tuple[str, Any]]:
    """The objects that `value` refers to, each with a name to show in messages."""
    kind = type(value)
    if kind is FunctionType:
        yield from _named_by(value, found)
    elif kind is MethodType:
        yield from ((name, value.__self__), (name, value.__func__))
    elif kind in (list, tuple):
        yield from ((name, part) for part in value)
    elif kind is dict:
        yield from ((key if isinstance(key, str) else name, part) for key, part in value.items())
    elif is_module(value) or not str(kind.__module__).startswith(_MACHINERY):
        with suppress(AttributeError):
            yield name, object.__getattribute__(value, "__dict__")
        yield from ((name, part) for part in gc.get_referents(value))
        for base in kind.__mro__:
            if not _is_installed(sys.modules.get(base.__module__)):
                yield from vars(base).items()


def _named_by(function: FunctionType, found: Holdings) -> Iterator[tuple[str, Any]]:
    """A function's closure and defaults, and in the user's code the globals that it names."""
    code = function.__code__
    named: list[tuple[str, Any]] = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the closure's variable is not assigned yet
            named.append((name, cell.cell_contents))
            if is_tensor_or_tuple(cell.cell_contents):
                found.variables.append(cell)
    names = dict.fromkeys(_names_in(code))
    if _is_the_users(function):
        used = [name for name in names if name in function.__globals__]
        named += [(name, function.__globals__[name]) for name in used]
        named += [(name, sys.modules[name]) for name in _imported_by(code) if name in sys.modules]
        scope = function.__globals__
        found.variables += [(scope, name) for name in used if is_tensor_or_tuple(scope[name])]
    for name, value in named:
        yield name, value
        if inspect.isclass(value):
            yield from ((key, vars(value)[key]) for key in names if key in vars(value))
    yield from (("a default", function.__defaults__), ("a default", function.__kwdefaults__))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _imported_by(code: CodeType) -> Iterator[str]:
    return (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")


def _is_the_users(function: FunctionType) -> bool:
    return not _is_installed(sys.modules.get(function.__globals__.get("__name__", "")))


def _is_installed(module: ModuleType | None) -> bool:
    """Whether a module is a library. A notebook or a file loaded by path is the user's code."""
    if not module or module.__name__ == "__main__":
        return False
    file = vars(module).get("__file__")
    return not file or "-packages" in file or file.startswith(_STANDARD_LIBRARY)


def _graph_leaves(tensor: Any) -> Iterator[Any]:
    """The leaf tensors whose gradients `tensor.backward()` would change."""
    nodes, seen = [getattr(tensor, "grad_fn", None)], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
