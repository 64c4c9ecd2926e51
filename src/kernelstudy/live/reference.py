"""What the variants of `bench` are checked against, and how far from it they may be."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelstudy.base.errors import InputError
from kernelstudy.base.torch_private import DYNAMO
from kernelstudy.live.arguments import Arguments
from kernelstudy.model.arrays import is_identical, is_near
from kernelstudy.model.dtypes import (
    Array,
    dtype_of,
    is_float,
    narrowed,
    spacing_at_one,
    widened,
)
from kernelstudy.model.problem import Shape
from kernelstudy.oracle.measured import of_numpy
from kernelstudy.oracle.measured.call import Call
from kernelstudy.oracle.measured.rounding import level
from kernelstudy.oracle.measured.spread import Measured

_FAR_SPACINGS, _FAR = 32, 0.01
_UNCONFIRMED = (
    "The reference ran in float64 on the GPU. The CPU could not run it on a part of the "
    "arguments, to confirm that"
)
_BOTH_SIDES = 2  # a yardstick in the variants' own precision is as far off as they are


@dataclass(frozen=True)
class Yardstick:
    function: Callable[..., Any]
    variant: str  # the one that it is, if no reference was given
    arguments: Arguments
    shapes: Sequence[Shape]  # of its results: the outputs, then what it changes
    mutated: Sequence[int]
    dtypes: Sequence[str]  # of the variants' results
    in_float64: bool
    is_confirmed: bool = True  # by the CPU, if its float64 is a GPU's

    def run(self, values: Sequence[Array]) -> list[Array]:
        outputs, after = self.arguments.run(self.function, values, self.mutated)
        return [*outputs, *after]

    def measure(self, values: Sequence[Array]) -> list[Measured]:
        call, function = Call(values, self.mutated), partial(self.arguments.call, self.function)
        floats = filter(level, map(dtype_of, values))
        by_precision = sorted(floats, key=spacing_at_one) or ["float32"]
        if not self.in_float64:
            # Its steps cannot be seen, so any of them may round as its coarsest argument does.
            found = _of_numpy(self._as_it_is, call, self._no_finer_than(by_precision[-1]))
            return [replace(output, bound=_BOTH_SIDES * output.bound) for output in found]
        doubles = by_precision[0] == "float64"
        dtypes = self._no_finer_than("float64" if doubles else "float32")
        if self.arguments.library == "torch":
            return _of_torch(function, call, dtypes, self.arguments.device)
        if self.arguments.library == "mlx":
            function = partial(_in_mlx, function, self.mutated)
        return _of_numpy(function, call, dtypes)

    def confirmed(self) -> "Yardstick":
        """Raises ValueError if the CPU's float64 gives other results than the GPU's."""
        arguments = self.arguments
        if (arguments.library, arguments.device) != ("torch", "cuda"):
            return self
        from kernelstudy.live.confirming import is_confirmed

        function, call = (
            partial(arguments.call, self.function),
            Call(arguments.values, self.mutated),
        )
        with _uncompiled():
            agrees = is_confirmed(function, call, arguments.device)
        if agrees is False:
            raise ValueError("its float64 differs between the CPU and the GPU")
        return replace(self, is_confirmed=bool(agrees))

    def _no_finer_than(self, finest: str) -> list[str]:
        return [max(d, finest, key=spacing_at_one) if level(d) else d for d in self.dtypes]

    def _as_it_is(self, *wide: Array) -> list[Array]:
        """With only its arguments to move, as for a NumPy reference."""
        pairs = zip(wide, self.arguments.values, strict=True)
        stored = [narrowed(array, dtype_of(like)) for array, like in pairs]
        return _written_back(self.run(stored), wide, self.mutated)

    def doubts(self) -> list[str]:
        if self.in_float64:
            return [] if self.is_confirmed else [_UNCONFIRMED]
        if self.variant:
            return [
                f"No reference was given, so outputs were checked against those of "
                f"'{self.variant}', which may itself be wrong"
            ]
        return [
            "The reference does not run in float64, runs out of memory there, or gives quite other "
            "results. So outputs were checked against its own, which may themselves be wrong"
        ]


def find_yardstick(
    variants: Mapping[str, Callable[..., Any]],
    arguments: Arguments,
    reference: Callable[..., Any] | None,
) -> tuple[Yardstick, list[Measured]]:
    """The reference, or else the last variant that runs. With its bounds on the arguments."""
    errors: list[tuple[str, Exception]] = []
    candidates = list(variants.items()) if reference is None else [("", reference)]
    for name, function in reversed(candidates):
        try:
            plain = _as_given(function, name, arguments)
            break
        except Exception as error:
            errors.append((f"'{name}'" if name else "the reference", error))
    else:
        who, cause = errors[0]
        raise InputError(
            f"bench: there is nothing to check outputs against, since {who} failed on the "
            f"arguments ({arguments.text}): {type(cause).__name__}: {cause}"
        ) from cause
    if reference is not None:
        plain = replace(plain, dtypes=_agreed_dtypes(plain, variants))
        with suppress(Exception):  # a Triton kernel, say, or one whose float64 does not fit
            wide = replace(plain, in_float64=True).confirmed()
            measured = wide.measure(arguments.values)
            own = [] if arguments.library == "numpy" else plain.run(arguments.values)
            if not any(map(_is_far, measured, own)):
                return wide, measured
    return plain, plain.measure(arguments.values)


def _as_given(function: Callable[..., Any], name: str, arguments: Arguments) -> Yardstick:
    outputs, after = arguments.run(function, arguments.values, range(len(arguments.values)))
    pairs = enumerate(zip(arguments.values, after, strict=True))
    mutated = [index for index, (a, b) in pairs if not is_identical(a, b)]
    if not outputs and not mutated:
        raise ValueError("it returns nothing, and changes no argument")
    results = [*outputs, *(after[index] for index in mutated)]
    shapes, dtypes = [tuple(x.shape) for x in results], list(map(dtype_of, results))
    return Yardstick(function, name, arguments, shapes, mutated, dtypes, in_float64=False)


def _agreed_dtypes(plain: Yardstick, variants: Mapping[str, Callable[..., Any]]) -> list[str]:
    """A reference may leave its floats wide, where all the variants return an argument's type."""
    arguments, dtypes = plain.arguments, list(plain.dtypes)
    wide = [i for i, dtype in enumerate(dtypes) if is_float(dtype) and dtype != arguments.dtype]
    found = set()
    for function in variants.values() if wide else ():
        with suppress(Exception):
            results = replace(plain, function=function).run(arguments.values)
            found.add(tuple(dtype_of(results[index]) for index in wide))
    if len(found) == 1:
        given = {*map(dtype_of, arguments.values), "float32"}
        for index, dtype in zip(wide, found.pop(), strict=True):
            dtypes[index] = dtype if dtype in given and is_float(dtype) else dtypes[index]
    return dtypes


