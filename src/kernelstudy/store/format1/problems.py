"""Complete a format 1 run's plan with what it did not store: tensor shapes and rule versions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from kernelstudy.model.dtypes import DTYPES, numpy_dtype
from kernelstudy.model.problem import Operand, Problem, Shape, Source
from kernelstudy.model.provenance import Provenance
from kernelstudy.model.rules import Rules
from kernelstudy.model.study import Case

ELEMENTWISE = ("swiglu", "gelu_residual", "add_gelu")
_SHARED = ("w", "b", "k", "v")
_ROWS = ("large", "tiny", "offset", "constant", "zero", "edge")
_TAILS = ("large", "tiny", "zero", "tails")
# For each shipped operator: a function from its dims to its inputs' shapes, and its edge cases.
_SHIPPED: dict[str, tuple[Callable[..., dict[str, Shape]], tuple[str, ...]]] = {
    "rmsnorm": (lambda m, n: {"x": (m, n), "w": (n,)}, _ROWS),
    "layernorm": (lambda m, n: {"x": (m, n), "w": (n,), "b": (n,)}, _ROWS),
    "softmax": (lambda m, n: {"x": (m, n)}, (*_ROWS, "masked")),
    "masked_softmax": (lambda m, n: {"x": (m, n)}, (*_ROWS, "masked")),
    "swiglu": (lambda m, n: {"x": (m, n), "u": (m, n)}, _TAILS),
    "gelu_residual": (lambda m, n: {"x": (m, n), "u": (m, n)}, _TAILS),
    "add_gelu": (lambda m, n: {"x": (m, n), "y": (m, n)}, _TAILS),
    "rope": (
        lambda m, n: {"x": (m, n), "cos": (m, n // 2), "sin": (m, n // 2)},
        ("large", "tiny", "constant", "zero", "edge"),
    ),
    "attention": (
        lambda b, hq, hkv, q, k, d, dv: {
            "q": (b, hq, q, d),
            "k": (b, hkv, k, d),
            "v": (b, hkv, k, dv),
        },
        ("large", "tiny", "zero", "offset", "edge", "masked"),
    ),
}


@dataclass(frozen=True)
class _Signature:
    """The tensors of a user's own operator."""

    source: str
    inputs: tuple[tuple[str, Shape], ...]
    outputs: tuple[Shape, ...]
    elements_moved: int
    hard: tuple[str, ...] = ()


@dataclass(frozen=True)
class _InputFile:
    input: str
    file: str
    tensor: str = ""


@dataclass(frozen=True)
class _Case:
    signature: _Signature | None = None
    files: tuple[_InputFile, ...] = ()


def described(provenance: Provenance, document: dict[str, Any]) -> Provenance:
    """Add each case's `Problem`, and the rule versions. `document` is provenance.json as a dict.

    A case with an impossible shape or dtype gets no `Problem`, and the audit then refuses it.
    """
    plan = provenance.identity.plan
    stored = msgspec.convert(document["identity"]["plan"]["cases"], list[_Case])
    cases = tuple(map(_with_problem, plan.cases, stored))
    cache = plan.protocol.cache if plan.device == "cuda" else "warm"  # only CUDA obeyed `cache`
    protocol = replace(plan.protocol, fork=False, cache=cache)
    plan = replace(plan, cases=cases, rules=Rules(), protocol=protocol)
    return replace(provenance, identity=replace(provenance.identity, plan=plan))


def _with_problem(case: Case, stored: _Case) -> Case:
    if case.dtype not in DTYPES or min(case.shape, default=0) < 1:
        return case
    problem = _own(case, stored.signature) if stored.signature else _shipped(case)
    files = {
        file.input: Source("file", file=file.file, tensor=file.tensor) for file in stored.files
    }
    if not problem or not files.keys() <= {operand.name for operand in problem.inputs}:
        return case
    return replace(case, problem=problem.with_sources(files))


def _own(case: Case, signature: _Signature) -> Problem:
    """The problem of a user's own operator. Format 1 stored its outputs joined into one."""
    shapes, dtype = signature.outputs, case.dtype
    joined = shapes[0] if len(shapes) == 1 and shapes[0] else (sum(map(math.prod, shapes)),)
    return Problem(
        case.op,
        case.shape,
        dtype,
        tuple(Operand(*named, dtype, source=Source("operator")) for named in signature.inputs),
        (Operand("output", joined, dtype, "output"),),
        hard=signature.hard,
        moved_bytes=signature.elements_moved * numpy_dtype(dtype).itemsize,
        file=signature.source,
    )


def _shipped(case: Case) -> Problem | None:
    op, dims, dtype = case.op, case.shape, case.dtype
    if op not in _SHIPPED or len(dims) != (7 if op == "attention" else 2):
        return None
    if op == "attention" and (dims[1] % dims[2] or dims[3] > dims[4]):
        return None
    if op == "rope" and dims[1] % 2:
        return None
    shapes_of, hard = _SHIPPED[op]
    shapes = shapes_of(*dims)
    inputs = [Operand(name, shape, dtype, shared=name in _SHARED) for name, shape in shapes.items()]
    if op == "masked_softmax":
        triangles, rest = divmod(dims[0], dims[1])
        seen = triangles * dims[1] * (dims[1] + 1) // 2 + rest * (rest + 1) // 2
        inputs = [replace(inputs[0], unread=inputs[0].size - seen)]
    output = Operand("output", (*inputs[0].shape[:-1], dims[-1]), dtype, "output")
    rows = output.size // (1 if op in ELEMENTWISE else dims[-1])
    moved_bytes = (sum(x.size - x.unread for x in inputs) + output.size) * output.itemsize
    return Problem(op, dims, dtype, tuple(inputs), (output,), (), rows, hard, moved_bytes)
