"""Find smaller sizes at which a problem still loads."""

import ast
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from kernelstudy.base.frameworks import kernelbench
from kernelstudy.model.problem import MAX_ELEMENTS

CAPS = tuple(2**power for power in range(3, 18))
ELEMENTS = 1 << 16  # in the inputs and the weights, where the problem allows it
MOST_ELEMENTS = 1 << 22
BATCH = 3
_UNCOUNTED = 4  # sizes to try of a problem whose elements cannot be counted


def smaller_sizes(file: Path) -> Iterator[dict[str, Any]]:
    """Values for `set`: from the largest that fit downwards, and then from the others upwards.

    A definition may fix its constant axes, and a network its image's size, so those come last.
    """
    try:
        constants = _axes(file) if file.suffix == ".json" else _constants(file)
    except Exception:  # loading it in a study will name the cause
        yield {}
        return
    choices = {json.dumps(found := _capped(constants, cap)): found for cap in CAPS}.values()
    sized = [(_elements(file, constants | choice), choice) for choice in choices]
    yield from (choice for size, choice in reversed(sized) if size <= ELEMENTS)
    yield from (choice for size, choice in sized if ELEMENTS < size <= MOST_ELEMENTS)
    if all(size == math.inf for size, _ in sized):
        yield from (choice for _, choice in (*sized[:_UNCOUNTED], sized[-1]))
    if "batch_size" in constants and file.suffix == ".py":
        if MOST_ELEMENTS < sized[0][0] < math.inf:  # a network, whose weights do not shrink
            yield _capped(constants, CAPS[2])
        yield _capped(constants, CAPS[2], batch=CAPS[2])  # it may have to equal another size
    if file.suffix == ".json":
        yield _capped(constants, MAX_ELEMENTS)
    elif sized[0][0] > MOST_ELEMENTS:
        yield sized[0][1]


def _constants(file: Path) -> dict[str, Any]:
    """Those that are written out. The others follow them."""
    module, found = vars(kernelbench.load_problem(file, {})), {}
    for statement in ast.parse(file.read_bytes()).body:
        reads = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
        if not any(isinstance(name.ctx, ast.Load) for name in reads):
            names = kernelbench.constants_of(ast.Module([statement], []))
            found |= {name: module[name] for name in names}
    return found


def _axes(file: Path) -> dict[str, Any]:
    axes = json.loads(file.read_bytes())["axes"].items()
    return {name: axis.get("value", ...) for name, axis in axes if axis["type"] != "expr"}


def _capped(constants: dict[str, Any], cap: int, batch: int = BATCH) -> dict[str, Any]:
    """Halving keeps most sizes divisible by what divided them. `...` stands for any size."""

    def capped(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [capped(item) for item in value]
        while type(value) is int and value > cap:
            value //= 2
        return value

    found = {name: capped(x) for name, x in constants.items() if "kernel" not in name}
    found |= {name: batch for name in constants if name == "batch_size"}
    found |= {name: _variable(name, batch) for name, x in constants.items() if x is ...}
    return {name: x for name, x in found.items() if x != _listed(constants[name])}


def _variable(axis: str, batch: int) -> int:
    """So that sequences have uneven lengths, more keys than queries, and pages to spare."""
    sizes = {
        "len_.*": batch + 1,
        "total_kv|.*_indices": 11,
        "total_.*": 7,
        ".*_pages": 13,
        "pool_size|.*_cache_size|max_seq_len": batch + 2,
    }
    return next((size for names, size in sizes.items() if re.fullmatch(names, axis)), batch)


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _elements(file: Path, sizes: dict[str, Any]) -> float:
    if file.suffix == ".json":
        shapes = (x["shape"] or () for x in json.loads(file.read_bytes())["inputs"].values())
        return sum(math.prod(sizes.get(axis, 1) for axis in shape) for shape in shapes)
    try:
        plain = {n: repr(_listed(x)) for n, x in sizes.items()}
        module = kernelbench.load_problem(file, plain)
        with torch.device("meta"):
            tensors = [*module.get_inputs(), *kernelbench.built(module.Model, module).parameters()]
    except Exception:
        return math.inf
    return sum(x.numel() for x in tensors if torch.is_tensor(x))