def _is_far(measured: Measured, own: Array) -> bool:
    """As it is where the function reaches its tensors' memory behind its library's back."""
    spacing = spacing_at_one(dtype_of(own)) if is_float(dtype_of(own)) else 1 / _FAR_SPACINGS
    return not is_near(own, measured.exact, min(0.5, max(_FAR, _FAR_SPACINGS * spacing)))


def _of_numpy(function: Callable[..., Any], call: Call, dtypes: Sequence[str]) -> list[Measured]:
    return of_numpy.measure(function, call, dtypes, of_numpy.evaluate(function, call))


def _of_torch(
    function: Callable[..., Any], call: Call, dtypes: Sequence[str], device: str
) -> list[Measured]:
    from kernelstudy.oracle.measured import of_torch

    with _uncompiled():
        return of_torch.measure(function, call, dtypes, device)


def _uncompiled() -> Any:
    import torch

    return torch.compiler.set_stance("force_eager") if DYNAMO in sys.modules else nullcontext()


def _in_mlx(function: Callable[..., Any], mutated: Sequence[int], *wide: Array) -> list[Array]:
    import mlx.core as mx

    with mx.stream(mx.cpu):  # its GPU has no float64
        given = [mx.array(a, mx.float64) if a.dtype == np.float64 else mx.array(a) for a in wide]
        results = Call(given, mutated).results(function, given)
        found = (r.astype(mx.float64) if r.dtype == mx.bfloat16 else r for r in results)
        return _written_back(list(map(np.array, found)), wide, mutated)


def _written_back(
    results: list[Array], wide: Sequence[Array], mutated: Sequence[int]
) -> list[Array]:
    """Returns the outputs, and changes the arguments as the function changed its copies."""
    count = len(results) - len(mutated)
    for index, after in zip(mutated, results[count:], strict=True):
        wide[index][...] = widened(after)
    return results[:count]
