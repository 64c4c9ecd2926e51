"""The options that `run` and `judge` pass on to Snakemake."""

import importlib.util
import io
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

from kernelstudy.base import shipped
from kernelstudy.base.errors import InputError, MissingError

_SLURM = str(shipped.PROFILES / "slurm")
_SRUN = ("srun", "--exclusive", "--nodes=1", "--ntasks=1", "--time=5")
_PROFILES = ("--profile", "--workflow-profile")
_OURS = ("--config", "-C", "--directory", "-d", "--snakefile", "-s")
_LOOKING = (
    *("dryrun", "lint", "list_rules", "list_target_rules", "print_compilation"),
    *("dag", "rulegraph", "filegraph", "d3dag", "summary", "detailed_summary"),
    *("list_changes", "list_input_changes", "list_params_changes", "list_untracked"),
)


def snakemake_options(given: Sequence[str]) -> list[str]:
    """Check the options, and make a profile's path absolute: Snakemake starts in another folder."""
    options: list[str] = []
    for word in given:
        name, equals, value = word.partition("=")
        if name in _OURS:
            raise InputError(f"{name}: kernelstudy sets this Snakemake option itself. Remove it.")
        if name in _PROFILES and equals:
            options += [name, _profile(value)]
        else:
            options.append(_profile(word) if options and options[-1] in _PROFILES else word)
    return options


def only_looks(options: Sequence[str]) -> bool:
    """Whether the options make Snakemake run no job, as `--dry-run` and `--dag` do."""
    parsed = _parsed(options)
    return parsed.get("executor") == "dryrun" or any(map(parsed.get, _LOOKING))


def runs_elsewhere(options: Sequence[str]) -> bool:
    """Whether Snakemake would send its jobs to a cluster."""
    return _parsed(options).get("executor") not in (None, "local", "dryrun")


def _parsed(options: Sequence[str]) -> dict[str, object]:
    """Parse the options with Snakemake's own parser, which expands `-np` and reads profiles."""
    if not options:
        return {}
    from snakemake.cli import parse_args  # type: ignore[import-untyped]

    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return dict(vars(parse_args(list(options))[1]))
    except (Exception, SystemExit):  # Snakemake itself will report the bad options
        return {}


def launcher_of(options: Sequence[str], describe_with: str | None) -> list[str]:
    """The command prefix, such as `srun ...`, that runs a program on a node like the timing nodes.

    It is empty if the jobs run on this machine.
    """
    if describe_with is None:
        return list(_SRUN) if _SLURM in options else []
    try:
        return shlex.split(describe_with)
    except ValueError as error:
        raise InputError(
            f"--describe-with cannot be split into words: {error}. Close the quote."
        ) from None


def _profile(name: str) -> str:
    if name != "slurm" or os.path.isfile(os.path.join(name, "config.yaml")):
        return os.path.abspath(name) if os.path.exists(name) else name
    if not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
        raise MissingError("--profile slurm needs Snakemake's plugin: install kernelstudy[slurm].")
    if not shutil.which("sbatch"):
        raise MissingError("--profile slurm needs sbatch. Run the command on a login node.")
    return _SLURM
