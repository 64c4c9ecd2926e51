"""Move a torch module's weights off constant defaults, at which a kernel could ignore them.

A norm's weight starts at one, and its bias at zero. New values depend only on that constant, the
size, and whether the tensor is a buffer, so two classes get the same ones under any names.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_FALLING = 0.25  # the share of elements that move down; at 0.5, a mean would hide a missing bias


class Default(NamedTuple):
    value: float
    size: int
    is_buffer: bool


@dataclass
class Moves:
    only: Collection[Default] | None = None  # move only these defaults; None for all
    made: set[Default] = field(default_factory=set)

    @contextmanager
    def while_building(self) -> Iterator[None]:
        """Move each layer's weights as it is assigned, so what `__init__` derives follows."""
        from torch.nn.modules import module as modules

        def of_layer(owner: Any, name: str, layer: Any) -> None:
            if layer is not None:
                self.apply(layer)

        def of_parameter(owner: Any, name: str, parameter: Any) -> None:
            if not type(owner).__module__.startswith("torch."):  # torch's layers fill theirs later
                self._move(parameter, is_buffer=False)

        with (
            modules.register_module_module_registration_hook(of_layer),
            modules.register_module_parameter_registration_hook(of_parameter),
        ):
            yield

    def apply(self, module: Any) -> None:
        for parameter in module.parameters():
            self._move(parameter, is_buffer=False)
        saved = module.state_dict()
        for name, buffer in module.named_buffers():
            if name in saved:
                self._move(buffer, is_buffer=True)

    def _move(self, tensor: Any, is_buffer: bool) -> None:
        if (value := _constant_of(tensor)) is None:
            return
        if is_buffer and (value not in (0, 1) or tensor.numel() == 1):  # a constant of the formula
            return
        own = Default(float(f"{value:.2g}"), tensor.numel(), is_buffer)
        either = own, own._replace(is_buffer=not is_buffer)
        if default := next((x for x in either if self.only is None or x in self.only), None):
            step = value / 2 if value else 1
            tensor.data.copy_((value + step * _shares(default)).view(tensor.shape))
            self.made.add(default)


def _shares(default: Default) -> Any:
    """A seeded move for each element, of size 0.5 to 1, so that none stays near its default."""
    import torch

    seed = 4 * default.size + 2 * default.is_buffer + bool(default.value)
    generator = torch.Generator().manual_seed(seed)
    shape = 2, default.size
    sizes, signs = torch.rand(shape, generator=generator, device="cpu", dtype=torch.float32)
    return (1 + sizes) / 2 * (1 - 2 * (signs < _FALLING))


def _constant_of(tensor: Any) -> float | None:
    import torch

    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or not tensor.is_floating_point():
        return None
    if tensor.layout != torch.strided or not tensor.numel():
        return None
    values = tensor.detach().reshape(-1)
    is_constant = values[0] == values[-1] and (values == values[0]).all()
    return float(values[0]) if is_constant and values[0].isfinite() else None
