"""Put the ratios of `calibration-allocator` beside those of plain loops in new processes."""

import argparse
import statistics
import subprocess
import sys
from functools import cache
from pathlib import Path

from kernelstudy import load_run

_PROCESSES = 3
_FIRST_IMPORTS = {"A short script": "sys", "After importing SciPy": "scipy.stats"}
_LOOP = """
import {first}, statistics, timeit, numpy as np, allocating
x = np.random.default_rng(0).standard_normal({shape}, np.float32)
print(statistics.median(timeit.repeat(lambda: allocating.{variant}(x), number=1, repeat=30)))
"""


@cache
def plain_time_s(variant: str, shape: tuple[int, ...], first: str) -> float:
    command = [sys.executable, "-c", _LOOP.format(variant=variant, shape=shape, first=first)]
    outputs = (
        subprocess.check_output(command, cwd=Path(__file__).parent) for _ in range(_PROCESSES)
    )
    return statistics.median(map(float, outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="provenance/calibration-allocator/<run>"
    )
    print(f"| Shape | Pair | Study | {' | '.join(_FIRST_IMPORTS)} |\n|---|---|--:|--:|--:|")
    for row in load_run(parser.parse_args().run).summary:
        cells = ["x".join(map(str, row.shape)), f"{row.numerator}/{row.denominator}"]
        cells.append(f"{row.ratio:.2f} {row.verdict}")
        for first in _FIRST_IMPORTS.values():
            a, b = (
                plain_time_s(name, row.shape, first) for name in (row.numerator, row.denominator)
            )
            cells.append(f"{a / b:.2f}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
