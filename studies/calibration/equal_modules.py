"""Count the verdicts of `bench` on equal weights, however they are held, and on whole models.

Outputs are not checked here, since that takes time and changes nothing in the rounds.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from linear import layer
from tally import Judged, table

from kernelstudy import bench

Variants = dict[str, Callable[..., Any]]
_LAYERS, _WIDTH, _TOKENS = 20, 128, 16


def modules() -> Callable[..., Any]:
    """Of 16 MB of weights, as are the next two."""
    return copy.deepcopy(layer)


def tensors() -> Callable[..., Any]:
    held = [{"weight": layer.weight.clone()}]
    return lambda x: x @ held[0]["weight"].T


def arrays() -> Callable[..., Any]:
    """`bench` cannot move NumPy's, and widens its margin instead."""
    weight = layer.weight.numpy().copy()
    return lambda x: x @ torch.from_numpy(weight).T


class Transformer(torch.nn.Module):
    """Any layer beyond `_LAYERS` is 5% more work."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        one = torch.nn.TransformerEncoderLayer(_WIDTH, 4, 4 * _WIDTH, batch_first=True)
        self.layers = torch.nn.Sequential(*(copy.deepcopy(one) for _ in range(layers))).eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def judged(method: str, percent: int, variants: Variants, x: torch.Tensor) -> Judged:
    (row,) = bench(variants, x, check=False).summary
    if row.ratio is None:
        raise SystemExit(f"there is no ratio: {row.note}")
    return Judged(f"bench, {method}", percent, row.ratio, row.verdict)


def all_judged(counts: argparse.Namespace) -> Iterator[Judged]:
    for make in (modules, tensors, arrays):
        for _ in range(getattr(counts, make.__name__)):
            pair = {"first": make(), "second": make()}
            yield judged(make.__name__, 0, pair, torch.randn(1, layer.in_features))
    for extra, count in enumerate((counts.equal_models, counts.changed_models)):
        for _ in range(count):
            pair = {"first": Transformer(_LAYERS + extra), "second": Transformer(_LAYERS)}
            yield judged("models", 100 * extra // _LAYERS, pair, torch.randn(1, _TOKENS, _WIDTH))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("modules", "tensors", "arrays", "equal-models", "changed-models"):
        parser.add_argument(f"--{name}", type=int, default=20, help="how many pairs")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(*table(list(all_judged(parser.parse_args()))), sep="\n")


if __name__ == "__main__":
    main()
