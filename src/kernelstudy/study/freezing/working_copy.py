"""Spare files: a variant may need them, but neither the study nor an import statement names them.

They are the unimported files of the variant's packages, and files that a string in its code could
name. It runs in a working copy that has them all, and the run keeps only those that were opened.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.credentials import credential_line
from kernelstudy.base.git import ignored
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.store.folder import MAX_FILE_BYTES

SOURCE_CODE = re.compile(r"\.(pyi?|[ch](c|h|pp|xx)?|cuh?|in[cl]|ptx|metal|mm?|cl|hip|[sS])$")
# A spare checkpoint is only hashed, since a variant may use just a few of its many tensors.
_WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".npz", ".gguf", ".onnx", ".h5")


@dataclass(frozen=True)
class Spare:
    sha256: str
    content: bytes | Path  # a Path if the file stays in place, and is only hashed


def spare_of(data: bytes) -> Spare:
    return Spare(bytes_hash(data), data)


def staying_in_place(files: Iterable[Path]) -> set[Path]:
    """The spare files that are too private or too large to copy, and so are only linked."""
    # Test both a symlink and its target: the file is private if either is.
    data = {
        file: (file.parent.resolve() / file.name, file.resolve())
        for file in files
        if not SOURCE_CODE.search(file.name)
    }
    hidden = ignored({path for paths in data.values() for path in paths})
    return {
        file
        for file, (link, real) in data.items()
        if hidden & {link, real}
        or any(map(_is_private_name, {file.name, *real.parts} - set(link.parent.parts)))
        or real.stat().st_size > MAX_FILE_BYTES
    }


def _is_private_name(name: str) -> bool:
    return name.startswith(".") or name.endswith(_WEIGHTS)


def may_be_kept(working_copy: Path, name: str) -> bool:
    """Whether an opened spare file may go into the run: it is not private and has no secret."""
    file = working_copy / name
    if file.is_symlink() or any(map(_is_private_name, Path(name).parts)):
        return False
    return credential_line(file.read_bytes(), code=bool(SOURCE_CODE.search(name))) is None


def write_tree(folder: Path, files: Mapping[str, bytes], spares: Mapping[str, Spare] = {}) -> None:
    for name in (*files, *spares):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    # If a name is in both, write the spare: it is the original source, and the entry in `files` has
    # the user's home folder masked.
    for name in files.keys() - spares.keys():
        (folder / name).write_bytes(files[name])
    for name, spare in spares.items():
        if isinstance(spare.content, Path):
            (folder / name).symlink_to(spare.content)
        else:
            (folder / name).write_bytes(spare.content)
            (folder / name).chmod(0o400)
