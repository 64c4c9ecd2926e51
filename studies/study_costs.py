"""What a study costs, from its command to its report: python studies/study_costs.py [--gpu]

It times a small study of two torch variants, in imports of torch. With --gpu it times a study of
one case of rmsnorm at 16384x4096 in bfloat16 instead. Each is run once before it is timed, which
fills the caches of Python and of the compilers. Every run has a new output folder.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

KERNELS = """\
import torch
import torch.nn.functional as F


def plain(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, True) + 1e-6) * w


def fused(x, w):
    return F.rms_norm(x, w.shape, w, 1e-6)
"""
SMALL = """\
name: small
ops: [rmsnorm]
shapes: [64x1025]
scalars: {eps: 1e-6}
variants:
  plain: {python: kernels.py:plain}
  fused: {python: kernels.py:fused}
compare: [plain/fused]
protocol: {rounds: 6}
"""
LARGE = """\
name: large
device: cuda
ops: [rmsnorm]
shapes: [16384x4096]
dtypes: [bfloat16]
variants:
  ours: {kernel: triton}
  torch: {baseline: torch}
compare: [ours/torch]
protocol: {rounds: 6}
"""


def seconds_of(*arguments: str | Path) -> float:
    """Of a new Python process."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def stages(out: Path) -> str:
    """When each stage started and ended, in seconds from the first, as its log has it."""
    spans = []
    for log in out.glob(".kernelstudy/*/*/logs/**/*.log"):
        notes = [line.partition(" ") for line in log.read_text().splitlines()]
        ends = [(at, said) for at, _, said in notes if said.startswith(("Started:", "Finished."))]
        if ends:
            name = ends[0][1].removeprefix("Started: ")
            spans.append((*(datetime.fromisoformat(ends[i][0]) for i in (0, -1)), name))
    first = min(spans)[0]
    return ", ".join(
        f"{name} {(start - first).seconds}-{(end - first).seconds}"
        for start, end, name in sorted(spans)
    )


def measure(text: str, repeats: int) -> None:
    import_s = statistics.median(seconds_of("-c", "import torch") for _ in range(3))
    print(f"importing torch: {import_s:.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.yaml")
        study.write_text(text)
        study.with_name("kernels.py").write_text(KERNELS)
        for repeat in range(1 + repeats):
            out = Path(folder, f"out{repeat}")
            seconds = seconds_of("-m", "kernelstudy", "run", study, "--out", out)
            label = f"run {repeat}" if repeat else "filling the caches"
            print(f"{label}: {seconds:.1f} s, or {seconds / import_s:.1f} imports of torch")
            print(f"  {stages(out)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="time the large case on a CUDA GPU")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs (default: 2)")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    measure(LARGE if options.gpu else SMALL, options.repeats)
