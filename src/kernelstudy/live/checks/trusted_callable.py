"""What the variants of `bench` are checked against: the reference, or else the last variant."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from kernelstudy.live.calls import outputs
from kernelstudy.live.calls.arguments import Arguments, copy_of
from kernelstudy.live.calls.callees import Callee
from kernelstudy.live.calls.outputs import Output
from kernelstudy.live.state import State
from kernelstudy.live.timing import settings
from kernelstudy.model.dtypes import Array, dtype_of, is_float


@dataclass(frozen=True)
class TrustedCallable:
    callee: Callee
    outputs: Sequence[Output]
    arguments: Arguments
    state: State
    settings: settings.Settings  # process-wide settings, such as grad mode, for its calls

    @property
    def mutated(self) -> Sequence[int]:
        return self.callee.overwrites

    @property
    def held_floats(self) -> list[Any]:
        """The float tensors that the callable holds, such as weights, without optimizer state."""
        held = self.callee.holdings.tensors.values()
        return [x.tensor for x in held if x.role != "optimizer" and is_float(dtype_of(x.tensor))]

    def call(
        self, *tensors: Any, within: Callable[[], AbstractContextManager[Any]] = nullcontext
    ) -> list[Any]:
        """Call the trusted callable from the saved starting state, and return its outputs.

        `within` is entered around the call, and may alter that state.
        """
        given = self.arguments.given(tensors, self.callee.reshapes)
        self.state.begin(self.callee.changes)
        with settings.applied(self.settings), within(), _fresh_casts():
            returned = given.to(self.callee.function)
            found = outputs.read(self.outputs, returned, given, self.arguments)
            # If it writes to its own tensors, copy the outputs before a later call overwrites them.
            is_held = any(aspect == "values" for aspect, _ in self.callee.changes)
            return [self._own_copy(x) for x in found] if is_held else found

    def _own_copy(self, tensor: Any) -> Any:
        if self.arguments.library == "mlx":
            return tensor
        return tensor.clone() if self.arguments.library == "torch" else tensor.copy()

    def run(
        self,
        values: Sequence[Array],
        within: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> list[Array]:
        """One call on copies of `values`: its outputs, and then the arguments that it changes."""
        tensors = self.arguments.copies(values)
        found = [*self.call(*tensors, within=within), *(tensors[at] for at in self.mutated)]
        return [copy_of(self.arguments.arrays, x) for x in found]


@contextmanager
def _fresh_casts() -> Iterator[None]:
    """Empty autocast's cache around a call, since it does not notice that weights have changed."""
    clear = getattr(sys.modules.get("torch"), "clear_autocast_cache", lambda: None)
    clear()
    try:
        yield
    finally:
        clear()
