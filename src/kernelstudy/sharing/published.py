"""Which runs of a project are published. A run's .gitignore, outside its digest, decides."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelstudy.audit.auditing import Audited, audit_run
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.model.provenance import Provenance
from kernelstudy.report.results import Results
from kernelstudy.store.folder import IGNORE, IGNORE_ALL, OUTPUTS

IGNORE_OUTPUTS = b"/outputs/\n"


@dataclass(frozen=True)
class Published:
    audited: Audited

    @cached_property
    def results(self) -> Results:
        return Results(self.audited.run, self.audited.summary)

    @property
    def place(self) -> str:
        return place_of(self.audited.run.provenance)


def place_of(provenance: Provenance) -> str:
    """Of a run under provenance/, and of its report under reports/."""
    return f"{provenance.identity.plan.name}/{provenance.run}"


def slot_of(provenance: Provenance) -> tuple[str, ...]:
    """A study and a kind of machine, of which one run is current. A GPU's host does not count."""
    machine = provenance.identity.machine
    kind = (machine.gpu,) if machine.gpu else (machine.cpu, machine.architecture, machine.system)
    return provenance.identity.plan.name, *kind


def published_folders(root: Path) -> list[Path]:
    """Every run that git would take, so that none is committed unchecked."""
    folders = (path for path in root.glob("provenance/*/[!.]*") if path.is_dir())
    return sorted(folder for folder in folders if not is_ignored(folder) and not _is_husk(folder))


def _is_husk(folder: Path) -> bool:
    """When a pull removes a run, it leaves the files that git never had."""
    return all(path.name == OUTPUTS or path.name.startswith(".") for path in folder.iterdir())


def is_ignored(folder: Path) -> bool:
    file = folder / IGNORE
    return file.is_file() and file.read_bytes().split() == IGNORE_ALL.split()


def audit_published(root: Path) -> list[Published]:
    found = []
    for folder in published_folders(root):
        try:
            published = Published(audit_run(folder))
        except (EvidenceError, InputError) as error:
            raise EvidenceError(f"{folder}: {str(error).removeprefix(f'{folder}: ')}") from None
        if folder != root / "provenance" / published.place:
            raise EvidenceError(f"{folder}: holds the run {published.place}. Move it there.")
        found.append(published)
    return found
