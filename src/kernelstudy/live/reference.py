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
from kernelstudy.model.dtypes import Array, bits, is_float, narrowed, spacing_at_one, widened
from kernelstudy.operators.measured import of_numpy
from kernelstudy.operators.measured.call import Call
from kernelstudy.operators.measured.rounding import level
from kernelstudy.operators.measured.spread import Measured

_FAR_SPACINGS, _FAR = 32, 0.01
_BOTH_SIDES = 2  # a yardstick in the variants' own precision is as far off as they are


@dataclass(frozen=True)
class Yardstick:
    function: Callable[..., Any]
    variant: str  # the one that it is, if no reference was given
    arguments: Arguments
    results: Sequence[Array]  # its own on the arguments: the outputs, then what it changes
    mutated: Sequence[int]
    dtypes: Sequence[str]  # of the variants' results
    in_float64: bool

    def run(self, values: Sequence[Array]) -> list[Array]:
        outputs, after = self.arguments.run(self.function, values)
        return [*outputs, *(after[index] for index in self.mutated)]

    def measure(self, values: Sequence[Array]) -> list[Measured]:
        call, function = Call(values, self.mutated), partial(self.arguments.call, self.function)
        floats = (array.dtype.name for array in values if level(array.dtype.name))
        by_precision = sorted(floats, key=spacing_at_one) or ["float32"]
        if not self.in_float64:
            # Its steps cannot be seen, so any of them may round as its coarsest argument does.
            found = _of_numpy(self._as_it_is, call, self._no_finer_than(by_precision[-1]))
            return [replace(output, bound=_BOTH_SIDES * output.bound) for output in found]
        doubles = by_precision[0] == "float64"
        dtypes = self._no_finer_than("float64" if doubles else "float32")
        if self.arguments.library == "torch":
            return _of_torch(function, call, dtypes)
        if self.arguments.library == "mlx":
            function = partial(_in_mlx, function, self.mutated)
        return _of_numpy(function, call, dtypes)

    def _no_finer_than(self, finest: str) -> list[str]:
        return [max(d, finest, key=spacing_at_one) if level(d) else d for d in self.dtypes]

    def _as_it_is(self, *wide: Array) -> list[Array]:
        """With only its arguments to move, as for a NumPy reference."""
        pairs = zip(wide, self.arguments.values, strict=True)
        stored = [narrowed(array, like.dtype.name) for array, like in pairs]
        return _written_back(self.run(stored), wide, self.mutated)

    def doubts(self) -> list[str]:
        if self.in_float64:
            return []
        if self.variant:
            return [
                f"No reference was given, so outputs were checked against those of "
                f"'{self.variant}', which may itself be wrong"
            ]
        return [
            "The reference does not run in float64 on a CPU, or gives quite other results there. "
            "So outputs were checked against its own, which may themselves be wrong"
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
        wide = replace(plain, in_float64=True)
        with suppress(Exception):  # a GPU's kernel, say, or a module whose weights are on one
            measured = wide.measure(arguments.values)
            if arguments.library == "numpy" or not any(map(_is_far, measured, plain.results)):
                return wide, measured
    return plain, plain.measure(arguments.values)


def _as_given(function: Callable[..., Any], name: str, arguments: Arguments) -> Yardstick:
    outputs, after = arguments.run(function, arguments.values)
    pairs = enumerate(zip(arguments.values, after, strict=True))
    mutated = [index for index, (a, b) in pairs if not np.array_equal(bits(a), bits(b))]
    if not outputs and not mutated:
        raise ValueError("it returns nothing, and changes no argument")
    results = [*outputs, *(after[index] for index in mutated)]
    dtypes = [result.dtype.name for result in results]
    return Yardstick(function, name, arguments, results, mutated, dtypes, in_float64=False)


def _agreed_dtypes(plain: Yardstick, variants: Mapping[str, Callable[..., Any]]) -> list[str]:
    """A reference may leave its floats wide, where all the variants return an argument's type."""
    arguments, dtypes = plain.arguments, list(plain.dtypes)
    wide = [i for i, dtype in enumerate(dtypes) if is_float(dtype) and dtype != arguments.dtype]
    found = set()
    for function in variants.values() if wide else ():
        with suppress(Exception):
            results = replace(plain, function=function).run(arguments.values)
            found.add(tuple(results[index].dtype.name for index in wide))
    if len(found) == 1:
        given = {array.dtype.name for array in arguments.values} | {"float32"}
        for index, dtype in zip(wide, found.pop(), strict=True):
            dtypes[index] = dtype if dtype in given and is_float(dtype) else dtypes[index]
    return dtypes


def _is_far(measured: Measured, own: Array) -> bool:
    """As it is where the function reaches its tensors' memory behind its library's back."""
    exact, got = (
        np.nan_to_num(widened(array).astype(float), posinf=0, neginf=0)
        for array in (measured.exact, own)
    )
    spacing = spacing_at_one(own.dtype.name) if is_float(own.dtype.name) else 1 / _FAR_SPACINGS
    share = min(0.5, max(_FAR, _FAR_SPACINGS * spacing))
    return not np.linalg.norm((got - exact).ravel()) <= share * np.linalg.norm(got.ravel())


def _of_numpy(function: Callable[..., Any], call: Call, dtypes: Sequence[str]) -> list[Measured]:
    return of_numpy.measure(function, call, dtypes, of_numpy.evaluate(function, call))


def _of_torch(function: Callable[..., Any], call: Call, dtypes: Sequence[str]) -> list[Measured]:
    import torch

    from kernelstudy.operators.measured import of_torch

    compiles = DYNAMO in sys.modules
    with torch.compiler.set_stance("force_eager") if compiles else nullcontext():
        return of_torch.measure(function, call, dtypes)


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
