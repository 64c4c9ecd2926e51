"""Take this machine's paths out of text that goes into a run."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar, cast

Param = TypeVar("Param")

_FOLDERS = re.compile(r"(?:(?<![\w.)\]>*/~-])|(?<=-[IL]))/(?:[\w.+@%~-]+/)+")


def scrub(text: str, roots: Iterable[Path] = ()) -> str:
    """Paths under `roots` become relative; any other absolute path keeps its last part."""
    for root in sorted({*map(str, roots), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(root)}(?:/|(?![\w.-]))", "", text)
    return _FOLDERS.sub("", text)


def scrub_param(value: Param) -> Param:
    return cast(Param, scrub(value)) if isinstance(value, str) else value


def scrub_params(params: Mapping[str, Param]) -> dict[str, Param]:
    return {name: scrub_param(value) for name, value in params.items()}
