"""samples.csv and summary.json are what the raw records give."""

from dataclasses import fields
from itertools import zip_longest

from kernelstudy.audit.plan import require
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
    stored = read_json(run.folder.path / SUMMARY, Summary)
    _same(stored.run, computed.run, "the run")
    _same(len(stored.cases), len(computed.cases), "the number of cases")
    for found, wanted in zip(stored.cases, computed.cases, strict=True):
        _same(found.case, wanted.case, "a case")
        for name in sorted({*found.times_us, *wanted.times_us}):
            times = found.times_us.get(name), wanted.times_us.get(name)
            _same(*times, f"{wanted.case}: the median of {name}")
        _same(found.control_ratio, wanted.control_ratio, f"{wanted.case}: control_ratio")
        _same(len(found.sweeps), len(wanted.sweeps), f"{wanted.case}: its sweeps")
        for stored_sweep, sweep in zip(found.sweeps, wanted.sweeps, strict=True):
            what = f"{wanted.case}: {sweep.variant}"
            _same(stored_sweep.winner, sweep.winner, f"{what}: the winner")
            for pair in zip_longest(stored_sweep.tried, sweep.tried):
                _same(*pair, f"{what}: an estimate")
        _same(len(found.comparisons), len(wanted.comparisons), f"{wanted.case}: its comparisons")
        for a, b in zip(found.comparisons, wanted.comparisons, strict=True):
            # A note's wording may change between releases; reports print the recomputed one.
            for name in (field.name for field in fields(Comparison) if field.name != "note"):
                what = f"{wanted.case}: {b.numerator}/{b.denominator}: {name}"
                _same(getattr(a, name), getattr(b, name), what)


def _same(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise EvidenceError(f"{SUMMARY}: {what} is {found}, where the raw records give {wanted}")
