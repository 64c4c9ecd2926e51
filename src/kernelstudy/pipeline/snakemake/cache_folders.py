"""Give libraries a place for their caches if HOME is unusable, as under `docker run --user`."""

import getpass
import os

from kernelstudy.pipeline.job import STATE, WorkFolder

_FOLDERS = {
    "XDG_CACHE_HOME": "",  # for Snakemake, and for torch's extensions
    "MPLCONFIGDIR": "matplotlib",
    "TRITON_HOME": "",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
}


def cache_settings(job: WorkFolder) -> dict[str, str]:
    """The environment variables that move the caches, for Snakemake's jobs.

    HOME itself is not changed, since the user's Python packages may be there.
    """
    settings = {}
    home = os.path.expanduser("~")
    if not (os.path.isdir(home) and os.access(home, os.W_OK)):
        cache = job.out / STATE / ".cache"
        settings = {name: str(cache / folder) for name, folder in _FOLDERS.items()}
    try:
        getpass.getuser()
    except (KeyError, OSError):  # Snakemake and Inductor name their folders after the user
        settings["LOGNAME"] = f"uid{os.getuid()}"
    return {name: value for name, value in settings.items() if not os.environ.get(name)}
