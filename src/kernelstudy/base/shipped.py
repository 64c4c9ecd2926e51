"""The paths of the shipped workflow, kernels and studies, in a wheel or in a git checkout."""

from pathlib import Path

from kernelstudy.base.errors import InputError, suggest

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
KERNELS, STUDIES, WORKFLOW = ROOT / "kernels", ROOT / "studies", ROOT / "workflow"
SNAKEFILE, PROFILES = WORKFLOW / "Snakefile", WORKFLOW / "profiles"
SUITE_SNAKEFILE = WORKFLOW / "suite.smk"


def study_names() -> list[str]:
    return sorted(path.stem for path in STUDIES.glob("*.yaml"))


def find_study(text: str) -> Path:
    """Find the study file that a command's argument names.

    `text` is tried in turn as a path, a name under ./studies, a folder with a study.yaml, and the
    name of a shipped study.
    """
    own, shipped = (folder / f"{text}.yaml" for folder in (Path("studies"), STUDIES))
    for path in (Path(text), own, Path(text, "study.yaml"), shipped):
        try:
            if path.is_file():
                return path
        except OSError as error:
            raise InputError(f"{text[:80]}: {error.strerror}") from error
    raise InputError(f"{text}: no such study file or shipped study. {suggest(text, study_names())}")
