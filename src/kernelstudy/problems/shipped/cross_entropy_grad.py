"""Cross-entropy's loss, and in the same call its gradient, softmax(x) - onehot(label)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelstudy.model.problem import Problem, Shape
from kernelstudy.oracle.tensors import Tensor
from kernelstudy.problems.shipped import cross_entropy
from kernelstudy.problems.shipped.bounds import derived
from kernelstudy.problems.shipped.cross_entropy import IGNORED


def inputs(M: int, N: int) -> dict[str, Any]:
    """The inputs of cross_entropy, but x gets no gradient: this operator has no backward pass."""
    return cross_entropy.inputs(M, N) | {"x": (M, N)}


def outputs(problem: Problem) -> dict[str, Tensor]:
    return {**cross_entropy.outputs(problem), "dx": Tensor(problem.dims)}


def torch_form(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def loss_and_gradient(x: Any, labels: Any) -> Any:
        logs, counted = torch.log_softmax(x, -1, dtype=torch.float32), labels[:, None] != IGNORED
        loss = torch.nn.functional.nll_loss(logs, labels, reduction="none")
        dx = logs.exp_().scatter_add_(1, labels[:, None].clamp(min=0), -counted.float())
        return loss, dx.mul_(counted).to(x.dtype)

    return loss_and_gradient


def written_out(torch: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    def loss_and_gradient(x: Any, labels: Any) -> Any:
        y, counted = x.float(), labels != IGNORED
        total = torch.logsumexp(y, -1, keepdim=True)
        loss = (total - y.gather(1, labels[:, None].clamp(min=0)))[:, 0]
        onehot = torch.arange(shape[1], device=x.device) == labels[:, None]
        dx = torch.where(counted[:, None], (y - total).exp() - onehot.float(), 0)
        return torch.where(counted, loss, 0), dx.to(x.dtype)

    return loss_and_gradient


def mlx_form(mx: Any, shape: Shape, dtype: str) -> Callable[..., Any]:
    loss = cross_entropy.mlx_form(mx, shape, dtype)

    def loss_and_gradient(x: Any, labels: Any) -> Any:
        onehot = mx.arange(shape[1]) == labels[:, None]
        dx = mx.softmax(x.astype(mx.float32), axis=-1) - onehot
        return loss(x, labels), mx.where(labels[:, None] == IGNORED, 0, dx).astype(x.dtype)

    return loss_and_gradient


OPERATOR = replace(
    cross_entropy.OPERATOR,
    name="cross_entropy_grad",
    inputs=inputs,
    outputs=outputs,
    reference=derived(lambda rows: [cross_entropy.loss(rows), cross_entropy.gradient(rows)]),
    forms={"torch": torch_form, "written_out": written_out, "mlx": mlx_form},
)
