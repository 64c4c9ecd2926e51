"""Notice each torch module, optimizer and scheduler just before a step first uses it.

Reading a step's code cannot follow `getattr`, an import inside a function, or a library's globals.
But `model(x)`, `model.train()`, `model.weight` and `optimizer.zero_grad()` all call a Python method
of the object, and `sys.setprofile` reports that call before its body runs.

The search in `live/holdings.py` is still needed: it also finds bare tensors and generators, which
call no Python method. Each object that is noticed here becomes a new starting point of that search.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import FrameType
from typing import Any

from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class FirstUses:
    def __init__(self, on_first_use: Callable[[Sequence[object]], None]) -> None:
        """`on_first_use` gets the object, and the optimizers and schedulers that train it."""
        self._on_first_use = on_first_use
        self._seen: dict[int, object] = {}  # it holds the objects, so that no id is reused

    def ignore(self, objects: Iterable[object]) -> None:
        self._seen |= {id(one): one for one in objects}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calls that this thread makes."""
        earlier = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(earlier)

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or frame.f_code.co_varnames[:1] != ("self",):
            return
        owner = frame.f_locals.get("self")
        if id(owner) in self._seen or not issubclass(type(owner), (Module, Optimizer, LRScheduler)):
            return
        self.ignore([owner])
        if vars(owner):  # an object without attributes is being constructed by the step itself
            self._on_first_use([owner, *self._trainers_of(owner)])

    def _trainers_of(self, owner: Any) -> list[object]:
        """The optimizers and schedulers that train `owner`.

        With gradient accumulation, the step may first call them in a later run, which is unwatched.
        """
        weights = set(map(id, owner.parameters())) if isinstance(owner, Module) else set()
        optimizers = [x for x in self._trainers if x is owner or weights & _weight_ids(x)]
        schedulers = [x for x in self._trainers if vars(x).get("optimizer") in optimizers]
        return [*optimizers, *schedulers]

    @cached_property
    def _trainers(self) -> list[object]:
        """Every optimizer and scheduler in this process."""
        return [x for x in gc.get_objects() if issubclass(type(x), (Optimizer, LRScheduler))]


def _weight_ids(trainer: object) -> set[int]:
    return {id(x) for group in vars(trainer).get("param_groups", ()) for x in group["params"]}
