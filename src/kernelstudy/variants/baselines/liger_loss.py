"""Liger-Kernel's cross-entropy, whose one kernel writes the gradient over the logits."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from kernelstudy.model.problem import Problem
from kernelstudy.problems.shipped.cross_entropy import IGNORED
from kernelstudy.variants.calls.functions import Function

OPERATORS = ("cross_entropy", "cross_entropy_grad")


def overwrites(problem: Problem) -> tuple[int, ...]:
    has_gradient = problem.operator == "cross_entropy_grad" or problem.pass_ != "forward"
    return (0,) if problem.shipped_name in OPERATORS and has_gradient else ()


def function(ops: Any, problem: Problem, boundary: str) -> Function:
    """Liger's loss for this problem. `ops` is the module `liger_kernel.ops.cross_entropy`."""
    import torch

    # This option makes Liger's backward pass scale the gradient in place, which is faster.
    in_place = (True,) if problem.pass_ != "forward" else ()

    def public(x: Any, labels: Any) -> Any:
        options = None, IGNORED, 0.0, 0.0, "none", None, False, False, False, torch.float32
        return ops.LigerCrossEntropyFunction.apply(x, labels, *options, *in_place)[0]

    loss = _kernel_alone(ops, public) if boundary == "native" else public
    if boundary == "native" and problem.pass_ != "forward":
        loss = _with_backward(
            loss, lambda x, dloss: ops.cross_entropy_backward(x, dloss, *in_place)
        )

    def with_gradient(x: Any, labels: Any) -> Any:
        return loss(x.detach().requires_grad_(), labels).detach(), x

    call = loss if problem.operator == "cross_entropy" else with_gradient
    return Function(call, "torch", boundary, changes=overwrites(problem))


def _with_backward(loss: Callable[..., Any], scale: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    class Loss(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, x: Any, labels: Any) -> Any:
            context.save_for_backward(x.detach())
            return loss(x, labels)

        @staticmethod
        def backward(context: Any, dloss: Any) -> Any:
            return scale(*context.saved_tensors, dloss), None

    return lambda x, labels: Loss.apply(x, labels)


def _kernel_alone(ops: Any, public: Callable[..., Any]) -> Callable[..., Any]:
    """Launch Liger's kernel directly, for `native`.

    Its wrapper waits for the GPU to count the labels, which a CUDA graph cannot capture. So the
    wrapper runs only once, against a mock that records the kernel's arguments.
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
        # The kernel does not write the loss of an ignored row.
        loss = torch.zeros(len(x), dtype=torch.float32, device=x.device)
        kernel[(len(x),)](**options | {"X_ptr": x, "Y_ptr": labels, "loss_ptr": loss})
        return loss

    return call
