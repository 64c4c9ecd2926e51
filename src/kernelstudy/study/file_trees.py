"""Where a variant's files are read from: the disk, or a git revision."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError
from kernelstudy.base.git import run_git
from kernelstudy.store.folder import MAX_FILE_BYTES
from kernelstudy.variants import installed_packages

_SUBMODULE, _LINK = b"160000", b"120000"
_MAX_LINKS = 40  # in one path, as on Linux
_LFS_POINTER = re.compile(rb"version \S+\noid sha256:[0-9a-f]{64}\nsize \d+\n")


class Disk:
    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def is_dir(self, path: Path) -> bool:
        return os.path.isdir(path)

    def files_under(self, place: Path) -> list[Path]:
        return list(installed_packages.files_under(place))

    def read(self, path: Path) -> bytes:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(
                    f"{path}: is over {MAX_FILE_BYTES >> 20} MiB, the limit for a frozen file."
                )
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None

    def holds(self, path: Path) -> bool:
        """Whether `path` is read from a git revision. For the plain disk, it never is."""
        return False


@dataclass(frozen=True)
class _Checkout:
    """A repository, or one of its submodules."""

    folder: Path
    git: tuple[str, ...]  # git's options that select this repository
    commit: str


@dataclass(frozen=True)
class Revision(Disk):
    """A repository's files at one commit. Paths outside the repository are read from the disk."""

    root: Path
    commit: str
    files: dict[Path, _Checkout] = field(default_factory=dict)
    links: set[Path] = field(default_factory=set)  # those of `files` that are symbolic links
    unfetched: set[Path] = field(default_factory=set)  # submodules whose commit is missing
    _targets: dict[Path, Path] = field(default_factory=dict)

    def is_file(self, path: Path) -> bool:
        inside = self._inside(path)
        return inside in self.files if inside else super().is_file(path)

    def is_dir(self, path: Path) -> bool:
        inside = self._inside(path)
        return inside in self._folders if inside else super().is_dir(path)

    def files_under(self, place: Path) -> list[Path]:
        if not (inside := self._inside(place)):
            return super().files_under(place)
        return sorted(place / file for file in self._below(inside, set()))

    def _below(self, place: Path, visited: set[Path]) -> Iterator[Path]:
        """The files under `place`, relative to it. Each linked folder is entered once."""
        visited.add(place)
        for submodule in self.unfetched:
            if submodule.is_relative_to(place):
                raise self._unfetched(submodule)
        for file in (file for file in self.files if file.is_relative_to(place)):
            relative = file.relative_to(place)
            if not all(map(installed_packages.is_own, relative.parts)):
                continue
            if (target := self._followed(file)) not in self._folders:
                yield relative
            elif target not in visited:
                yield from (relative / inner for inner in self._below(target, visited))

    def read(self, path: Path) -> bytes:
        if not (inside := self._inside(path)):
            return super().read(path)
        checkout = self.files.get(inside) or _Checkout(self.root, _in(self.root), self.commit)
        name = os.fsencode(f"{checkout.commit}:{inside.relative_to(checkout.folder).as_posix()}\n")
        answer = run_git(*checkout.git, "cat-file", "--batch", "--follow-symlinks", given=name)
        header, _, data = answer.stdout.partition(b"\n")
        if header.split()[1:2] != [b"blob"]:
            raise InputError(f"{path}: the commit {self.commit[:12]} has no such file.")
        if _LFS_POINTER.match(data):
            raise InputError(
                f"{path}: the commit {self.commit[:12]} has only a Git LFS pointer to it. "
                "Check that revision out with `git worktree add`, and name its files without `rev`."
            )
        return data[:-1]

    def holds(self, path: Path) -> bool:
        return self._inside(path) is not None

    @cached_property
    def _folders(self) -> set[Path]:
        return {folder for parent in {f.parent for f in self.files} for folder in _upward(parent)}

    def _inside(self, path: Path) -> Path | None:
        """`path` as a path under `root`. None if it is outside `root`, or in a venv under it."""
        path = _normal(path)
        if not path.is_relative_to(self.root):
            real, root = Path(os.path.realpath(path)), self.root.resolve()
            if not real.is_relative_to(root):
                return None
            path = self.root / real.relative_to(root)
        path = self._followed(path)
        if path in self.files or path in self._folders:
            return path
        for folder in _upward(path)[: len(path.parts) - len(self.root.parts)]:
            if folder in self.unfetched:
                raise self._unfetched(folder)
            if any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta")):
                return None
        return path

    def _followed(self, path: Path) -> Path:
        """Resolve `path` by the commit's symlinks, stopping at one that leaves the repository."""
        for _ in range(_MAX_LINKS if self.links else 0):
            link = next((part for part in _upward(path) if part in self.links), None)
            if not link or not (target := self._target(link)).is_relative_to(self.root):
                break
            path = target / path.relative_to(link)
        return path

    def _target(self, link: Path) -> Path:
        if link not in self._targets:
            checkout = self.files[link]
            name = f"{checkout.commit}:{link.relative_to(checkout.folder).as_posix()}"
            text = run_git(*checkout.git, "cat-file", "blob", name).stdout
            self._targets[link] = _normal(link.parent / os.fsdecode(text))
        return self._targets[link]

    def _unfetched(self, submodule: Path) -> InputError:
        return InputError(
            f"{submodule}: this submodule lacks the commit that {self.commit[:12]} records for it. "
            "Run `git submodule update --init --recursive`, and `git fetch` in the submodule."
        )


