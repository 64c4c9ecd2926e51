"""Run a study and read a run from Python."""

import csv
import gzip
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

from kernelstudy.audit.auditing import Audited, audit_run
from kernelstudy.errors import InputError
from kernelstudy.evidence.folder import SAMPLES
from kernelstudy.evidence.freeze import take_snapshot
from kernelstudy.pipeline.progress import say
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.running import run_snapshot
from kernelstudy.shipped import find_study
from kernelstudy.stats.ratios import Verdict


@dataclass(frozen=True)
class Row:
    """One comparison in one case, with the columns of summary.csv."""

    case: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    boundary: str
    threads: int
    numerator: str
    denominator: str
    numerator_us: float | None
    denominator_us: float | None
    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    round_min: float | None
    round_max: float | None
    wins: int | None
    rounds: int
    control_ratio: float | None
    verdict: Verdict
    note: str


@dataclass(frozen=True, slots=True)
class Sample:
    """One row of samples.csv. An imported run may lack `position` and `calls`."""

    case: str
    variant: str
    round: int
    block: int
    position: int | None
    sample: int
    calls: int | None
    time_us: float


@dataclass(frozen=True)
class Results:
    """A run that has passed its audit."""

    path: Path
    digest: str
    quick: bool
    failures: tuple[str, ...]  # of variants that were wrong or crashed
    summary: list[Row] = field(repr=False)

    def samples(self) -> list[Sample]:
        plain = self.path / SAMPLES
        opener, file = (open, plain) if plain.exists() else (gzip.open, f"{plain}.gz")
        with opener(file, "rt", encoding="utf-8", newline="") as stream:
            return [_sample(row) for row in csv.DictReader(stream)]


def run_study(
    study: str | PathLike[str],
    out: str | PathLike[str] = ".",
    *,
    quick: bool = False,
    rounds: int | None = None,
    again: bool = False,
    snakemake: Sequence[str] = (),
    describe_with: str | None = None,
) -> Results:
    """As `kernelstudy run`, except that a failed variant is a result, and not an error."""
    snapshot = adjusted(take_snapshot(find_study(fspath(study))), quick, rounds)
    job = run_snapshot(snapshot, Path(out), again, snakemake, describe_with)
    say("")
    if not job.sealed:
        raise InputError(f"the options {list(snakemake)} stopped Snakemake short of a result.")
    return load_run(job.run.path)


def load_run(path: str | PathLike[str]) -> Results:
    """Audit a folder provenance/<study>/<run>, and give the statistics that the audit computed."""
    audited = audit_run(Path(path))
    audit, quick = audited.audit, audited.run.plan.quick
    return Results(Path(path).absolute(), audit.digest, quick, audit.failures, [*_rows(audited)])


def _rows(audited: Audited) -> Iterator[Row]:
    for case, summary in zip(audited.run.plan.cases, audited.summary.cases, strict=True):
        for row in summary.comparisons:
            yield Row(
                case=case.id,
                op=case.op,
                shape=case.shape,
                dtype=case.dtype,
                boundary=case.boundary,
                threads=case.threads,
                numerator=row.numerator,
                denominator=row.denominator,
                numerator_us=summary.times_us.get(row.numerator),
                denominator_us=summary.times_us.get(row.denominator),
                ratio=row.ratio,
                ci_low=row.ci_low,
                ci_high=row.ci_high,
                round_min=row.round_min,
                round_max=row.round_max,
                wins=row.wins,
                rounds=len(row.round_ratios),
                control_ratio=summary.control_ratio,
                verdict=row.verdict,
                note=row.note,
            )


def _sample(row: dict[str, str]) -> Sample:
    return Sample(
        case=row["case"],
        variant=row["variant"],
        round=int(row["round"]),
        block=int(row["block"]),
        position=int(row["position"]) if row["position"] else None,
        sample=int(row["sample"]),
        calls=int(row["calls"]) if row["calls"] else None,
        time_us=float(row["time_us"]),
    )
