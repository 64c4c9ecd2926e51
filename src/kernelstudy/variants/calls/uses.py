"""Ways to use a function beyond one call on dense inputs. These run in the variant's process.

Each `Use` makes its calls on copies of the buffers' inputs, and returns the result and inputs of
the one call that is to be checked. That call always gets the usual values, so the same expected
results apply to every use. `engine/scenarios/` decides which uses run.
"""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from kernelstudy.base.frameworks import torch_private
from kernelstudy.base.frameworks.default_weights import Hardening
from kernelstudy.devices.definition import INPUT_GUARD, Buffers, repeated
from kernelstudy.devices.spare_copies import spare_copy
from kernelstudy.model.dtypes import Array, bits, dtype_of, is_float, on_the_host

if TYPE_CHECKING:
    from kernelstudy.variants.calls.arrays import Arrays
    from kernelstudy.variants.calls.functions import Function

Layout: TypeAlias = Literal["sliced", "transposed", "permuted", "channels_last", "expanded"]
Called: TypeAlias = tuple[Any, Sequence[Any]]  # what a call returned, and its inputs
Use: TypeAlias = Callable[["Caller"], Called]
_PADDING = 64  # elements added to a row; a multiple of 64 keeps its alignment


@dataclass
class Caller:
    function: "Function"
    arrays: "Arrays"
    buffers: Buffers
    saved: list[Array] = field(default_factory=list)  # a second set of inputs; see `remember`

    def values(self) -> list[Array]:
        """Each input's values from the buffers, in its shape. On the host, except for torch."""
        placed = (lambda values: values) if self.function.arrays == "torch" else on_the_host
        inputs = enumerate(self.buffers.problem.inputs)
        return [placed(self.buffers.held(index)).reshape(x.shape) for index, x in inputs]

    def copies(self, values: Sequence[Array]) -> list[Any]:
        return list(map(self.arrays.upload, values))

    def judged(self, inputs: Sequence[Any]) -> Called:
        outputs = self.arrays.outputs(0) if self.function.takes_out else ()
        return self.function.on(inputs, outputs), inputs

    def unjudged(self, inputs: Sequence[Any]) -> None:
        """Make a call, and ignore its result and any exception: the values may not be valid."""
        wanted = self.buffers.problem.outputs if self.function.takes_out else ()
        with suppress(Exception):
            returned = self.function.on(inputs, [self.arrays.allocator(x)() for x in wanted])
            if self.arrays.finish:
                self.arrays.finish(returned)


def wait(caller: Caller) -> Called:
    """Wait for the device, which raises if a kernel has crashed the GPU."""
    caller.buffers.synchronize()
    return None, ()


def remember(caller: Caller) -> Called:
    """Save the buffers' present values in `caller.saved`, for use after the buffers change."""
    caller.saved.clear()
    caller.saved += map(spare_copy, caller.values())
    return None, ()


def laid_out(layouts: Mapping[int, Layout], may_compile: bool, caller: Caller) -> Called:
    """Call the function with other strides. `layouts` maps an input's position to its layout.

    Without `may_compile`, a function that torch.compile would recompile raises instead. Recompiling
    would leave a slower graph, for any strides, in the process that goes on to time it.
    """
    inputs = [
        _view(caller.arrays, values, layouts.get(place), _PADDING * (1 + place % 2))
        for place, values in enumerate(caller.values())
    ]
    if may_compile or torch_private.DYNAMO not in sys.modules:
        return caller.judged(inputs)
    with sys.modules["torch"].compiler.set_stance("fail_on_recompile"):
        return caller.judged(inputs)


def new_tensors(caller: Caller) -> Called:
    return caller.judged(caller.copies(caller.saved))


def two_results(caller: Caller) -> Called:
    first = caller.judged(caller.copies(caller.values()))
    if caller.arrays.finish:
        caller.arrays.finish(first[0])
    caller.unjudged(caller.copies(caller.saved))
    return first


