"""The float types in which a torch callable computes. Importing this module imports torch."""

from collections.abc import Callable
from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private
from kernelstudy.model.dtypes import dtype_of
from kernelstudy.oracle.measured.rounding import level

(tree_leaves,) = torch_private.pytree("tree_leaves")
_DispatchMode: Any = torch_private.dispatch_mode()


class _Watching(_DispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.dtypes: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        found = func(*args, **(kwargs or {}))
        self.dtypes |= {dtype_of(x) for x in tree_leaves(found) if torch.is_tensor(x) and x.ndim}
        return found


def computed_in(call: Callable[[], object]) -> set[str]:
    """The float dtypes of a call's intermediates. Under autocast, they differ from its inputs'."""
    with _Watching() as watching:
        call()
    return set(filter(level, watching.dtypes))
