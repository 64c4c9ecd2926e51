"""Tell which of torch's operators do work. Importing this does not import torch."""

import re
import sys
from functools import cache
from typing import Any

OPERATOR = re.compile(r"\w+::\w+")  # matches "aten::add", but not autograd's nodes
_ATEN = re.compile(r"aten::([A-Za-z0-9_]{1,100})")
_FREE = ("aten::empty", "aten::new_empty", "aten::_unsafe_view", "aten::result_type")


@cache
def overloads_of(name: str) -> tuple[Any, ...]:
    """The overloads of an ATen operator, such as "aten::add". Any other name gives ()."""
    match = _ATEN.fullmatch(name)
    packet: Any = getattr(sys.modules["torch"].ops.aten, match[1], None) if match else None
    names = packet.overloads() if hasattr(packet, "overloads") else ()
    return tuple(getattr(packet, overload) for overload in names)


@cache
def computes(name: str) -> bool:
    """Whether an operator does more than make a view, or allocate."""
    is_view = any(
        overload.is_view or any(tag.name == "inplace_view" for tag in overload.tags)
        for overload in overloads_of(name)
    )
    return not is_view and not name.startswith(_FREE)
