"""Read YAML as a tree of strings with line numbers, so that the shape `0x64` is not read as hex."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import YAMLError

from kernelstudy.base.decoding import decoded
from kernelstudy.base.errors import InputError, suggest
from kernelstudy.base.files import read_input
from kernelstudy.model.study import Param

MAX_BYTES, MAX_NODES, MAX_DEPTH = 64 * 1024, 20_000, 16
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Node:
    file: Path
    line: int  # 0 for a value from the command line
    value: "str | list[Node] | list[tuple[Node, Node]]"
    tag: str  # YAML 1.2's: map, seq, str, int, float, bool or null
    span: tuple[int, int] = (0, 0)  # for a scalar, its start and end in the file's text

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {message}" if self.line else message)

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be a single value, not a list or a map.")
        if not self.value.strip():
            raise self.error(f"{what} is empty. Give it a value, or remove it.")
        return self.value.strip()

    def items(self) -> "list[Node]":
        """A list's items; a single value stands for a list of one."""
        if self.tag != "seq":
            return [] if self.tag == "null" else [self]
        return [item for item in self.value if isinstance(item, Node)]

    def some(self, what: str) -> "list[Node]":
        if not self.items():
            raise self.error(f"{what} is empty. Give at least one.")
        return self.items()

    def pairs(self, what: str, example: str = "{key: value}") -> "list[tuple[Node, Node]]":
        if self.tag not in ("map", "null"):
            raise self.error(f"{what} must be a map, such as {example}.")
        return [pair for pair in self.value if isinstance(pair, tuple)]

    def fields(self, what: str, known: Collection[str]) -> "dict[str, Node]":
        found: dict[str, Node] = {}
        for key, value in self.pairs(what):
            name = key.choice(f"key of {what}", known)
            if name in found:
                raise key.error(f"'{name}' is given twice. Keep one.")
            found[name] = value
        return found

    def choice(self, what: str, known: Collection[str], aliases: Mapping[str, str] = {}) -> str:
        """Match the value to one of `known`, ignoring letter case, hyphens and underscores."""
        given = self.text(what)
        if given in known:  # an exact match wins over one that differs only in spelling
            return given
        spellings = {_plain(a): b for a, b in [*aliases.items(), *((k, k) for k in known)]}
        if _plain(given) not in spellings:
            raise self.error(f"unknown {what}: '{given[:80]}'. {suggest(given, known)}")
        return spellings[_plain(given)]

    def boolean(self, what: str) -> bool:
        return _BOOLEANS[self.choice(f"value of {what}", ("true", "false"), _SPELLINGS)]

    def number(self, what: str, low: float, high: float) -> float:
        try:
            number = float(self.text(what))
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise self.error(f"{what} must be a number from {low} to {high}, not '{self.value}'.")
        return number

    def integer(self, what: str, low: int, high: int) -> int:
        number = self.number(what, low, high)
        if number != int(number):
            raise self.error(f"{what} must be a whole number, not '{self.value}'.")
        return int(number)

    def param(self, what: str) -> Param:
        text = self.text(what)
        if self.tag == "bool":
            return self.boolean(what)
        if self.tag == "float":
            return self.number(what, -1e300, 1e300)
        if self.tag != "int":
            return text
        with suppress(ValueError):
            number = int(text, 10 if text.lstrip("+-").isdigit() else 0)
            if -(2**63) <= number < 2**64:
                return number
        raise self.error(f"{what} is not a 64-bit integer. Quote it, to pass it as text.")


_SPELLINGS = {word: str(value).lower() for word, value in _BOOLEANS.items()}


def _plain(word: str) -> str:
    return "".join(c for c in word.lower() if c not in "-_ ")


def read_text(file: Path) -> str:
    """The study's text, with LF newlines, and spaces for no-break spaces pasted from a web page."""
    text = decoded(read_input(file, MAX_BYTES), str(file))
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _refuse_deep_brackets(file: Path, text: str) -> None:
    """Refuse deep nesting early: the scanner's time is quadratic in the open brackets.

    The limit here is 4 * MAX_DEPTH, since brackets in quoted text are counted too.
    """
    depth = 0
    for bracket in re.finditer(r"[][{}]", text):
        depth = max(0, depth + (1 if bracket[0] in "[{" else -1))
        if depth > 4 * MAX_DEPTH:
            line = text.count("\n", 0, bracket.start()) + 1
            raise InputError(f"{file}:{line}: nested more than {MAX_DEPTH} deep. Flatten it.")


def compose(file: Path, text: str) -> Node:
    _refuse_deep_brackets(file, text)
    try:
        root = YAML(typ="safe", pure=True).compose(text)
    except RecursionError:
        raise InputError(f"{file}:1: nested more than {MAX_DEPTH} deep. Flatten it.") from None
    except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{file}:{line + 1}: this is not valid YAML: {problem}. "
            "Indent with spaces, close every bracket, and quote text that holds a colon."
        ) from None
    if root is None:
        raise InputError(f"{file}:1: the study is empty. It needs at least a name.")
    return _convert(file, root, 0, iter(range(MAX_NODES)))


def _convert(file: Path, raw: Any, depth: int, budget: Iterator[int]) -> Node:
    line, tag = raw.start_mark.line + 1, str(raw.tag).rpartition(":")[2]
    if depth > MAX_DEPTH or next(budget, None) is None:
        raise InputError(
            f"{file}:{line}: with its aliases expanded, a study is at most {MAX_NODES} values, "
            f"{MAX_DEPTH} deep. Write it out, or split it."
        )
    if isinstance(raw, ScalarNode):
        if re.search("[\0\ud800-\udfff]", raw.value):
            raise InputError(f"{file}:{line}: this escape is not a valid character. Remove it.")
        if not raw.style and raw.value.lower() in _BOOLEANS:
            tag = "bool"  # as text, `off` would be true in Python, and `on` would be 0 in an #if
        elif tag in ("map", "seq"):
            tag = "str"
        span = raw.start_mark.index, raw.end_mark.index
        return Node(file, line, "" if tag == "null" else raw.value, tag, span)
    if not isinstance(raw, MappingNode):
        return Node(file, line, [_convert(file, v, depth + 1, budget) for v in raw.value], "seq")
    merged: dict[str, tuple[Node, Node]] = {}
    own: dict[str, tuple[Node, Node]] = {}
    for pair in raw.value:
        key, value = (_convert(file, part, depth + 1, budget) for part in pair)
        name = key.text("a key")
        if key.tag == "merge":
            for source in reversed(value.items()):
                merged |= {k.text("a key"): (k, v) for k, v in source.pairs("'<<'")}
        elif name in own:
            raise key.error(f"duplicate key '{name}', first on line {own[name][0].line}. Keep one.")
        else:
            own[name] = key, value
    return Node(file, line, list((merged | own).values()), "map")
