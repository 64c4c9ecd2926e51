"""Add to a run the spare files that its variants open.

A spare file lies beside the sources, but no import or include leads to it, so it is stored only if
it turns out to be used. See study/freezing/working_copy.py.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.file_watch import watching
from kernelstudy.base.files import write_json
from kernelstudy.base.hashing import bytes_hash, file_hash
from kernelstudy.pipeline.job import Job
from kernelstudy.store.folder import PROVENANCE, SOURCES
from kernelstudy.study.freezing.home_paths import marked
from kernelstudy.study.freezing.working_copy import may_be_kept, write_tree


@contextmanager
def noting_opened(job: Job) -> Iterator[None]:
    """Note which spare files are opened within this context.

    Each gets a marker file of its own, since several jobs may do this at once.
    """
    unseen = {job.sources / name: name for name in job.setup.spares if not _was_opened(job, name)}
    if not unseen:
        yield
        return
    with watching(list(unseen)) as opened:
        yield
    mark_opened(job, (unseen[file] for file in opened))


def mark_opened(job: Job, names: Iterable[str]) -> None:
    write_tree(job.work / "opened", {_mark(name): b"" for name in names})


def keep_opened(job: Job) -> None:
    """Copy the opened spare files into the run. For a private file, record only its hash."""
    opened = {name: digest for name, digest in job.setup.spares.items() if _was_opened(job, name)}
    for name, digest in opened.items():
        if file_hash(job.sources / name) != digest:
            raise EvidenceError(
                f"{(job.sources / name).resolve()}: changed during the run. "
                "Run the command again, and leave the file as it is meanwhile."
            )
    provenance = job.run.provenance()
    new = [name for name in opened if name not in provenance.identity.sources]
    kept = {n: marked((job.sources / n).read_bytes()) for n in new if may_be_kept(job.sources, n)}
    write_tree(job.run.path / SOURCES, kept)
    provenance = replace(
        provenance,
        opened={name: bytes_hash(data) for name, data in kept.items()},
        withheld={name: opened[name] for name in new if name not in kept},
    )
    write_json(job.run.path / PROVENANCE, provenance)


def remove_working_copy(job: Job) -> None:
    shutil.rmtree(job.working_copy, ignore_errors=True)


def _was_opened(job: Job, name: str) -> bool:
    return (job.work / "opened" / _mark(name)).exists()


def _mark(name: str) -> str:
    return bytes_hash(name.encode(errors="surrogateescape"))
