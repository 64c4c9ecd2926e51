"""Count the verdicts of `bench` on pairs of equal modules that own 16 MB of weights each."""

import argparse
import copy
from collections.abc import Callable, Iterator

import torch
from linear import layer
from tally import Judged, table

from kernelstudy import bench


def hiding(module: torch.nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    """`bench` does not find a module in a list, so it cannot move its weights."""
    held = [module]
    return lambda x: held[0](x)


def judged_pair(hidden: bool) -> Iterator[Judged]:
    modules = {name: copy.deepcopy(layer) for name in ("first", "second")}
    variants = {name: hiding(module) if hidden else module for name, module in modules.items()}
    for row in bench(variants, torch.randn(1, layer.in_features)).summary:
        if row.ratio is None:
            raise SystemExit(f"there is no ratio: {row.note}")
        yield Judged(
            "bench, hidden modules" if hidden else "bench, modules", 0, row.ratio, row.verdict
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=100, help="pairs of modules")
    parser.add_argument("--hidden", type=int, default=20, help="pairs that `bench` cannot see")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    pairs = [False] * arguments.modules + [True] * arguments.hidden
    print(*table([one for hidden in pairs for one in judged_pair(hidden)]), sep="\n")


if __name__ == "__main__":
    main()
