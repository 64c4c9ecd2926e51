"""Keep the user's name out of the paths in a copied source, in a way that `reproduce` can undo.

The run stores the text with the marks <your-home> and <your-name>. The variant itself runs from the
original text.
"""

import os
import re
from pathlib import Path

_HOME, _NAME = b"<your-home>", b"<your-name>"
_ABSOLUTE = re.compile(rb"(?:(?<![\w.)\]>*/~-])|(?<=-[IL])|(?<=file://))(?:/[\w.+@%~\x80-\xff-]+)+")


def marked(data: bytes) -> bytes:
    """Replace the home folder and the user's name in paths by marks. A binary is left alone."""
    home = Path.home()
    name = os.fsencode(home.name)
    if b"\0" in data or not name or name not in data:
        return data
    data = re.sub(rb"(?<![\w.])%s(?![\w.-])" % re.escape(bytes(home)), _HOME, data)

    def without_name(path: re.Match[bytes]) -> bytes:
        return b"/".join(_NAME if part == name else part for part in path[0].split(b"/"))

    return _ABSOLUTE.sub(without_name, data)


def unmarked(data: bytes) -> bytes:
    """Replace the marks by this user's home and name. For the author, this undoes `marked`."""
    if b"\0" in data:
        return data
    return data.replace(_HOME, bytes(Path.home())).replace(_NAME, os.fsencode(Path.home().name))