def open_revision(file: Path, rev: str) -> Revision:
    """Open `rev` in the repository around `file`, which need not exist. Raises ValueError."""
    if not shutil.which("git"):
        raise MissingError("`rev` needs git, which is not installed. Install it.")
    folder = next(filter(Path.is_dir, _upward(_normal(file))))
    up = run_git(*_in(folder), "rev-parse", "--show-cdup")
    if b"safe.directory" in up.stderr:
        raise ValueError(f"another user owns {file.name}'s repository. Set git's safe.directory")
    if up.returncode:
        raise ValueError(f"{file.name} is in no git repository. Commit it, or remove `rev`")
    commit = run_git(*_in(folder), "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}")
    if commit.returncode:
        raise ValueError(
            f"git knows no revision '{rev}'. Name one that `git branch --all` shows, or fetch it; "
            f"in CI, try origin/{rev}"
        )
    top = (folder / os.fsdecode(up.stdout).strip()).resolve()
    # Prefer a parent of `file` as the root, so that both paths go through the same symlinks.
    root = next((above for above in reversed(_upward(folder)) if above.resolve() == top), top)
    revision = Revision(root, commit.stdout.decode().strip())
    _list(revision, _Checkout(root, _in(root), revision.commit))
    return revision


def commits_between(file: Path, span: str, most: int) -> dict[str, str]:
    """Map each commit of `A..B` to its short hash: A, then B's first-parent history, oldest first.

    Raises ValueError.
    """
    first, _, last = span.partition("..")
    if last.startswith("."):
        raise ValueError(f"'{span}' has three dots. Write a range as A..B")
    start, end = (open_revision(file, rev or "HEAD") for rev in (first, last))
    log = *_in(start.root), "rev-list", "--no-commit-header", "--format=%H %h", "--first-parent"
    listing = run_git(*log, f"--max-count={most}", f"{start.commit}..{end.commit}")
    later = listing.stdout.splitlines()
    if not later:
        raise ValueError(f"'{span}' has no commits. Name the earlier one first")
    if len(later) >= most:
        raise ValueError(f"a range has at most {most} commits, and '{span}' has more. Split it")
    lines = [run_git(*log, "--max-count=1", start.commit).stdout, *reversed(later)]
    return {words[0]: words[1] for words in (line.decode().split() for line in lines)}


def _list(revision: Revision, checkout: _Checkout) -> bool:
    """Add a checkout's files, with submodules, to `revision`. False if git lacks the commit."""
    listing = run_git(*checkout.git, "ls-tree", "-r", "-z", "--full-tree", checkout.commit)
    for line in filter(None, listing.stdout.split(b"\0")):
        entry, _, name = line.partition(b"\t")
        (mode, _, commit), path = entry.split(), checkout.folder / os.fsdecode(name)
        if mode == _LINK:
            revision.links.add(path)
        if mode != _SUBMODULE:
            revision.files[path] = checkout
            continue
        # A submodule that has been removed or moved keeps its objects in its parent's .git/modules.
        where = (
            "rev-parse",
            "--path-format=absolute",
            "--git-path",
            f"modules/{os.fsdecode(name)}",
        )
        kept = os.fsdecode(run_git(*checkout.git, *where).stdout).strip()
        stores = (("--git-dir", store, "--work-tree", ".") for store in (f"{path}/.git", kept))
        if not any(_list(revision, _Checkout(path, git, commit.decode())) for git in stores):
            revision.unfetched.add(path)
    return not listing.returncode


def _upward(path: Path) -> list[Path]:
    return [path, *path.parents]


def _normal(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _in(folder: Path) -> tuple[str, str]:
    return "-C", str(folder)
