"""Liger-Kernel's cross-entropy, whose one kernel writes the gradient over the logits."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from kernelstudy.model.problem import Problem
from kernelstudy.operators.shipped.cross_entropy import IGNORED
from kernelstudy.variants.functions import Function

OPERATORS = ("cross_entropy", "cross_entropy_grad")


def overwrites(problem: Problem) -> tuple[int, ...]:
    return (0,) if problem.operator == "cross_entropy_grad" else ()


def function(ops: Any, problem: Problem, boundary: str) -> Function:
    """`ops` is Liger's module."""
    import torch

    def public(x: Any, labels: Any) -> Any:
        options = None, IGNORED, 0.0, 0.0, "none", None, False, False, False, torch.float32
        return ops.LigerCrossEntropyFunction.apply(x, labels, *options)[0]

    loss = _kernel_alone(ops, public) if boundary == "native" else public

    def with_gradient(x: Any, labels: Any) -> Any:
        return loss(x.detach().requires_grad_(), labels).detach(), x

    call = loss if problem.operator == "cross_entropy" else with_gradient
    return Function(call, "torch", boundary, changes=overwrites(problem))


def _kernel_alone(ops: Any, public: Callable[..., Any]) -> Callable[..., Any]:
    """Its wrapper waits for the GPU to count the labels, which no graph can hold.

    So the wrapper runs once, to show how it launches the kernel.
    """
    import torch

    recorder = mock.MagicMock()
    kernel, recorded = ops.liger_cross_entropy_kernel, recorder.__getitem__.return_value
    options: dict[str, Any] = {}

    def call(x: Any, labels: Any) -> Any:
        if not options:
            with mock.patch.object(ops, "liger_cross_entropy_kernel", recorder):
                public(x, labels)
            options.update(recorded.call_args.kwargs, X_ptr=None, Y_ptr=None, loss_ptr=None)
            recorder.reset_mock()
        # It leaves the loss of an ignored row as it finds it.
        loss = torch.zeros(len(x), dtype=torch.float32, device=x.device)
        kernel[(len(x),)](**options | {"X_ptr": x, "Y_ptr": labels, "loss_ptr": loss})
        return loss

    return call
