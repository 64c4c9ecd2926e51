"""Give a torch module weights that a kernel cannot ignore, while the module is being built.

A norm's weight starts at one and its bias at zero, so a kernel that ignored them would pass. Such
constant tensors are therefore always *moved*: each element gets a seeded offset. The offsets depend
only on the constant, the size, and whether the tensor is a buffer, so a candidate's module gets the
same weights as the reference's even if it names them differently. An untimed check may change the
weights further, with a `Hardening`.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelstudy.base.frameworks.torch_calls import intercepting

# Torch's functions that draw random values.
_DRAWING = re.compile(r"randn?(_like)?|\w*(normal|uniform)_?")
_FILLING = ("fill_", "zero_", "constant_")
# The share of offsets that are negative. At 0.5 the offsets would average to zero, and a mean later
# in the model would hide a missing bias.
_FALLING = 0.25
# A nonzero constant below this is moved to a magnitude of 0.5 to 1. A layer scale of 1e-6 would
# otherwise hide any error in the branch that it scales.
_TINY = 0.01


class Default(NamedTuple):
    """A tensor that starts as one constant, such as a norm's weight of ones."""

    value: float
    size: int
    is_buffer: bool


class Draw(NamedTuple):
    """A randomly initialized tensor. These fields identify it, whatever its name and shape."""

    size: int
    first: float
    last: float


@dataclass(frozen=True)
class Hardening:
    """How to change weights so that more wrong kernels fail: scale some, or make them distinct."""

    scaled: Collection[Default | Draw] = ()
    factor: float = 1
    apart: bool = False  # give tensors with the same `Default` different values


@dataclass
class _Weight:
    """A parameter or a saved buffer of the module that is being built."""

    tensor: Any
    is_buffer: bool
    is_moved: bool = False
    # For each `Default` that this tensor has had: how many earlier tensors had the same one.
    turns: dict[Default, int] = field(default_factory=dict)
    # If `__init__` refilled this tensor: the fill value, and a copy of the values it was moved to.
    refill: tuple[float, Any] | None = None


@dataclass
class Moves:
    """Moves one module's constant weights off their defaults, and records which it has moved."""

    only: Collection[Default] | None = None  # move only these defaults; None for all
    hardening: Hardening | None = None
    # Also move unsaved buffers, plain tensor attributes, and the weights of a layer that is not yet
    # assigned to its parent. These may be true constants, so this is only one of several attempts
    # to match a candidate's weights to the reference's.
    is_eager: bool = False
    made: Counter[Default] = field(default_factory=Counter)
    drawn: list[Draw] = field(default_factory=list)  # the random weights; only with a `hardening`
    _weights: dict[int, _Weight] = field(default_factory=dict)  # by the tensor's id

    @contextmanager
    def while_building(self) -> Iterator[None]:
        """Move a layer's weights when it is assigned to its parent, before `__init__` uses them.

        A weight is moved again as soon as `__init__` fills it, as with `nn.init.zeros_`.
        """
        from torch.nn.modules import module as modules

        def of_layer(owner: Any, name: str, layer: Any) -> None:
            if layer is not None:
                self.apply(layer)

        def of_parameter(owner: Any, name: str, parameter: Any) -> None:
            if not type(owner).__module__.startswith("torch."):  # torch's layers initialize later
                self._add(parameter, is_buffer=False)
            elif self.is_eager:  # watch it, so that it is moved when it is filled
                self._weights.setdefault(id(parameter), _Weight(parameter, is_buffer=False))

        def of_buffer(owner: Any, name: str, buffer: Any) -> Any:
            return self._moved_copy(buffer, is_buffer=True) if self.is_eager else buffer

        with (
            modules.register_module_module_registration_hook(of_layer),
            modules.register_module_parameter_registration_hook(of_parameter),
            modules.register_module_buffer_registration_hook(of_buffer),
            intercepting(self._call),
        ):
            yield
        for weight in self._weights.values():
            _keep_pattern(weight)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        made, name = function(*args, **kwargs), getattr(function, "__name__", "")
        if name in _FILLING and has_floats(made):
            self._move_filled(made)
        # Skip draws with a generator: `_shares` makes such draws, and they are not weights.
        elif _DRAWING.fullmatch(name) and not kwargs.get("generator") and has_floats(made):
            if self.hardening:
                self._note_draw(made, self.hardening)
            # One random element looks constant, so the reference's copy of it was moved too.
            if self.is_eager and made.numel() == 1:
                self._move_filled(made)
        return made

    def _note_draw(self, tensor: Any, hardening: Hardening) -> None:
        self.drawn.append(draw_of(tensor))
        if self.drawn[-1] in hardening.scaled:
            tensor.data.mul_(hardening.factor)

    def _move_filled(self, filled: Any) -> None:
        """Move the weight that was just filled. Find it by address: `filled` may be its `.data`."""
        for weight in self._weights.values():
            is_it = has_floats(weight.tensor) and weight.tensor.data_ptr() == filled.data_ptr()
            if is_it and (value := constant_of(weight.tensor)) is not None:
                self._move(weight, value)
                weight.refill = value, weight.tensor.detach().clone()

    def apply(self, module: Any) -> None:
        for parameter in module.parameters():
            self._add(parameter, is_buffer=False)
        saved = module.state_dict()
        for name, buffer in module.named_buffers():
            if name in saved:
                self._add(buffer, is_buffer=True)
        for layer in module.modules() if self.is_eager else ():
            attributes = vars(layer)
            for name, value in attributes.items():
                attributes[name] = self._moved_copy(value, is_buffer=False)

    def _moved_copy(self, value: Any, is_buffer: bool) -> Any:
        """Move a copy of a constant tensor, which may be a global that other builds share."""
        if has_floats(value) and id(value) not in self._weights and constant_of(value) is not None:
            value = value.clone()
            self._add(value, is_buffer)
        return value

    def _add(self, tensor: Any, is_buffer: bool) -> None:
        if not has_floats(tensor):
            return
        weight = self._weights.setdefault(id(tensor), _Weight(tensor, is_buffer))
        if weight.is_moved and tensor.numel() == 1:  # a single element always looks constant
            return
        if (value := constant_of(tensor)) is not None:
            self._move(weight, value)

    def _move(self, weight: _Weight, value: float) -> None:
        size, is_buffer = weight.tensor.numel(), weight.is_buffer
        if is_buffer and (value not in (0, 1) or size == 1):  # a constant, not a weight
            return
        own = Default(float(f"{value:.2g}"), size, is_buffer)
        either = own, own._replace(is_buffer=not is_buffer)
        if default := next((x for x in either if self.only is None or x in self.only), None):
            if default not in weight.turns:
                weight.turns[default] = self.made[default]
                self.made[default] += 1
            hard = self.hardening or Hardening()
            values = _moved(value, _shares(default, weight.turns[default] if hard.apart else 0))
            if default in hard.scaled:
                values *= _factor_of(default, hard.factor)
            weight.tensor.data.copy_(values.view(weight.tensor.shape))
            weight.is_moved = True


