"""Make a run from a CSV file."""

import gzip
import os
import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from kernelstudy.base.errors import EvidenceError, InputError, suggest
from kernelstudy.base.files import read_bytes, write_bytes, write_json
from kernelstudy.base.formats import FORMAT
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.importing.decoding import as_utf8
from kernelstudy.model.provenance import Provenance, now, run_name
from kernelstudy.model.study import NAME, TWIN, Protocol
from kernelstudy.store.folder import (
    IGNORE,
    IGNORE_ALL,
    PLAIN_CSV_BYTES,
    SAMPLES,
    SUMMARY,
    RunFolder,
)
from kernelstudy.store.imported.plan import MAX_CSV_BYTES, identity_of, summary_of
from kernelstudy.store.imported.samples import read_samples, samples_csv
from kernelstudy.store.imported.sheet import open_sheet
from kernelstudy.store.seal import write_provenance


def import_run(
    file: Path,
    compare: Sequence[str],
    out: Path,
    name: str | None = None,
    margin: float = Protocol.margin,
    decimal_mark: str | None = None,
) -> Path:
    """Returns the run's folder. The same samples give the same run, which is written once."""
    name = _name_of(file) if name is None else name
    if not NAME.fullmatch(name):
        raise InputError(
            f"--name {name[:80]}: use up to 64 letters, digits, '-', '_', '+' and '.'."
        )
    if not 0 <= margin < 1:
        raise InputError(f"--margin {margin}: give a fraction below 1, such as 0.02.")
    sides = [side.strip() for text in compare for side in text.split("/")]
    sheet = open_sheet(str(file), as_utf8(str(file), _read(file)))
    samples = read_samples(sheet, sides, decimal_mark)
    pairs = tuple(dict.fromkeys(_pair(text, samples.variants, file) for text in compare))
    data = samples_csv(samples)
    if len(data) > MAX_CSV_BYTES:
        raise InputError(f"{file}: its samples take over {MAX_CSV_BYTES >> 20} MiB. Split it.")
    identity = identity_of(samples, bytes_hash(data), name, pairs, margin)
    run = run_name(identity, 1)
    folder = out / "provenance" / name / run
    if folder.exists():
        return folder
    arriving = folder.with_name(f".{run}.{os.getpid()}")
    created = now()
    try:
        write_bytes(arriving / IGNORE, IGNORE_ALL)
        _write_samples(arriving / SAMPLES, data)
        write_json(arriving / SUMMARY, summary_of(samples, identity.plan, run))
        provenance = Provenance(FORMAT, run, 1, created, identity, None, origin="imported")
        write_provenance(RunFolder(arriving), provenance)
        return arriving.rename(folder)
    finally:
        shutil.rmtree(arriving, ignore_errors=True)


def _write_samples(file: Path, data: bytes) -> None:
    """Gzip's highest level would take longer than all the rest of an import."""
    if len(data) <= PLAIN_CSV_BYTES:
        write_bytes(file, data)
    else:
        write_bytes(file, gzip.compress(data, compresslevel=3, mtime=0))
        file.rename(f"{file}.gz")


def _read(file: Path) -> bytes:
    if not file.is_file():
        raise InputError(f"{file}: no such file. Name a CSV file of samples.")
    try:
        return read_bytes(file.resolve(), MAX_CSV_BYTES, str(file))
    except EvidenceError as error:
        raise InputError(f"{error}.") from None


def _name_of(file: Path) -> str:
    stem = Path(file.name.removesuffix(".gz")).stem
    plain = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.+-]+", "-", plain).strip("_.+-")[:64] or "imported"


def _pair(text: str, variants: Sequence[str], file: Path) -> tuple[str, str]:
    known = {name.casefold(): name for name in variants if name != TWIN}
    # A variant's own name may hold a slash.
    splits = [(text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer("/", text)]
    if not splits:
        raise InputError(
            f"--compare {text}: is not a comparison. Write A/B, for A's time over B's."
        )
    sides = max(splits, key=lambda sides: sum(side.casefold() in known for side in sides))
    for side in sides:
        if side == TWIN:
            raise InputError(f"--compare {text}: '{TWIN}' is reserved for the control. Rename it.")
        if side.casefold() not in known:
            remedy = suggest(side, list(known.values())[:100])
            raise InputError(f"{file}: has no variant '{side}' to compare. {remedy}")
    numerator, denominator = (known[side.casefold()] for side in sides)
    if numerator == denominator:
        raise InputError(f"--compare {text}: has one side twice. Name two variants.")
    return numerator, denominator
