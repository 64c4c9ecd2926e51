"""An operator on rows, which launches its kernel directly or through torch's dispatcher.

The dispatcher, and Triton's search for the compiled kernel, each take longer than a small kernel
runs. So an eager call skips the dispatcher, and reuses a *plan*: a cached function that allocates
the outputs and launches the compiled kernel. A tracer, such as torch.compile, sees an operator of
`torch.ops.kernelstudy` instead.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import call
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from kernelstudy.base.frameworks import torch_private
from kernelstudy.nn.launchers import launcher
from kernelstudy.nn.serving import PLAIN

Plan: TypeAlias = Callable[..., Any]  # from an operator's tensors to its result
Save: TypeAlias = Callable[[Any, tuple[Any, ...], Tensor], None]
Gradients: TypeAlias = Callable[[Any, Tensor], tuple[Tensor | None, ...]]

REMEMBERED_CALLS = 1024
_LIBRARY = torch.library.Library("kernelstudy", "DEF")
_is_compiling = torch.compiler.is_dynamo_compiling
_is_grad_enabled = torch.is_grad_enabled
_is_watched = torch_private.watch_detector()
_current_gpu = torch_private.current_gpu_reader()


def is_traced() -> bool:
    """Whether something records or transforms torch's operators, and would miss a bare launch."""
    return bool(_is_compiling() or _is_watched())


def _describe(tensors: Sequence[Any], scalars: tuple[Any, ...] = ()) -> Hashable:
    """The cache key of a plan for these arguments. None if a tensor is not plain memory."""
    key: tuple[Any, ...] = scalars
    try:
        for x in tensors:
            if type(x) not in PLAIN or not (address := x.data_ptr()):
                return None  # autograd's zeros may have no memory
            key += (x.shape, x.stride(), x.dtype, x.device, x.requires_grad, address % 16)
    except RuntimeError:  # it is sparse, nested, or batched by vmap
        return None
    return key


def _are_aligned(tensors: Sequence[Tensor]) -> bool:
    for tensor in tensors:  # noqa: SIM110, since a generator would take twice as long
        if (address := tensor.data_ptr()) % 16 or not address:
            return False
    return True


def _never(*_: object) -> bool:
    return False


class _Kept(NamedTuple):
    """A cached plan. `is_alike` tests whether tensors fit it.

    That test is faster than comparing keys from `_describe`, but may reject tensors that fit.
    """

    is_alike: Callable[..., bool]
    scalars: tuple[Any, ...]
    plan: Plan


NOTHING_KEPT = _Kept(_never, (), _never)


def is_bare(gradient: Tensor) -> bool:
    """Whether a gradient may go straight to a kernel: it is a plain tensor with memory.

    A subclass is not, and nor is a value that vmap has batched or that torch is tracing.
    """
    return not is_traced() and _describe([gradient]) is not None


def define(schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """Adds an operator to `torch.ops.kernelstudy`. `allocate` gives its outputs, unfilled."""
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"kernelstudy::{name}", allocate, lib=_LIBRARY)
    return getattr(torch.ops.kernelstudy, name).default


def like(x: Tensor, *_: object) -> Tensor:
    """An empty contiguous tensor with the shape and dtype of `x`."""
    return torch.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)


