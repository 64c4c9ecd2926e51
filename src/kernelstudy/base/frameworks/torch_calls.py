"""Watch or replace the calls of torch's functions that a block of code makes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def intercepting(handle: Callable[..., Any]) -> AbstractContextManager[Any]:
    """A context in which torch's `function(*args, **kwargs)` calls `handle` instead.

    `handle` gets the function and then its arguments. Its own calls are not intercepted.
    """
    import torch

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(func, *args, **(kwargs or {}))

    mode: AbstractContextManager[Any] = Mode()
    return mode
