"""Give `topk(sorted=False)` one order, on every device and in every run. This imports torch."""

from typing import Any

import torch

from kernelstudy.base.frameworks import torch_private

_DispatchMode: Any = torch_private.dispatch_mode()
_BEFORE_SORTED = 4  # the arguments of topk before `sorted`, whose default is True


class SortedPicks(_DispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_topk = func.overloadpacket is torch.ops.aten.topk
        return func(*(args[:_BEFORE_SORTED] if is_topk else args), **(kwargs or {}))
