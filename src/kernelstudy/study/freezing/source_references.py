"""What the text of one source file refers to. Nothing here looks at another file."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.M)
_PATH = re.compile(r"[^\0\n\ud800-\udfff]{1,1024}")
_C_STRING = re.compile(rb'"([^"\\\0\n]{1,1024})"')
_IMPORTERS = ("import_module", "__import__")
# If a source has one of these, only running it can tell what it loads.
_LOADERS = re.compile(
    rb"sys\.(meta_)?path\b|from sys import|import sys as|import_module|__import__|addsitedir"
    rb"|spec_from_file_location|SourceFileLoader|CDLL|cdll|load_library|dlopen"
)


@dataclass
class References:
    # Dotted names, each with its number of leading dots. Imports inside functions count too.
    imports: list[tuple[int, str]] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)  # literals, each of which may be a path
    loads: bool = False  # it loads code by other means than `import`


def python_references(source: bytes) -> References:
    """Find the imports and string literals in Python source. Raises SyntaxError or ValueError."""
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(source)
        except (RecursionError, MemoryError):  # how Python's parser reports its limits
            raise ValueError("an expression is too long, or nested too deeply") from None
    found = References(loads=bool(_LOADERS.search(source)))
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                found.imports += [(0, alias.name) for alias in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                found.imports += [(level, f"{module or ''}.{a.name}".lstrip(".")) for a in names]
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function),
                args=[ast.Constant(value=str(name)), *_],
            ) if function in _IMPORTERS:
                found.imports.append((0, name))
            case ast.Call(func=ast.Attribute(attr="home")):
                found.strings.add("~")
            case ast.Constant(value=str(text)) if _PATH.fullmatch(text):
                found.strings.add(text)
    return found


def includes(source: bytes) -> Iterator[tuple[int, str, bool]]:
    """Yield each #include as (line, name, whether it is quoted). A binary has none.

    All branches of an #if count, since params decide which one is compiled.
    """
    for match in () if b"\0" in source else _INCLUDE.finditer(source):
        yield source.count(b"\n", 0, match.end()) + 1, os.fsdecode(match[2]), match[1] == b'"'


def c_strings(source: bytes) -> set[str]:
    """The string literals of C or C++ that have no escapes. A binary has none."""
    return set() if b"\0" in source else set(map(os.fsdecode, _C_STRING.findall(source)))
