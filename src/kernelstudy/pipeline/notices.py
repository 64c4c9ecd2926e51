"""What a reader must know beside a run's figures: when they were measured, and of what."""

from datetime import datetime

from kernelstudy.model.provenance import Identity
from kernelstudy.pipeline.job import Job


def notices(job: Job) -> list[str]:
    """Sentences that serve both the terminal and Markdown."""
    return [*_age(job), *_same_sources(job.run.provenance().identity)]


def _age(job: Job) -> list[str]:
    if not job.stored_rounds:
        return []
    rounds = job.reported_rounds()
    started = min(job.run.record("reported", *each).started for each in rounds if each[1] == 0)
    date = f"{datetime.fromisoformat(started):%Y-%m-%d %H:%M} UTC"
    if job.stored_rounds < len(rounds):
        return [
            f"Partly measured earlier: {job.stored_rounds} of these {len(rounds)} rounds are from "
            f"a command that began them on {date}."
        ]
    return [f"Not measured now: this is the stored result of {date}. `--again` measures anew."]


def _same_sources(identity: Identity) -> list[str]:
    plan = identity.plan
    return [
        f"`{a}` and `{b}` have the same sources, so `{a}/{b}` shows no change between revisions."
        for a, b in plan.compare
        if plan.variant(a).rev != plan.variant(b).rev
        and _made_from(identity, a) == _made_from(identity, b)
    ]


def _made_from(identity: Identity, variant: str) -> list[str]:
    frozen = (h for name, h in identity.sources.items() if name.startswith(f"variants/{variant}/"))
    loaded = (
        version for key, version in identity.versions.items() if key.endswith(f" of {variant}")
    )
    return sorted([*frozen, *loaded])