def draw_of(tensor: Any) -> Draw:
    values = tensor.detach().reshape(-1)
    return Draw(len(values), float(values[0]), float(values[-1]))


def _moved(value: float, shares: Any) -> Any:
    if not value:
        return shares
    if abs(value) < _TINY:  # keep its sign, since it may be an epsilon
        return math.copysign(1, value) * shares.abs()
    return value + value / 2 * shares


def _keep_pattern(weight: _Weight) -> None:
    """Undo the move of a filled weight if only a part of it was written afterwards.

    The constant was then the background of a pattern, such as the zeros of a fixed filter.
    """
    if weight.refill and weight.refill[1].shape == weight.tensor.shape:
        value, moved = weight.refill
        is_untouched = weight.tensor == moved.to(weight.tensor)
        if not is_untouched.all():
            weight.tensor.data[is_untouched] = value


def _factor_of(weight: Default | Draw, factor: float) -> float:
    """The factor by which to scale `weight`: `factor`, or 1 / factor^2 for a nonzero buffer.

    Such a buffer may be a running variance, which must stay positive. Making it small also exposes
    a wrong epsilon.
    """
    is_variance = isinstance(weight, Default) and weight.is_buffer and weight.value
    return factor**-2 if is_variance else factor


def _shares(default: Default, turn: int) -> Any:
    """A seeded offset for each element, of magnitude 0.5 to 1, so none stays near its default."""
    import torch

    seed = 4 * default.size + 2 * default.is_buffer + bool(default.value) + turn * 1_000_003
    generator = torch.Generator().manual_seed(seed)
    shape = 2, default.size
    sizes, signs = torch.rand(shape, generator=generator, device="cpu", dtype=torch.float32)
    return (1 + sizes) / 2 * (1 - 2 * (signs < _FALLING))


def has_floats(tensor: Any) -> bool:
    """Whether `tensor` has float values to read. Always False during torch.compile or export."""
    import torch

    if torch.compiler.is_compiling():
        return False
    if not torch.is_tensor(tensor) or torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return False
    return bool(tensor.is_floating_point() and tensor.layout == torch.strided and tensor.numel())


def constant_of(tensor: Any) -> float | None:
    values = tensor.detach().reshape(-1)
    is_constant = values[0] == values[-1] and (values == values[0]).all()
    return float(values[0]) if is_constant and math.isfinite(values[0]) else None
