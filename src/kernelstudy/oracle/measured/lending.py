"""Let a CPU run the 16-bit operations that torch has only for a GPU. This imports torch."""

from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private

tree_leaves, tree_map = torch_private.pytree("tree_leaves", "tree_map")
_DispatchMode: Any = torch_private.dispatch_mode()
_NARROW = (torch.float16, torch.bfloat16)


class Lending(_DispatchMode):  # type: ignore[misc]
    """A dispatch mode that runs a 16-bit operation in float32 if torch does not implement it.

    The result is rounded back to 16 bits, as on a GPU.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = args, kwargs or {}
        try:
            return func(*given[0], **given[1])
        except RuntimeError as error:
            narrow = [x.dtype for x in tree_leaves(given) if _is(x, _NARROW)]
            if not narrow or "not implemented for" not in str(error) or func._schema.is_mutable:
                raise
        wide = tree_map(lambda x: x.float() if _is(x, _NARROW) else x, given)
        results = func(*wide[0], **wide[1])
        return tree_map(lambda x: x.to(narrow[0]) if _is(x, (torch.float32,)) else x, results)


def _is(value: Any, dtypes: tuple[Any, ...]) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in dtypes
