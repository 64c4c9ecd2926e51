"""Count the verdicts of `bench` on pairs of equal modules that own 16 MB of weights each."""

import argparse
import copy
from collections.abc import Iterator
from functools import partial

import torch
from linear import layer
from tally import Judged, table

from kernelstudy import bench


def judged_pair(hidden: bool) -> Iterator[Judged]:
    """`bench` cannot see the weights of a module that is `hidden` in another callable."""
    modules = {name: copy.deepcopy(layer) for name in ("first", "second")}
    variants = {name: partial(module) if hidden else module for name, module in modules.items()}
    for row in bench(variants, torch.randn(1, layer.in_features)).summary:
        if row.ratio is None:
            raise SystemExit(f"there is no ratio: {row.note}")
        yield Judged("bench, closures" if hidden else "bench, modules", 0, row.ratio, row.verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=100, help="pairs of modules")
    parser.add_argument("--closures", type=int, default=20, help="pairs of modules in closures")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    pairs = [False] * arguments.modules + [True] * arguments.closures
    print(*table([one for hidden in pairs for one in judged_pair(hidden)]), sep="\n")


if __name__ == "__main__":
    main()