def two_forwards(caller: Caller) -> Called:
    """Run two forward passes, and their backward passes in reverse order, as two layers do."""
    forward, inputs = caller.function.forward, caller.copies(caller.values())
    assert forward
    first = forward(*inputs)
    with suppress(Exception):  # the other values may be invalid for this function
        forward(*caller.copies(caller.saved))()
    return first(), inputs


def reused_gradients(caller: Caller) -> Called:
    count, values = len(caller.buffers.problem.forward_inputs), caller.values()
    caller.unjudged(inputs := caller.copies(values))
    return caller.judged([*caller.copies(values[:count]), *inputs[count:]])


def changed_in_place(places: Collection[int], caller: Caller) -> Called:
    """Call with other values at `places`, write the real ones in place, and call again."""
    values = caller.values()
    inputs = caller.copies([caller.saved[i] if i in places else x for i, x in enumerate(values)])
    caller.unjudged(inputs)
    for place in {*places, *caller.function.changes, *caller.buffers.problem.changeable}:
        # The call may have made its input require a gradient, and torch then refuses a write.
        target = inputs[place].detach() if caller.function.arrays == "torch" else inputs[place]
        target[...] = caller.arrays.upload(values[place])
    return caller.judged(inputs)


def changed_weights(caller: Caller) -> Called:
    """Call a fresh module with halved parameters, restore them in place, and call again."""
    call: Any = caller.function.call
    module: Any = call.func if isinstance(call, partial) else call
    parameters = [x for x in module.parameters() if x.is_floating_point()]
    saved = [parameter.clone() for parameter in parameters]
    for parameter in parameters:
        parameter.mul_(0.5)
    caller.unjudged(caller.copies(caller.values()))
    for parameter, values in zip(parameters, saved, strict=True):
        parameter.copy_(values)
    return caller.judged(caller.copies(caller.values()))


def hard_weights(hardening: Hardening, caller: Caller) -> Called:
    if not caller.function.hardened:
        raise NotImplementedError("it is no module class")
    function = replace(caller.function, call=caller.function.hardened(hardening))
    return replace(caller, function=function).judged(caller.copies(caller.values()))


def _view(arrays: "Arrays", values: Array, layout: Layout | None, padding: int) -> Any:
    """The values in `layout`, inside a larger or reordered array.

    A kernel that ignores the strides stays within that array, but reads NaNs or the wrong elements.
    """
    shape = tuple(values.shape)
    match layout:
        case "sliced":
            wider = _new(values, (*shape[:-1], shape[-1] + padding))
            bits(wider)[..., : shape[-1]] = bits(values)
            return arrays.upload(wider)[..., : shape[-1]]
        case "transposed":
            return _swapped(arrays, values, [(-1, -2)])
        case "permuted":
            return _swapped(arrays, values, [(-2, -3)])
        case "channels_last":  # axis 1 moves to the end, one place at a time
            return _swapped(arrays, values, list(pairwise(range(1, len(shape)))))
        case "expanded":
            whole = _new(values, shape)
            bits(whole)[:1] = bits(values)[:1]
            first_row = arrays.upload(whole)[:1]
            return first_row.expand(shape)
    return arrays.upload(values)


def _swapped(arrays: "Arrays", values: Array, swaps: Sequence[tuple[int, int]]) -> Any:
    """The values in their own shape, but with these pairs of axes swapped in memory, in turn."""
    for axes in swaps:
        values = values.swapaxes(*axes)
    view = arrays.upload(_new(values, values.shape, values))
    for axes in reversed(swaps):
        view = view.swapaxes(*axes)
    return view


def _new(like: Array, shape: Sequence[int], values: Array | None = None) -> Array:
    """A dense array on `like`'s device. Without `values`, it holds NaN, or zeros for integers."""
    xp: Any = np if isinstance(like, np.ndarray) else sys.modules["torch"]
    place = {} if xp is np else {"device": like.device}
    made: Array = xp.empty(tuple(shape), dtype=like.dtype, **place)
    filler = repeated(INPUT_GUARD, like.itemsize) if is_float(dtype_of(like)) else 0
    bits(made)[...] = filler if values is None else bits(values)
    return made
