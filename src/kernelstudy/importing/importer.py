"""Make a run from a CSV file, or from another tool's JSON."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.decoding import decoded
from kernelstudy.base.errors import InputError
from kernelstudy.base.files import FORMAT, new_folder, read_input, write_bytes
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.importing.comparisons import pairs_of
from kernelstudy.importing.public_names import public_names
from kernelstudy.importing.tools.benchmarks import Benchmark, Place
from kernelstudy.importing.tools.placing import samples_table
from kernelstudy.importing.tools.reading import is_json, read_benchmarks
from kernelstudy.model.provenance import Provenance, now, run_name
from kernelstudy.model.study import NAME, Protocol
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, RunFolder
from kernelstudy.store.imported.plan import MAX_CSV_BYTES, identity_of, summary_of
from kernelstudy.store.imported.samples import read_samples, samples_csv
from kernelstudy.store.imported.sheet import open_sheet
from kernelstudy.store.seal import seal_with

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .xls files start


def import_run(
    files: Sequence[Path],
    compare: Sequence[str],
    out: Path,
    name: str | None = None,
    margin: float = Protocol.margin,
    decimal_mark: str | None = None,
) -> Path:
    """Import the files as a run, and return its folder. The same samples give the same folder."""
    name = _name_of(files[0]) if name is None else name
    if not NAME.fullmatch(name):
        raise InputError(
            f"--name {name[:80]}: use up to 64 letters, digits, '-', '_', '+' and '.'."
        )
    if not 0 <= margin < 1:
        raise InputError(f"--margin {margin}: give a fraction below 1, such as 0.02.")
    label = ", ".join(map(str, files))
    texts = [decoded(_read(file), str(file)).encode() for file in files]
    if len(files) == 1 and not is_json(files[0], texts[0]):
        timed_by, table = "", texts[0]
    else:
        timed_by, benchmarks = _benchmarks(files, texts)
        table, decimal_mark = samples_table(label, benchmarks, compare), "."
    sides = [side.strip() for text in compare for side in text.split("/")]
    samples = read_samples(open_sheet(label, table), sides, decimal_mark)
    pairs = pairs_of(compare, samples.variants, label)
    variants, cases = public_names(samples.variants), public_names(samples.cases)
    samples = replace(samples, variants=list(variants.values()), cases=list(cases.values()))
    pairs = tuple((variants[a], variants[b]) for a, b in pairs)
    data = samples_csv(samples)
    if len(data) > MAX_CSV_BYTES:
        raise InputError(f"{label}: its samples take over {MAX_CSV_BYTES >> 20} MiB. Split it.")
    identity = identity_of(samples, bytes_hash(data), name, pairs, margin, timed_by)
    run = run_name(identity, 1)
    folder = out / "provenance" / name / run
    if folder.exists():
        return folder
    provenance = Provenance(FORMAT, run, 1, now(), identity, None, origin="imported")
    with new_folder(folder) as draft:
        write_bytes(draft / IGNORE, IGNORE_ALL)
        seal_with(RunFolder(draft), provenance, data, summary_of(samples, identity.plan, run))
    return folder


def _benchmarks(files: Sequence[Path], texts: Sequence[bytes]) -> tuple[str, list[Benchmark]]:
    """The tool's name, and its benchmarks. Given several files, each file is one variant."""
    tools, found = set(), []
    for file, text in zip(files, texts, strict=True):
        if not is_json(file, text):
            raise InputError(f"{file}: is not JSON. Join CSV files into one, and import that.")
        tool, benchmarks = read_benchmarks(str(file), text)
        if len(files) == 1:
            return tool, benchmarks
        tools.add(tool)
        if len(tools) > 1:
            raise InputError(
                f"{file}: {' and '.join(sorted(tools))} do not time alike. Import one tool's files."
            )
        if sum(_stem(other).casefold() == _stem(file).casefold() for other in files) > 1:
            raise InputError(f"{file}: two files would be the variant '{_stem(file)}'. Rename one.")
        found += [replace(b, places=[Place(_stem(file), b.name)]) for b in benchmarks]
    return tools.pop(), found


def _read(file: Path) -> bytes:
    data = read_input(file, MAX_CSV_BYTES)
    if data.startswith(_WORKBOOKS):
        raise InputError(f"{file}: is a workbook. Save it as CSV.")
    return data


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _name_of(file: Path) -> str:
    plain = unicodedata.normalize("NFKD", _stem(file)).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.+-]+", "-", plain).strip("_.+-")[:64] or "imported"
