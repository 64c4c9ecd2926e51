"""The layout of a run folder."""

import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import MAX_JSON_BYTES, read_bytes, read_json
from kernelstudy.base.hashing import bytes_hash, file_hash
from kernelstudy.model.provenance import Provenance
from kernelstudy.model.records import CODE as CODE
from kernelstudy.model.records import OUTPUTS as OUTPUTS
from kernelstudy.model.records import Phase, Record
from kernelstudy.model.rules import Rules
from kernelstudy.store.format1.problems import described

MAX_FILE_BYTES = 256 << 20  # the audit refuses a run that has a larger file
PROVENANCE, SUMMARY, AUDIT, SAMPLES = "provenance.json", "summary.json", "audit.json", "samples.csv"
SOURCES, RAW = "sources", "raw"
STUDY_FILE = "study.yaml"
IGNORE, IGNORE_ALL = ".gitignore", b"*\n"
PLAIN_CSV_BYTES = 2 << 20  # a larger samples.csv is gzipped
_OUTSIDE_DIGEST = (PROVENANCE, AUDIT, IGNORE)
_MAX_FILES, _PIECE_BYTES = 200_000, 1 << 20
# `hash_of` refuses a large .gz file that expands more than this many times, as a decompression
# bomb. A real samples.csv.gz expands about 10 times.
_MOST_INFLATION = 50


def record_name(phase: Phase, shard: int, round: int) -> str:
    return f"{RAW}/{phase}-s{shard:03}-r{round:03}.json.gz"


def is_hashed_inflated(name: str, rules: Rules) -> bool:
    """Whether the run hashes this file's uncompressed contents, and not its bytes.

    Builds of zlib compress to different bytes, so a .gz that kernelstudy wrote is hashed
    uncompressed. A .gz under sources/ is the user's own file, and keeps the hash of its bytes.
    """
    return rules.gzip >= 2 and name.endswith(".gz") and not name.startswith(f"{SOURCES}/")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def provenance(self) -> Provenance:
        provenance = read_json(self.path / PROVENANCE, Provenance)
        if provenance.format > 1:
            return provenance
        try:
            return described(provenance, read_json(self.path / PROVENANCE, dict))
        except msgspec.ValidationError as error:
            raise EvidenceError(f"{PROVENANCE}: is truncated or malformed: {error}") from None

    def record(self, phase: Phase, shard: int, round: int = 0) -> Record:
        name = record_name(phase, shard, round)
        return read_json(self.path / name, Record, name)

    def whole(
        self, name: str, size_bytes: int, hashed: Callable[[bytes], str] = bytes_hash
    ) -> bytes | None:
        """Read and verify a file under outputs/, whose name is its hash. None if it is absent."""
        if not re.fullmatch(r"[0-9a-f]{64}\.[a-z]+", name):
            raise EvidenceError("its output's hash is malformed")
        if not (file := self.path / OUTPUTS / name).exists():
            return None
        data = read_bytes(file, size_bytes, f"{OUTPUTS}/{name}")
        if len(data) != size_bytes or hashed(data) != file.stem:
            raise EvidenceError(f"{OUTPUTS}/{name}: has changed since it was recorded")
        return data

    def hash_of(self, name: str, rules: Rules) -> str:
        """The hash that provenance.json lists for one of the run's files."""
        file, digest = self.path / name, hashlib.sha256()
        if not is_hashed_inflated(name, rules):
            return file_hash(file)
        limit_bytes = max(2 * MAX_JSON_BYTES, _MOST_INFLATION * file.stat().st_size)
        try:
            with gzip.open(file) as stream:
                while piece := stream.read(_PIECE_BYTES):
                    digest.update(piece)
                    if stream.tell() > limit_bytes:
                        raise EvidenceError(
                            f"{name}: is larger than the {limit_bytes} bytes that it can be"
                        )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise EvidenceError(f"{name}: is truncated or unreadable: {error}") from None
        return digest.hexdigest()

    def whole_files(self) -> list[Path]:
        return sorted((self.path / OUTPUTS).glob("[0-9a-f]*.*"))

    def evidence_files(self) -> list[str]:
        """Every file whose hash provenance.json lists. A symlink or a device is an error."""
        names, pending = [], [self.path]
        while pending:
            for entry in os.scandir(pending.pop()):
                name = Path(entry.path).relative_to(self.path).as_posix()
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
                elif not entry.is_file(follow_symlinks=False):
                    raise EvidenceError(f"{name}: is a link or a device, which a run never holds")
                elif name not in _OUTSIDE_DIGEST and not name.startswith(f"{OUTPUTS}/"):
                    names.append(name)
                if len(names) + len(pending) > _MAX_FILES:
                    raise EvidenceError(f"{name}: a run holds at most {_MAX_FILES} files")
        return sorted(name for name in names if not name.endswith(".DS_Store"))
