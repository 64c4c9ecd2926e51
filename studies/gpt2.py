"""GPT-2's loss, from its configuration. Each layer's weights are stacked along their first axis."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from kernelstudy import Tensor

HARD = {}  # no input of a language model is a float
_HEAD, _EPSILON = 64, 1e-5
_REACH = 0.02 * 3**0.5  # uniform weights with GPT-2's deviation


def inputs(B: int, T: int, L: int, D: int, V: int) -> dict[str, Tensor]:
    """A batch of B sequences of T tokens; L layers of width D; a vocabulary of V."""

    def weight(*shape: int, mean: float = 0) -> Tensor:
        return Tensor(shape, low=mean - _REACH, high=mean + _REACH, grad=True)

    linears = {"qkv": (3 * D, D), "mix": (D, D), "up": (4 * D, D), "down": (D, 4 * D)}
    return {
        "tokens": Tensor((B, T), "int64", low=0, high=V),
        "labels": Tensor((B * T,), "int64", low=0, high=V),
        "embedding": weight(V, D),
        "positions": weight(T, D),
        "gains": weight(2 * L + 1, D, mean=1),
        "shifts": weight(2 * L + 1, D),
        **{name: weight(L, *shape) for name, shape in linears.items()},
        **{f"{name}_bias": weight(L, shape[0]) for name, shape in linears.items()},
    }


def outputs(B: int, T: int, L: int, D: int, V: int) -> dict[str, Tensor]:
    return {"loss": Tensor((B * T,))}


def loss(
    layer_norm: Callable[..., torch.Tensor],
    cross_entropy: Callable[..., torch.Tensor],
    *given: torch.Tensor,
) -> torch.Tensor:
    tokens, labels, embedding, positions, gains, shifts, *linears = given
    norms = zip(gains.unbind(), shifts.unbind(), strict=True)

    def normed(x: torch.Tensor) -> torch.Tensor:
        return layer_norm(x, x.shape[-1:], *next(norms), _EPSILON)

    x = functional.embedding(tokens, embedding) + positions
    for layer in zip(*(stacked.unbind() for stacked in linears), strict=True):
        qkv, mix, up, down = (
            partial(functional.linear, weight=weight, bias=bias)
            for weight, bias in zip(layer[:4], layer[4:], strict=True)
        )
        heads = qkv(normed(x)).unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + mix(attended.transpose(1, 2).flatten(2))
        x = x + down(functional.gelu(up(normed(x)), approximate="tanh"))
    logits = functional.linear(normed(x), embedding).flatten(0, 1)
    return cross_entropy(logits, labels, reduction="none")


def torch_form(*given: torch.Tensor) -> torch.Tensor:
    return loss(functional.layer_norm, functional.cross_entropy, *given)


def ours(*given: torch.Tensor) -> torch.Tensor:
    from kernelstudy import nn

    return loss(nn.layer_norm, nn.cross_entropy, *given)


def liger(*given: torch.Tensor) -> torch.Tensor:
    from liger_kernel.transformers.functional import liger_cross_entropy, liger_layer_norm

    return loss(lambda x, shape, *rest: liger_layer_norm(x, *rest), liger_cross_entropy, *given)
