"""Find every file that a source needs, reading each once so that a later edit cannot get in."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.study.trees import Disk

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.M)


@dataclass
class Closure:
    include_dirs: Sequence[Path] = ()
    tree: Disk = field(default_factory=Disk)
    files: dict[Path, bytes] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)  # libraries, which are not frozen

    def add(self, entry: Path) -> None:
        pending = [entry]
        while pending:
            path = Path(os.path.abspath(pending.pop()))
            if path in self.files:
                continue
            self.files[path] = self.tree.read(path)
            if path.suffix == ".py":
                pending.extend(self._python_needs(path, entry.parent))
            elif b"\0" not in self.files[path]:  # a binary's text is not its own
                pending.extend(self._includes(path))

    def _includes(self, path: Path) -> Iterator[Path]:
        """Under every condition: params decide which branch of an #if is compiled."""
        for match in _INCLUDE.finditer(self.files[path]):
            name = os.fsdecode(match[2])
            if os.path.isabs(name):
                line = self.files[path].count(b"\n", 0, match.end()) + 1
                raise InputError(f"{path}:{line}: an absolute #include cannot be frozen. Use -I.")
            folders = [path.parent] * (match[1] == b'"') + list(self.include_dirs)
            yield from [f / name for f in folders if self.tree.is_file(f / name)][:1]

    def _python_needs(self, path: Path, home: Path) -> Iterator[Path]:
        try:
            tree = ast.parse(self.files[path], str(path))
        except (SyntaxError, ValueError) as error:
            line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise InputError(f"{path}:{line}: does not compile: {problem}. Mend it.") from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._modules(home, alias.name)
            elif isinstance(node, ast.ImportFrom):
                base = path.parents[min(node.level, len(path.parents)) - 1] if node.level else home
                for alias in node.names:
                    yield from self._modules(base, f"{node.module or ''}.{alias.name}".lstrip("."))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                # A file beside it that it names, such as a shader or a table.
                named = path.parent / node.value
                if not os.path.isabs(node.value) and self.tree.is_file(named):
                    yield named

    def _modules(self, base: Path, dotted: str) -> Iterator[Path]:
        parts = dotted.split(".")
        if parts[0] not in sys.stdlib_module_names:
            self.imported.add(parts[0])
        for depth in range(1, len(parts) + 1):
            stem = base.joinpath(*parts[:depth])
            yield from filter(self.tree.is_file, (Path(f"{stem}.py"), stem / "__init__.py"))
