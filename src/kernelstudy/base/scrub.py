"""Take paths, the user's name and credentials out of text that goes into a run."""

import getpass
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast
from urllib.parse import unquote

from kernelstudy.base.credentials import redacted

Param = TypeVar("Param")

USER = "~user"  # stands for the user's name
# Matches where an absolute path may begin: at the start of a word, or after a flag such as -I.
_START = (
    r"(?:(?<![\w.)\]>*/~-])|(?<=-[BFILo])|(?<=-isystem)|(?<=-iquote)|(?<=-include)|(?<=file://))"
)
_FOLDERS = re.compile(rf"{_START}/(?:[\w.+@%~-]+/)+")
_WINDOWS_FOLDERS = re.compile(r"\b[A-Za-z]:(?:\\+[\w.+@%~ -]+)*\\+(?=[\w.])")
_ANY_HOME = re.compile(rf"(?:{_START}/|(?:\.\./)+)(?:home|Users)/[\w.@-]+/?")
_PATH = re.compile(rf"(?:{_START}[/~]|\.\./)[\w.+@%~/-]+")
_ESCAPED_PATH = re.compile(r"(?<![\w%])(?:file%3A)?(?:%2F[\w.+~-]*(?:%(?!2F)[\w.+~-]+)*){2,}", re.I)
# PTX spells a string, such as the __FILE__ of an assertion, as its bytes.
_PTX_STRING = re.compile(r"(\.b8 +[\w$]+)\[\d+\] *= *\{((?: *\d{1,3},)+ *\d{1,3} *)\}")


def scrub(text: str, roots: Iterable[Path] = (), code: bool = False) -> str:
    """Hide credentials and paths in `text`. Set `code` if the text is source code.

    A path under `roots` becomes relative. Any other absolute path keeps only its last part.
    """
    text = text.encode(errors="replace").decode()  # JSON cannot hold a lone surrogate
    return text and without_paths(redacted(text, code=code), tuple(roots))


def without_paths(text: str, roots: tuple[Path, ...] = ()) -> str:
    text = _PTX_STRING.sub(lambda match: _ptx_string(match, roots), text)
    text = _ESCAPED_PATH.sub(lambda match: unquote(match[0]), text)
    for root in sorted({*map(str, roots), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"{_START}{re.escape(root)}(?:/|(?![\w.-]))", "", text)
    text = _PATH.sub(lambda match: _without_user(match[0]), _ANY_HOME.sub("", text))
    return _WINDOWS_FOLDERS.sub("", _FOLDERS.sub("", text))


def user_names() -> set[str]:
    names = {Path.home().name}
    with suppress(KeyError, OSError):  # a container may run as a user without a name
        names.add(getpass.getuser())
    return names - {""}


def _without_user(path: str) -> str:
    """Replace the user's name within a path, as in /scratch/NAME or /tmp/torchinductor_NAME."""
    for name in user_names():
        path = re.sub(rf"(?<![A-Za-z0-9])~?{re.escape(name)}(?![A-Za-z0-9])", USER, path)
    return path


def _ptx_string(match: re.Match[str], roots: tuple[Path, ...]) -> str:
    text = bytes(int(number) % 256 for number in match[2].split(",")).decode(errors="replace")
    kept = without_paths(text, roots)
    if kept == text or "\ufffd" in text:  # it has no path, or is not text
        return match[0]
    data = kept.rstrip("\0").encode() + b"\0"
    return f"{match[1]}[{len(data)}] = {{{', '.join(map(str, data))}}}"


def scrub_param(value: Param) -> Param:
    return cast(Param, scrub(value)) if isinstance(value, str) else value


def scrub_params(params: Mapping[str, Param]) -> dict[str, Param]:
    return {name: scrub_param(value) for name, value in params.items()}
