"""Try each callable before anything is timed, to learn what it returns and what it changes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.live.calls import nestings
from kernelstudy.live.calls.arguments import Arguments, Given, Passed, copy_of, uncopied
from kernelstudy.live.calls.return_values import tensors_in
from kernelstudy.live.calls.strides import alias_of, layout_of
from kernelstudy.live.calls.tensors import described, library_of
from kernelstudy.live.holdings import Holdings, holdings_of
from kernelstudy.live.state import Entries, Kept, Key, State, Values, pieces_of
from kernelstudy.live.timing import settings
from kernelstudy.model.arrays import is_identical
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.model.problem import Shape

_LAZY = (GeneratorType, CoroutineType, AsyncGeneratorType, map, filter)


@dataclass
class Callee:
    """A variant or the reference, with what its first calls showed about it."""

    name: str  # empty for the reference
    source: Callable[..., Any]  # as the caller gave it
    function: Callable[..., Any]  # `source`, plus any backward pass and any wait for its results
    # The tensors, modules and optimizers that it can reach, for example through a closure.
    holdings: Holdings
    error: Exception | None = None  # what it raised in `try_out`
    returned: Mapping[nestings.Path, tuple[str, Shape]] = field(default_factory=dict)
    overwrites: Sequence[int] = ()  # the arguments whose values it changes
    differentiates: Sequence[int] = ()  # the arguments that get a gradient
    changes: Sequence[Key] = ()  # the other state that it changes: weights, generators and so on
    # Each call changes state that the next would start from, such as an optimizer's, so that state
    # must be restored between calls.
    is_stateful: bool = False
    takes_apart: bool = False  # it changes a list or a dict that holds tensor arguments
    lazy_type: str = ""  # the type of its result, if that does the work later, as a generator does
    reshapes: Sequence[int] = ()  # the arguments whose shape or strides it changes

    @property
    def spends_arguments(self) -> bool:
        """Whether a call alters its arguments' containers or shapes, so they must be rebuilt."""
        return self.takes_apart or bool(self.reshapes)

    @property
    def needs_preparing(self) -> bool:
        """Whether each call needs untimed work first, so that calls must be timed one at a time."""
        return self.is_stateful or self.spends_arguments

    @property
    def label(self) -> str:
        return f"'{self.name}'" if self.name else "the reference"

    @property
    def is_random(self) -> bool:
        return any(aspect == "generator" for aspect, _ in self.changes)


def try_out(callee: Callee, arguments: Arguments, state: State) -> None:
    """Call `callee` and fill in its fields. It is called again only if it changes state."""
    # Search again: an earlier callable may have added tensors to an object that both use, such as
    # an optimizer.
    callee.holdings = holdings_of(callee.source, *uncopied(arguments.passed))
    pieces = [key for key in pieces_of(callee.holdings) if key in state.start]
    handed = [key for key in state.start if key[0] == "argument"]
    pieces += handed
    tensors = arguments.copies()
    given = arguments.given(tensors)

    def again() -> None:
        """Call again, on the same tensors if they are intact, since it may cache by tensor."""
        is_spent = callee.overwrites or callee.spends_arguments
        for key in _changed(state.start, handed):
            state.start[key].put_back()
        (arguments.given(arguments.copies()) if is_spent else given).to(callee.function)

    state.begin(())
    try:
        with settings.applied(settings.current()):
            _first_call(callee, arguments, tensors, given)
            _learn_changes(callee, arguments, state, _changed(state.start, pieces), again)
    except Exception as error:
        callee.error, callee.changes = error, _changed(state.start, pieces)
    state.begin(callee.changes)
    if callee.lazy_type:
        raise InputError(
            f"bench: {callee.label} returns a {callee.lazy_type}, whose work has not run when the "
            "call ends. Pass a function that finishes it, as with list() or asyncio.run()."
        )


def _first_call(callee: Callee, arguments: Arguments, tensors: list[Any], given: Given) -> None:
    layouts = list(map(layout_of, given.views))
    intact = [alias_of(x) if layout else x for x, layout in zip(tensors, layouts, strict=True)]
    before = Passed.of(given.args, given.kwargs)
    returned = given.to(callee.function)
    callee.lazy_type = type(returned).__name__ if isinstance(returned, _LAZY) else ""
    callee.reshapes = [at for at, x in enumerate(given.views) if layout_of(x) != layouts[at]]
    tensors = [intact[at] if at in callee.reshapes else x for at, x in enumerate(tensors)]
    callee.function = _waiting(callee, returned, arguments)
    found = tensors_in(returned, arguments)
    callee.returned = {path: (dtype_of(x), tuple(x.shape)) for path, x in found.items()}
    after = (x if arguments.library != "mlx" else copy_of(arguments.arrays, x) for x in tensors)
    pairs = enumerate(zip(arguments.values, after, strict=True))
    callee.overwrites = [at for at, (was, now) in pairs if not is_identical(was, now)]
    views = enumerate(given.views)
    callee.differentiates = [at for at, x in views if getattr(x, "grad", None) is not None]
    callee.takes_apart = not Passed.of(given.args, given.kwargs).has_the_leaves_of(before)


