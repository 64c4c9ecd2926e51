"""Write small studies, and run the command line on them as a user does."""

import csv
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BUILD_CACHE = ROOT / ".build_cache"  # by content, so it may outlive any edit
COMMAND = [sys.executable, "-m", "kernelstudy"]

RMSNORM_CPP = """
#include <math.h>
#include <stdint.h>
extern "C" void rmsnorm(void *const *buffers, const int64_t *dims) {
  const float *x = (const float *)buffers[0], *w = (const float *)buffers[1];
  float *out = (float *)buffers[2];
  for (int64_t row = 0, n = dims[1]; row < dims[0]; ++row, x += n, out += n) {
    float sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += x[i] * x[i];
    const float scale = 1 / sqrtf(sum / n + 1e-5f);
    for (int64_t i = 0; i < n; ++i) out[i] = x[i] * scale * w[i];
  }
}
"""

SMALL_STUDY = """\
name: small
ops: [rmsnorm]
shapes: [17x65]
variants:
  a: {cpp: kernel.cpp:rmsnorm}
  b: {cpp: kernel.cpp:rmsnorm}
compare: [a/b]
protocol: {rounds: 2, blocks: 6, sample_ms: 0.05}
"""


def write_study(folder, text=SMALL_STUDY, **files):
    """Beside kernel.cpp, and other files: `helper_py="..."` writes helper.py."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"kernel_cpp": RMSNORM_CPP, "study_yaml": text, **files}.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(content)
    return folder / "study.yaml"


def kernelstudy(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def git_environment():
    """With an author, and without the user's own git settings."""
    return {name: value for name, value in os.environ.items() if "GIT_" not in name} | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        **{f"GIT_{who}_NAME": "A Reader" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "reader@example.org" for who in ("AUTHOR", "COMMITTER")},
    }


def git(folder, *arguments):
    command = ["git", "-C", folder, *arguments]
    return subprocess.check_output(command, env=git_environment(), text=True).strip()


def runs(out):
    return sorted(path.parent for path in out.glob("provenance/*/*/provenance.json"))


def report_rows(out, name):
    (file,) = out.glob(f"reports/*/*/{name}")
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def summary_rows(out):
    return report_rows(out, "summary.csv")
