"""provenance.json: what a run is made from, and the hash of every file in it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from kernelstudy.base.git import GitState
from kernelstudy.base.hashing import document_hash
from kernelstudy.model.records import Build, Machine
from kernelstudy.model.study import Study


@dataclass(frozen=True)
class Identity:
    """Everything that is hashed to give a run's name."""

    plan: Study  # its paths are relative to the run's sources/
    sources: dict[str, str]  # the hash of each file under sources/
    measuring_code: str  # a hash of kernelstudy's own code
    versions: dict[str, str]
    machine: Machine
    environment: dict[str, str]  # the environment variables that kernelstudy sets for each round
    # Tells apart runs that are otherwise equal. For a study, it is a hash of the random bytes in
    # the output folder's .mark file, the study's secrets, and the files that the run may not store.
    mark: str


@dataclass(frozen=True)
class Provenance:
    format: int
    run: str
    repeat: int
    created: str
    identity: Identity
    git: GitState | None  # of the repository that holds the study
    origin: Literal["measured", "imported", "live"] = "measured"
    holds_values: bool = True  # False if a `bench` run was saved without tensor values
    one_worker: bool = False  # `judge` timed all rounds in one process, not a new one for each
    # The rest is filled in when the last round is done.
    builds: dict[str, dict[str, Build]] = field(default_factory=dict)  # by case and variant
    inputs: dict[str, list[str]] = field(default_factory=dict)  # by case
    files: dict[str, str] = field(default_factory=dict)
    # Hashes of further files that variants opened. The `opened` ones are copied under sources/, and
    # the `withheld` ones are not.
    opened: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    digest: str = ""

    @property
    def used_files(self) -> dict[str, str]:
        """The hash of every file that the run used, by its path under sources/."""
        return self.identity.sources | self.opened | self.withheld

    def source_hash(self, variant: str) -> str:
        """A hash of the variant's files and loaded libraries, which ignores their paths."""
        files, versions = self.used_files.items(), self.identity.versions.items()
        own = (digest for name, digest in files if name.startswith(f"variants/{variant}/"))
        loaded = (version for key, version in versions if key.endswith(f" of {variant}"))
        return document_hash(sorted([*own, *loaded]))[:12]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def run_name(identity: Any, repeat: int) -> str:
    """The run's name: a hash of `identity`, and the number of the repeat.

    For a stored run, pass the identity as parsed JSON. An `Identity` would add the defaults of
    newer fields, and so change the hash.
    """
    return repeat_name(document_hash(identity)[:12], repeat)


def repeat_name(run: str, repeat: int) -> str:
    first = run.partition("-")[0]
    return first if repeat == 1 else f"{first}-{repeat}"


def digest_of(document: dict[str, Any]) -> str:
    return document_hash({key: value for key, value in document.items() if key != "digest"})
