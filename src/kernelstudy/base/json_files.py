"""Read the JSON files of other tools, in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelstudy.base.decoding import decoded
from kernelstudy.base.errors import InputError
from kernelstudy.base.files import read_input

T = TypeVar("T")
_MAX_BYTES = 16 << 20


def text_of(file: Path) -> str:
    return decoded(read_input(file, _MAX_BYTES), file.name)


def parsed(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{name}:{line}: this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{name}:{first_line}: this is nested too deeply.") from None


def converted(document: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        what = kind.__name__.lower()
        raise InputError(f"{place}: this is not a {what}: {str(error)[:200]}.") from None


def read_as(file: Path, kind: type[T]) -> T:
    return converted(parsed(text_of(file), file.name), kind, file.name)
