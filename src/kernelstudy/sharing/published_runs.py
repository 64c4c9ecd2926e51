"""A project's published runs: every archive, and each folder that git does not ignore."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.model.provenance import Provenance
from kernelstudy.report.results import Results
from kernelstudy.sharing.archives import SUFFIX, place_of
from kernelstudy.sharing.bundles import open_run
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, OUTPUTS


@dataclass(frozen=True)
class Published:
    audited: Audited
    path: Path  # its folder or its archive

    @cached_property
    def results(self) -> Results:
        return Results(self.audited.run, self.audited.summary)

    @property
    def place(self) -> str:
        return place_of(self.audited.run.provenance)

    @property
    def archived(self) -> bool:
        return self.path.is_file()


def slot_of(provenance: Provenance) -> tuple[str, ...]:
    """The run's study and kind of machine. Only one run can be published for each such pair.

    For a GPU, the host's CPU does not count.
    """
    machine = provenance.identity.machine
    kind = (machine.gpu,) if machine.gpu else (machine.cpu, machine.architecture, machine.system)
    return provenance.identity.plan.name, *kind


def published_paths(root: Path) -> list[Path]:
    """The folder or archive of every run that git would commit, so that all of them get checked."""
    return sorted(filter(_is_published, root.glob("provenance/*/[!.]*")))


def _is_published(path: Path) -> bool:
    if path.is_dir():
        return not is_ignored(path) and not has_only_leftovers(path)
    return path.name.endswith(SUFFIX)


def has_only_leftovers(folder: Path) -> bool:
    """Whether only outputs/ and dot files remain, as after a git pull that removed the run."""
    return all(path.name == OUTPUTS or path.name.startswith(".") for path in folder.iterdir())


def is_ignored(folder: Path) -> bool:
    file = folder / IGNORE
    return file.is_file() and file.read_bytes().split() == IGNORE_ALL.split()


@contextmanager
def audit_published(root: Path, outputs: bool = True) -> Iterator[list[Published]]:
    with ExitStack() as held:
        found = []
        for path in published_paths(root):
            try:
                run = Published(held.enter_context(open_run(path, outputs)).audited, path)
            except InputError as error:  # it is no run at all
                raise EvidenceError(str(error)) from None
            if f"{path.parent.name}/{path.name.removesuffix(SUFFIX)}" != run.place:
                raise EvidenceError(f"{path}: holds the run {run.place}. Move it there.")
            found.append(run)
        yield found
