"""Where a variant's files are read from: the disk, or a git revision."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.errors import InputError, MissingError

MAX_FILE_BYTES = 256 << 20


class Disk:
    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def is_dir(self, path: Path) -> bool:
        return os.path.isdir(path)

    def read(self, path: Path) -> bytes:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{path}: a frozen file is at most {MAX_FILE_BYTES >> 20} MiB.")
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


@dataclass(frozen=True)
class Revision(Disk):
    """A repository as one commit has it. What lies outside the repository comes from the disk."""

    root: Path
    commit: str
    files: frozenset[Path]

    def is_file(self, path: Path) -> bool:
        return _normal(path) in self.files if self._holds(path) else super().is_file(path)

    def is_dir(self, path: Path) -> bool:
        if not self._holds(path):
            return super().is_dir(path)
        return any(_normal(path) in file.parents for file in self.files)

    def read(self, path: Path) -> bytes:
        if not self._holds(path):
            return super().read(path)
        name = f"{self.commit}:{_normal(path).relative_to(self.root).as_posix()}\n"
        answer = _git(
            self.root, "cat-file", "--batch", "--follow-symlinks", given=os.fsencode(name)
        )
        header, _, data = (answer or b"").partition(b"\n")
        if header.split()[1:2] != [b"blob"]:
            raise InputError(f"{path}: the commit {self.commit[:12]} has no such file.")
        return data[:-1]

    def _holds(self, path: Path) -> bool:
        return _normal(path).is_relative_to(self.root)


def open_revision(file: Path, rev: str) -> Revision:
    """Of the repository that holds `file`, or once did. Raises ValueError, with the remedy."""
    file = _normal(file)
    folder = next(parent for parent in file.parents if parent.is_dir())
    up = _git(folder, "rev-parse", "--show-cdup")
    if up is None:
        raise ValueError(f"{file.name} is in no git repository. Commit it, or remove `rev`")
    commit = _git(folder, "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}")
    if commit is None:
        raise ValueError(f"git knows no revision '{rev}'. Fetch it; in CI, try origin/{rev}")
    root, name = _normal(folder / os.fsdecode(up).strip()), commit.decode().strip()
    listing = _git(root, "ls-tree", "-r", "-z", "--name-only", name) or b""
    return Revision(root, name, frozenset(root / os.fsdecode(n) for n in listing.split(b"\0") if n))


def _normal(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=given, capture_output=True)
    except FileNotFoundError:
        raise MissingError("`rev` needs git, which is not installed.") from None
    return None if done.returncode else done.stdout
