"""Run a study and read a run from Python."""

import csv
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.shipped import find_study
from kernelstudy.pipeline.protocols import adjusted
from kernelstudy.pipeline.running import run_snapshot
from kernelstudy.pipeline.terminal.notices import notices
from kernelstudy.pipeline.terminal.progress import say
from kernelstudy.report.formats.spreadsheet import Row, summary_rows
from kernelstudy.report.tables.whole_step import Prediction, predictions
from kernelstudy.sharing.bundles import open_run, unpacked
from kernelstudy.store.folder import SAMPLES
from kernelstudy.store.imported.samples import true_name
from kernelstudy.study.freezing.snapshot import Snapshot, take_snapshot

__all__ = ["Results", "Row", "Sample", "load_run", "run_study"]
_DICT = "the study"  # replaces a file name in errors, for a study given as a dict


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
    failures: tuple[str, ...]  # a message for each variant that was wrong or crashed
    summary: list[Row] = field(repr=False)
    # A model's predicted step time; empty unless the study sets `step_shares`.
    predictions: list[Prediction] = field(repr=False)

    def samples(self) -> list[Sample]:
        with unpacked(self.path) as (folder, _):
            plain = folder / SAMPLES
            opener, file = (open, plain) if plain.exists() else (gzip.open, f"{plain}.gz")
            with opener(file, "rt", encoding="utf-8", newline="") as stream:
                return [_sample(row) for row in csv.DictReader(stream)]


def run_study(
    study: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] = ".",
    *,
    quick: bool = False,
    rounds: int | None = None,
    again: bool = False,
    snakemake: Sequence[str] = (),
    describe_with: str | None = None,
) -> Results:
    """Run a study, as `kernelstudy run` does. A failed variant is in `failures`, not raised."""
    snapshot = adjusted(_snapshot(study), quick, rounds)
    job = run_snapshot(snapshot, Path(out), again, snakemake, describe_with)
    say("")
    if not job.sealed:
        raise InputError(f"the options {list(snakemake)} stopped Snakemake short of a result.")
    for notice in notices(job):
        print(notice)
    return load_run(job.run.path)


def _snapshot(study: str | PathLike[str] | Mapping[str, Any]) -> Snapshot:
    if not isinstance(study, Mapping):
        return take_snapshot(find_study(fspath(study)))
    try:
        # JSON is valid YAML, which the study's parser reads.
        text = json.dumps(dict(study), ensure_ascii=False, indent=1, default=_plain)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_DICT}: {error}.") from None
    try:
        return take_snapshot(Path(_DICT), text)
    except InputError as error:  # drop line numbers: the caller never saw this text
        raise InputError(re.sub(rf"{_DICT}:\d+", _DICT, str(error))) from None


def _plain(value: object) -> object:
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, np.generic | np.ndarray | range):
        return np.asarray(value).tolist()
    remedy = "Name it as 'file.py:function', or use bench()" if callable(value) else "Convert it"
    raise TypeError(f"a study holds text, numbers, lists and dicts, not {value!r:.80}. {remedy}")


def load_run(path: str | PathLike[str]) -> Results:
    """Audit a run's folder, archive or bundle, and give the statistics that the audit computed."""
    with open_run(Path(path)) as opened:
        audited = opened.audited
    audit, plan = audited.audit, audited.run.plan
    rows = list(summary_rows(plan, audited.summary))
    figures = rows, predictions(plan, audited.summary)
    return Results(Path(path).absolute(), audit.digest, plan.quick, audit.failures, *figures)


def _sample(row: dict[str, str]) -> Sample:
    return Sample(
        case=true_name(row["case"]),
        variant=true_name(row["variant"]),
        round=int(row["round"]),
        block=int(row["block"]),
        position=int(row["position"]) if row["position"] else None,
        sample=int(row["sample"]),
        calls=int(row["calls"]) if row["calls"] else None,
        time_us=float(row["time_us"]),
    )