def _learn_changes(
    callee: Callee,
    arguments: Arguments,
    state: State,
    changed: list[Key],
    call: Callable[[], object],
) -> None:
    """Find out which state each call changes, and which only the first call sets up.

    State that the first call creates, such as an optimizer's moments, is saved too, and every later
    call starts from it. But a cache that was empty or None, and whose tensors each call replaces or
    lengthens, as in a KV cache, starts empty again.
    """
    saved = ((key, state.start.get(key)) for key in pieces_of(callee.holdings))
    added = {key: kept.added() for key, kept in saved if isinstance(kept, Entries)}
    callee.holdings = holdings_of(callee.source, *uncopied(arguments.passed))
    makers = pieces_of(callee.holdings)
    made = [key for key in makers if key not in state.start and key[0] != "gradient"]
    always = [key for key in changed if key[0] in ("gradient", "argument")]  # restored every time
    filled = {key: shapes for key, values in added.items() if (shapes := _shapes_in(values))}
    watched = [key for key in (*changed, *made, *filled) if key in makers and key not in always]
    after = {key: makers[key]() for key in watched}
    if after or filled:
        call()
    grown = [key for key, shapes in filled.items() if _shapes_in(added[key]) != shapes]
    moving = [*grown, *(key for key, kept in after.items() if kept.differs())]
    callee.is_stateful = bool(moving or always or callee.differentiates)
    if callee.is_stateful:
        state.start |= {key: after[key] for key in moving if key not in state.start}
        callee.changes = list(dict.fromkeys([*changed, *moving]))
        return
    # A second call changed nothing more. Undo the changes and call again, to learn whether every
    # call writes them, or only the first one did.
    undone = [key for key in changed if key[0] in ("values", "mode", "generator")]
    for key in undone:
        state.start[key].put_back()
    if any(aspect != "generator" for aspect, _ in undone):
        call()
    callee.changes = _changed(state.start, undone)
    for key in (key for key in changed if key in after and key not in callee.changes):
        if key[0] != "generator":
            after[key].put_back()
            state.start[key] = after[key]
        if key[0] == "values" and callee.holdings.tensors[key[1]].role == "tensor":
            # Never restore this tensor: later calls rely on what the first one wrote there.
            state.callers.pop(key, None)


def _shapes_in(values: Sequence[Any]) -> list[str]:
    held = holdings_of(*values, through_graphs=False).tensors.values()
    return [described(x.tensor) for x in held]


def _changed(kept: Mapping[Key, Kept], keys: Sequence[Key]) -> list[Key]:
    pieces = ((key, kept[key]) for key in keys)
    return [k for k, x in pieces if (isinstance(x, Values) and x.is_written()) or x.differs()]


def _waiting(callee: Callee, returned: Any, arguments: Arguments) -> Callable[..., Any]:
    """Wrap the function to wait for its results, where the timer would not.

    The timer waits only for the arguments' device, and in MLX evaluates only plain containers.
    """
    function, leaves = callee.function, list(nestings.leaves(returned).values())
    tensors = (*filter(library_of, leaves), *(x.tensor for x in callee.holdings.tensors.values()))
    gpus = {str(x.device) for x in tensors if library_of(x) == "torch" and x.is_cuda}
    if (arguments.library, arguments.device) == ("torch", "cuda") and len(gpus) < 2:
        gpus = set()
    is_lazy = "mlx" in map(library_of, leaves)
    is_lazy &= not (arguments.library == "mlx" and library_of(returned))
    if not gpus and not is_lazy:
        return function

    def waited(*args: Any, **kwargs: Any) -> Any:
        returned = function(*args, **kwargs)
        if is_lazy:
            sys.modules["mlx.core"].eval(list(nestings.leaves(returned).values()))
        for gpu in gpus:
            sys.modules["torch"].cuda.synchronize(gpu)
        return returned

    return waited
