"""Take this machine's paths out of text that goes into a run."""

import re
from collections.abc import Iterable
from pathlib import Path

_FOLDERS = re.compile(r"(?:(?<![\w.)\]>*/~-])|(?<=-[IL]))/(?:[\w.+@%~-]+/)+")


def scrub(text: str, roots: Iterable[Path] = ()) -> str:
    """Paths under `roots` become relative; any other absolute path keeps its last part."""
    for root in sorted({*map(str, roots), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(root)}(?:/|(?![\w.-]))", "", text)
    return _FOLDERS.sub("", text)
