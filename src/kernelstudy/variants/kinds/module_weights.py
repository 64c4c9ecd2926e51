"""Compare the tensors that a candidate's module holds with those of the problem's `Model`.

A weight's *default* is the constant that it starts as, such as a norm's ones. In `model` such
weights are *moved* to seeded values, and `unmoved` is a `Model` that keeps its defaults. `module`
is the candidate's. A `Draw` identifies a tensor by its size and its first and last values.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from kernelstudy.base.frameworks.default_weights import Draw, constant_of, draw_of, has_floats


def lacking_defaults(model: Any, unmoved: Any, module: Any) -> dict[str, Draw]:
    """The default of each moved weight in `model` that has no equal tensor in `module`, by name."""
    own = draws(module)
    namesakes_first = sorted(draws(model).items(), key=lambda item: own.get(item[0]) != item[1])
    lacking = dict(_unpaired(namesakes_first, own.values()))
    return {name: x for name, x in draws(unmoved).items() if lacking.get(name, x) != x}


def stand_ins(model: Any, unmoved: Any, module: Any, lacking: Collection[Draw]) -> dict[str, Any]:
    """The tensors of `module` that match none in `model`, and may hold the `lacking` defaults."""
    sizes, values = [x.size for x in lacking], {x.first for x in lacking}
    wanted, found = draws(model), {}
    moved = set(wanted.values()) - set(draws(unmoved).values())
    tensors = _tensors(module)
    namesakes_first = sorted(draws(module).items(), key=lambda item: item[0] not in wanted)
    for name, draw in _unpaired(namesakes_first, wanted.values()):
        x = tensors[name]
        # E.g. the module stores `weight - 1`, which starts at zero, and so was moved like a bias.
        is_mistaken = draw in moved
        is_packed = draw.size <= sum(sizes) and len(x.float().unique()) <= len(values)
        if is_mistaken or is_packed or constant_of(x) is not None:
            found[name] = x
    return found if sum(x.numel() for x in found.values()) >= min(sizes) else {}


def _unpaired(
    named: Iterable[tuple[str, Draw]], others: Iterable[Draw]
) -> Iterator[tuple[str, Draw]]:
    """The items of `named` left over, after each of `others` cancels the first equal one."""
    left = Counter(others)
    for name, draw in named:
        left[draw] -= 1
        if left[draw] < 0:
            yield name, draw


def draws(module: Any) -> dict[str, Draw]:
    return {name: draw_of(x) for name, x in _tensors(module).items()}


def shapes(module: Any) -> dict[str, Any]:
    return {name: x.shape for name, x in module.state_dict().items() if x.is_floating_point()}


def differing(model: Any, module: Any) -> dict[str, Any]:
    """Model's tensors that the module has too, by name and shape, but with other values."""
    own = module.state_dict()
    return {
        name: x
        for name, x in model.state_dict().items()
        if name in own and own[name].shape == x.shape and not own[name].to(x).equal(x)
    }


def _tensors(module: Any) -> dict[str, Any]:
    """Each float tensor that the module holds, by name, whether or not it is in `state_dict`."""

    def within(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list | tuple):
            for place, item in enumerate(value):
                yield from within(f"{name}[{place}]", item)
        elif has_floats(value):
            yield name, value

    held = dict(module.named_parameters()) | dict(module.named_buffers())
    for path, layer in module.named_modules():
        held |= {f"{path}.{name}".lstrip("."): value for name, value in vars(layer).items()}
    return dict(pair for name, value in held.items() for pair in within(name, value))
