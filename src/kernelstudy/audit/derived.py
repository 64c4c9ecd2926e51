"""Check that samples.csv and summary.json follow from the raw records."""

from dataclasses import fields, is_dataclass
from itertools import zip_longest
from typing import Any

from kernelstudy.audit.records import require
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_bytes, read_json
from kernelstudy.method.summary import Comparison, Summary
from kernelstudy.store.folder import SAMPLES, SUMMARY
from kernelstudy.store.run import Run, sample_lines

_LINE_BYTES = 400


def check_samples(run: Run, count: int) -> None:
    names = [name for name in (SAMPLES, f"{SAMPLES}.gz") if name in run.provenance.files]
    require(len(names) == 1, SAMPLES, "must be there once, plain or compressed")
    data = read_bytes(run.folder.path / names[0], (count + 1) * _LINE_BYTES)
    lines = zip_longest(data.decode(errors="replace").splitlines(), sample_lines(run))
    for number, (found, wanted) in enumerate(lines, 1):
        if found != wanted:
            raise EvidenceError(
                f"{names[0]}:{number}: has {(found or 'nothing')[:200]}, "
                f"where the raw records give {wanted or 'nothing'}"
            )


def check_summary(run: Run, computed: Summary) -> None:
    """Compare summary.json with `computed`. It may lack a field that a later release added."""
    read_json(run.folder.path / SUMMARY, Summary)
    stored = read_json(run.folder.path / SUMMARY, dict)
    _same(stored["run"], computed.run, "the run")
    _same(len(stored["cases"]), len(computed.cases), "the number of cases")
    for found, wanted in zip(stored["cases"], computed.cases, strict=True):
        _compare(found, wanted, wanted.case)


def _compare(found: Any, wanted: Any, what: str) -> None:
    """Compare the stored JSON `found` with the recomputed `wanted`, recursively."""
    if isinstance(wanted, Comparison):
        what = f"{wanted.numerator}/{wanted.denominator}".join(what.rsplit("comparisons", 1))
    if is_dataclass(wanted) and found is not None:
        # The wording of a note or a `why` may change between releases. Reports recompute both.
        for name in (field.name for field in fields(wanted) if field.name not in ("note", "why")):
            if name in found:
                _compare(found[name], getattr(wanted, name), f"{what}: {name}")
    elif isinstance(wanted, dict):
        for name in sorted({*found, *wanted}):
            _compare(found.get(name), wanted.get(name), f"{what} of {name}")
    elif isinstance(wanted, tuple):
        _same(len(found), len(wanted), f"{what}: their number")
        for pair in zip(found, wanted, strict=True):
            _compare(*pair, what)
    else:
        _same(found, wanted, what)


def _same(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise EvidenceError(f"{SUMMARY}: {what} is {found}, where the raw records give {wanted}")
