"""Find every file that a source needs, reading each once so that a later edit cannot get in."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.study.trees import Disk

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.M)
_PATH = re.compile(r"[^\0\n\ud800-\udfff]{1,1024}")
_CODE = re.compile(r"/.*\.(py|so[.\d]*|dylib|c|cc|cpp|h|hpp|cu|cuh|ptx|cubin|metal)")
_EXTENSION = re.compile(r"\.(cpython-[^.]+|abi3)\.so$")
_IMPORTERS = {"import_module", "__import__"}
# After any of these, only running the code can tell what it loads.
_LOADERS = {
    *_IMPORTERS,
    *("sys.path", "sys.meta_path", "addsitedir", "spec_from_file_location", "SourceFileLoader"),
    *("CDLL", "cdll", "load_library", "dlopen"),
}


@dataclass
class Closure:
    include_dirs: Sequence[Path] = ()
    tree: Disk = field(default_factory=Disk)
    package: bool = False  # it imports nothing from beside it, and not all of its files need work
    lenient: bool = False  # about a file that does not compile
    files: dict[Path, bytes] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)  # top-level names that lead out of it
    beside: dict[str, Path] = field(default_factory=dict)  # the others, with their folder
    # Of each file that loads code by other means than `import`: its strings, which may be paths.
    loaders: dict[Path, list[str]] = field(default_factory=dict)
    absolute: set[Path] = field(default_factory=set)  # code that a string names by its full path

    def add(self, entry: Path, home: Path | None = None) -> None:
        """`home` is where its imports are looked for first: by default, beside it."""
        pending = [entry]
        while pending:
            path = Path(os.path.abspath(pending.pop()))
            if path in self.files:
                continue
            self.files[path] = self.tree.read(path)
            if path.suffix == ".py":
                pending.extend(self._python_needs(path, home or entry.parent))
            elif b"\0" not in self.files[path]:  # a binary's text is not its own
                pending.extend(self._includes(path))

    def name_imports(self, texts: Mapping[str, str]) -> None:
        """Of Python files that are packed into another, by their paths within it."""
        packed = Closure(package=True, files={Path(n): text.encode() for n, text in texts.items()})
        for path in packed.files:
            list(packed._python_needs(path, Path()))
        self.imported |= packed.imported - {
            path.parts[0].removesuffix(".py") for path in packed.files
        }

    def _includes(self, path: Path) -> Iterator[Path]:
        """Under every condition: params decide which branch of an #if is compiled."""
        for match in _INCLUDE.finditer(self.files[path]):
            name = os.fsdecode(match[2])
            if not os.path.isabs(name):
                near = [path.parent] if match[1] == b'"' else []
                candidates = (folder / name for folder in (*near, *self.include_dirs))
                yield from list(filter(self.tree.is_file, candidates))[:1]
            elif not self.package and not self.lenient:
                line = self.files[path].count(b"\n", 0, match.end()) + 1
                raise InputError(f"{path}:{line}: an absolute #include cannot be frozen. Use -I.")

    def _python_needs(self, path: Path, home: Path) -> Iterator[Path]:
        nodes, strings = list(ast.walk(self._parsed(path))), []
        for node in nodes:
            match node:
                case ast.Import(names=names):
                    for alias in names:
                        yield from self._import(path, home, alias.name)
                case ast.ImportFrom(module=module, names=names, level=0):
                    for alias in names:
                        yield from self._import(path, home, f"{module}.{alias.name}")
                case ast.ImportFrom(module=module, names=names, level=level):
                    base = path.parents[min(level, len(path.parents)) - 1]
                    for alias in names:
                        yield from self._modules(base, f"{module or ''}.{alias.name}".lstrip("."))
                case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]) if (
                    _IMPORTERS.intersection(_names(function))
                ):
                    self._name_library(name)
                case ast.Constant(value=str(text)) if _PATH.fullmatch(text):
                    strings.append(text)
        if any(_LOADERS.intersection(_names(node)) for node in nodes):
            self.loaders[path] = strings
        self.absolute.update(map(Path, filter(os.path.isfile, filter(_CODE.fullmatch, strings))))
        # A file beside it that it names, such as a shader or a table.
        named = (path.parent / text for text in set(strings) if not os.path.isabs(text))
        yield from filter(self.tree.is_file, named)

    def _parsed(self, path: Path) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.files[path], str(path))
        except (SyntaxError, ValueError) as error:
            if self.package or self.lenient:
                return ast.Module([], [])
            line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise InputError(f"{path}:{line}: does not compile: {problem}. Fix it.") from None

    def _import(self, path: Path, home: Path, dotted: str) -> list[Path]:
        found = [] if self.package else list(self._modules(home, dotted))
        top = dotted.partition(".")[0]
        if found and any(_EXTENSION.search(file.name) for file in Disk().files_under(home / top)):
            found = []  # a package with compiled modules works only whole, and where it is
        if found and top != path.stem:  # a kernel in triton.py still means the library
            self.beside[top] = home
        else:
            self._name_library(top)
        return found

    def _name_library(self, dotted: str) -> None:
        top = dotted.partition(".")[0]
        if top.isidentifier() and top not in sys.stdlib_module_names:
            self.imported.add(top)

    def _modules(self, base: Path, dotted: str) -> Iterator[Path]:
        parts = dotted.split(".")
        for depth in range(1, len(parts) + 1):
            stem = base.joinpath(*parts[:depth])
            yield from filter(self.tree.is_file, (Path(f"{stem}.py"), stem / "__init__.py"))


def _names(node: ast.AST) -> list[str]:
    """The ways in which `_LOADERS` may list what this node refers to."""
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return [name, f"{owner.lstrip('_')}.{name}"]
        case ast.Attribute(attr=name):
            return [name]
        case ast.ImportFrom(module=module, names=names):
            return [text for alias in names for text in (alias.name, f"{module}.{alias.name}")]
        case ast.alias(name="sys", asname=str()):
            return ["sys.path"]
    return []
