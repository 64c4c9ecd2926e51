"""Put the ratios of `calibration-allocator` beside those of plain loops in new processes."""

import argparse
import statistics
import subprocess
import sys
from functools import cache
from pathlib import Path

from kernelstudy import load_run

_PROCESSES = 5
_LOOP = """
import statistics, timeit, numpy as np, allocating
x = np.random.default_rng(0).standard_normal({shape}, np.float32)
print(statistics.median(timeit.repeat(lambda: allocating.{variant}(x), number=1, repeat=30)))
"""


@cache
def plain_time_s(variant: str, shape: tuple[int, ...]) -> float:
    command = [sys.executable, "-c", _LOOP.format(variant=variant, shape=shape)]
    outputs = (
        subprocess.check_output(command, cwd=Path(__file__).parent) for _ in range(_PROCESSES)
    )
    return statistics.median(map(float, outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="provenance/calibration-allocator/<run>"
    )
    print("| Shape | Pair | Study | Plain loops |\n|---|---|--:|--:|")
    for row in load_run(parser.parse_args().run).summary:
        plain = plain_time_s(row.numerator, row.shape) / plain_time_s(row.denominator, row.shape)
        pair = f"{row.numerator}/{row.denominator}"
        print(f"| {row.shape} | {pair} | {row.ratio:.2f} {row.verdict} | {plain:.2f} |")


if __name__ == "__main__":
    main()
