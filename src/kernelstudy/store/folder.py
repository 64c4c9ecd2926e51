"""The layout of a run folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_json
from kernelstudy.model.provenance import Provenance
from kernelstudy.model.records import Phase, Record

PROVENANCE, SUMMARY, AUDIT, SAMPLES = "provenance.json", "summary.json", "audit.json", "samples.csv"
SOURCES, CODE, RAW, OUTPUTS = "sources", "code", "raw", "outputs"
STUDY_FILE = "study.yaml"
IGNORE, IGNORE_ALL = ".gitignore", b"*\n"
PLAIN_CSV_BYTES = 2 << 20  # a larger one is compressed
_OUTSIDE_DIGEST = (PROVENANCE, AUDIT, IGNORE)
_MAX_FILES = 200_000


def record_name(phase: Phase, shard: int, round: int) -> str:
    return f"{RAW}/{phase}-s{shard:03}-r{round:03}.json.gz"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def provenance(self) -> Provenance:
        return read_json(self.path / PROVENANCE, Provenance)

    def record(self, phase: Phase, shard: int, round: int = 0) -> Record:
        name = record_name(phase, shard, round)
        return read_json(self.path / name, Record, name)

    def output_file(self, output_hash: str) -> Path:
        return self.path / OUTPUTS / f"{output_hash}.bin"

    def evidence_files(self) -> list[str]:
        """Every file that the digest covers. Follows no link, and refuses one."""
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