class RowOperator:
    """An operator over the last axis of its first tensor. `schema` lists tensors before scalars.

    `prepare` names a function in kernels/triton/, as file:function. It takes the inputs and
    outputs, the scalars named in `keywords`, and `exact`, and returns a function that launches the
    kernel on tensors of the same layout. The first `strided_inputs` tensors may have any row
    stride; all others are made contiguous.

    The first `exact_widths` distinct widths each get a kernel compiled for that width. Later ones
    share a kernel for each power of two, which limits compiling when the width keeps changing.
    """

    def __init__(
        self,
        schema: str,
        prepare: str,
        allocate: Callable[..., Any],
        *,
        keywords: Sequence[str] = (),
        exact_widths: int = 8,
        strided_inputs: int = 0,
    ) -> None:
        self.name = schema.partition("(")[0]
        self._prepare, self._allocate, self._keywords = prepare, allocate, keywords
        self._exact_widths, self._strided_inputs = exact_widths, strided_inputs
        self._inputs = schema.partition(")")[0].count("Tensor")
        self._widths: set[int] = set()
        self._plans: dict[Hashable, _Kept] = {}
        self._last = NOTHING_KEPT
        self._tracked: Callable[..., Tensor] | None = None
        self.dispatched = define(schema, self._run_dispatched, allocate)

    def differentiate(self, save: Save, gradients: Gradients) -> None:
        """Register the backward rule, for direct and for dispatched calls.

        `gradients` returns one gradient for each of the operator's arguments.
        """
        torch.library.register_autograd(
            f"kernelstudy::{self.name}", gradients, setup_context=save, lib=_LIBRARY
        )

        def forward(ctx: Any, plan: Plan, *arguments: Any) -> Any:
            output = plan(*arguments[: self._inputs])
            save(ctx, arguments, output)
            return output

        def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
            return None, *gradients(ctx, gradient)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function = type(f"kernelstudy_{self.name}", (torch.autograd.Function,), methods)
        self._tracked = torch_private.bare_apply(function)

    def __call__(self, *arguments: Any) -> Any:
        tensors, scalars = arguments[: self._inputs], arguments[self._inputs :]
        result = self.repeat(tensors, *scalars)
        if result is None and not is_traced() and (key := _describe(tensors, scalars)):
            self._plan(key, tensors, scalars)
            result = self.repeat(tensors, *scalars)
        return self.dispatched(*arguments) if result is None else result

    def repeat(self, tensors: tuple[Any, ...], *scalars: Any) -> Any:
        """Run the cached plan for such arguments and return its result, or None if there is none.

        `tensors` may hold objects of any type, so a caller can try this first, and validate its
        arguments only if it returns None.
        """
        if _is_compiling() or _is_watched():
            return None
        is_alike, last_scalars, plan = self._last
        if not (is_alike(*tensors) and scalars == last_scalars and _are_aligned(tensors)):
            if (kept := self._plans.get(_describe(tensors, scalars))) is None:
                return None
            self._last, plan = kept, kept.plan
        if self._tracked and _is_grad_enabled():
            for tensor in tensors:
                if tensor.requires_grad:
                    return self._tracked(plan, *tensors, *scalars)
        return plan(*tensors)

    def _run_dispatched(self, *arguments: Any) -> Any:
        tensors, scalars = arguments[: self._inputs], arguments[self._inputs :]
        return self._plan(_describe(tensors, scalars), tensors, scalars)(*tensors)

    def _plan(self, key: Hashable, tensors: tuple[Tensor, ...], scalars: tuple[Any, ...]) -> Plan:
        if kept := self._plans.get(key):
            return kept.plan
        if len(self._plans) >= REMEMBERED_CALLS:
            self._plans.clear()
        with torch.no_grad():
            plan = self._new_plan(tensors, scalars)
        if key:
            is_alike = torch_private.layout_guard(tensors) if _are_aligned(tensors) else _never
            self._plans[key] = _Kept(is_alike, scalars, plan)
        return plan

    def _new_plan(self, tensors: tuple[Tensor, ...], scalars: tuple[Any, ...]) -> Plan:
        gpu, is_dense = tensors[0].get_device(), all(tensor.is_contiguous() for tensor in tensors)
        example = self._allocate(*tensors, *scalars)
        outputs = example if isinstance(example, tuple) else (example,)
        examples = [*self._as_rows(tensors), *outputs]
        if not all(tensor.numel() for tensor in tensors):
            raise ValueError(f"{self.name} takes no empty tensor")
        width = max(examples, key=Tensor.dim).shape[-1]
        exact = width in self._widths or len(self._widths) < self._exact_widths
        keywords = dict(zip(self._keywords, scalars, strict=False))
        launch = launcher(self._prepare)(*examples, **keywords, exact=exact)
        if exact:
            self._widths.add(width)
        allocator = launcher("arguments:allocator")
        allocate, *allocate_others = (allocator(y.shape, y.dtype, y) for y in outputs)

        def plan(*tensors: Tensor) -> Any:
            if gpu >= 0 and gpu != _current_gpu():
                with torch.cuda.device(gpu):
                    return plan(*tensors)
            inputs = tensors if is_dense else self._as_rows(tensors)
            if allocate_others:
                results = allocate(), *map(call, allocate_others)
                launch(*inputs, *results)
                return results
            launch(*inputs, result := allocate())
            return result

        return plan

    def _as_rows(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [
            x.reshape(-1, x.shape[-1])
            if place < self._strided_inputs and not x.is_contiguous() and x.stride(-1) == 1
            else x.contiguous()
            for place, x in enumerate(tensors)
        ]
