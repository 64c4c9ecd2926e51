"""Warn if a run's figures come from an earlier command, or compare two identical revisions."""

from datetime import datetime

from kernelstudy.model.provenance import Provenance
from kernelstudy.pipeline.job import Job


def notices(job: Job) -> list[str]:
    """The notices, worded to read well both in a terminal and as Markdown."""
    return [*_age(job), *_same_sources(job.run.provenance())]


def _age(job: Job) -> list[str]:
    if not job.stored_rounds:
        return []
    rounds = job.reported_rounds()
    started = min(job.run.record("reported", *each).started for each in rounds if each[1] == 0)
    date = f"{datetime.fromisoformat(started):%Y-%m-%d %H:%M} UTC"
    if job.stored_rounds < len(rounds):
        return [
            f"Partly measured earlier: {job.stored_rounds} of these {len(rounds)} rounds came from "
            f"an interrupted command of {date}."
        ]
    return [f"Not measured now: this is the stored result of {date}. Add `--again` to time it."]


def _same_sources(provenance: Provenance) -> list[str]:
    plan = provenance.identity.plan
    return [
        f"`{a}` and `{b}` have the same sources, so `{a}/{b}` shows no change between revisions."
        for a, b in plan.compare
        if plan.variant(a).rev != plan.variant(b).rev
        and provenance.source_hash(a) == provenance.source_hash(b)
    ]
