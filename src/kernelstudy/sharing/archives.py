"""Pack a run into one small tar.xz file, and restore it.

Most of a run's files are gzipped, and xz cannot shrink those further. So an archive holds them
uncompressed, and leaves out samples.csv, which is derived from raw/. The run's hashes check both
when they are restored. An older run (`rules.gzip` 1) hashed the compressed bytes, which only the
classic zlib, and not zlib-ng, can make again.
"""

import gzip
import io
import lzma
import tarfile
import zlib
from functools import cache
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, MissingError
from kernelstudy.base.files import gzipped
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.model.provenance import Provenance
from kernelstudy.store.folder import AUDIT, PROVENANCE, SAMPLES, RunFolder, is_hashed_inflated
from kernelstudy.store.run import Run, read_run, samples_csv

SUFFIX = ".tar.xz"
_GZIP = ".gz"
_XZ_FOR_TEXT = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 32 << 20, "lc": 4, "pb": 0}]
# A gzip header's tenth byte names an operating system. Python writes 3 (Unix), 19 (macOS) or 255
# (unknown), depending on its version, so each is tried to match the stored hash.
_SYSTEM_BYTE, _SYSTEMS = 9, (3, 19, 255)
_CLASSIC_CRC = 4148594527


def archive_of(folder: Path) -> Path:
    """The path <run>.tar.xz beside a run's folder. The file need not exist."""
    return folder.parent / f"{folder.name}{SUFFIX}"


def place_of(provenance: Provenance) -> str:
    """The path <study>/<run>, used under provenance/ for a run, and reports/ for its report."""
    return f"{provenance.identity.plan.name}/{provenance.run}"


def shared_names(run: Run) -> list[str]:
    """The files of a run that go into an archive or a bundle: all but outputs/."""
    audit = [AUDIT] if (run.folder.path / AUDIT).exists() else []
    return [PROVENANCE, *run.provenance.files, *audit]


def packed(run: Run) -> bytes:
    """Pack an audited run, and return the bytes of its tar.xz file.

    A .gz file stays compressed if `restore` could not gzip it again to match its hash.
    """
    members, names = {}, shared_names(run)
    for name in names:
        data, plain_name = (run.folder.path / name).read_bytes(), name.removesuffix(_GZIP)
        if plain_name not in names and (
            is_hashed_inflated(name, run.plan.rules) or _is_classic_gzip(data)
        ):
            name, data = plain_name, gzip.decompress(data)
        if not (name == SAMPLES and run.records and data == samples_csv(run)):
            members[name] = data
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
        for name, data in sorted(members.items()):
            member = tarfile.TarInfo(f"provenance/{place_of(run.provenance)}/{name}")
            member.size = len(data)  # mtime stays 0, so the archive is reproducible
            archive.addfile(member, io.BytesIO(data))
    return lzma.compress(tar.getvalue(), filters=_XZ_FOR_TEXT)


def restore(folder: RunFolder) -> None:
    """Gzip the files that `packed` decompressed, and rebuild samples.csv. The audit checks both."""
    provenance = folder.provenance()
    for name in folder.evidence_files():
        _deflate(folder.path / name, name, provenance)
    samples = [name for name in (SAMPLES, SAMPLES + _GZIP) if name in provenance.files]
    if samples and not (folder.path / samples[0]).exists():
        try:
            (folder.path / SAMPLES).write_bytes(samples_csv(read_run(folder)))
        except (LookupError, ValueError):
            raise EvidenceError(f"{SAMPLES}: does not follow from the raw records") from None
        _deflate(folder.path / SAMPLES, SAMPLES, provenance)


def _deflate(file: Path, name: str, provenance: Provenance) -> None:
    """Gzip a file again, if the run lists it only in its gzipped form."""
    if name in provenance.files or not (digest := provenance.files.get(name + _GZIP)):
        return
    if is_hashed_inflated(name + _GZIP, provenance.identity.plan.rules):
        data = gzipped(file.read_bytes())
    elif _zlib_is_classic():
        forms = _gzip_forms(file.read_bytes())
        data = next((form for form in forms if bytes_hash(form) == digest), forms[0])
    else:
        raise MissingError(
            f"This Python's zlib ({zlib.ZLIB_RUNTIME_VERSION}) cannot give this older run's files "
            "their original bytes. Use a Python with the classic zlib, as from conda or uv."
        )
    if (target := Path(f"{file}{_GZIP}")).exists():
        raise EvidenceError(f"holds {name} twice")
    file.unlink()
    target.write_bytes(data)


def _is_classic_gzip(data: bytes) -> bool:
    """Whether decompressing `data` and gzipping it with the classic zlib gives the same bytes."""
    try:
        return _zlib_is_classic() and data in _gzip_forms(gzip.decompress(data))
    except (OSError, EOFError, zlib.error):
        return False


def _gzip_forms(plain: bytes) -> list[bytes]:
    data = gzip.compress(plain, mtime=0)
    return [data[:_SYSTEM_BYTE] + bytes([system]) + data[_SYSTEM_BYTE + 1 :] for system in _SYSTEMS]


@cache
def _zlib_is_classic() -> bool:
    """Whether this Python has the classic zlib, and not zlib-ng, which gives other bytes."""
    probe = b",".join(b"%d" % (number**2 % 9973) for number in range(20_000))
    return zlib.crc32(zlib.compress(probe, 9)) == _CLASSIC_CRC
