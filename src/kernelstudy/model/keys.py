"""The keys of a study file, as msgspec types, for the parser, the JSON Schema and the audit.

A key of `protocol` or of a variant is stored in the dataclass field of the same name, unless
`STORED_AS` names another. Stored runs are checked against these limits, so a limit may widen but
never narrow.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from kernelstudy.model.kinds import ARRAYS_ON
from kernelstudy.model.study import NAME, Param

MAX_SAMPLES = 20_000_000  # of one run
MAX_ROUNDS, MAX_THREADS = 1000, 1 << 20
MIN_VARIANTS, MAX_VARIANTS = 2, 100
BOUNDARIES = ("native", "e2e")

REQUIRED = ("name", "ops", "variants")  # `compare` is too, unless a variant has a range of commits
STUDY_KEYS = (
    *(*REQUIRED, "compare"),
    *("question", "device", "shapes", "controls", "workloads", "set", "dtypes", "passes"),
    *("scalars", "boundaries", "threads", "inputs", "identical", "protocol", "step_shares"),
)


def matching(pattern: str) -> Meta:
    """Require a full match. `$` alone would also accept a trailing newline."""
    return Meta(pattern=rf"^(?:{pattern})$(?!\n)")


def one_of(*options: str) -> Any:
    return Literal[options]


Name: TypeAlias = Annotated[str, matching(NAME.pattern)]
Identifier: TypeAlias = Annotated[str, matching("[A-Za-z_][A-Za-z0-9_]*")]
Threads: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_THREADS)] | Literal["all"]

PROTOCOL_KEYS: Mapping[str, Any] = {
    "rounds": Literal["auto"] | Annotated[int, Meta(ge=1, le=MAX_ROUNDS)],
    "blocks": Annotated[int, Meta(ge=1, le=10_000)],
    "samples": Annotated[int, Meta(ge=1, le=1000)],
    "sample_ms": Annotated[float, Meta(ge=0.001, le=10_000)],
    "margin": Annotated[float, Meta(ge=0, le=0.99)],
    "seed": Annotated[int, Meta(ge=0, le=2**53)],
    "cache": Literal["cold", "warm"],
    "fork": bool,
    "keep_going": bool,
    "timeout_s": Annotated[float, Meta(ge=0.1, le=86_400)],
    "keep_mb": Annotated[int, Meta(ge=0, le=1 << 20)],
    "shard_cases": Annotated[int, Meta(ge=1, le=10_000)],
    "selection_rounds": Annotated[int, Meta(ge=1, le=100)],
    "selection_blocks": Annotated[int, Meta(ge=1, le=10_000)],
}

# model/kinds.py says which kinds of variant take each key. Where a list is allowed, a user may
# write a single value instead.
VARIANT_KEYS: Mapping[str, Any] = {
    "params": dict[Identifier, Param] | Literal["auto"],
    "sweep": Annotated[dict[Identifier, Param | list[Param]], Meta(min_length=1)],
    "threads": Threads,
    "waive": dict[str, str],
    "compiler": str,
    "flags": str | list[str],
    "sources": str | list[str],
    "files": str | list[str],
    "rev": Param,
    "arrays": one_of(*(name for names in ARRAYS_ON.values() for name in names)),
    "strided": bool,
    "inplace": bool | str | list[str],
    "env": dict[Identifier, Param | None],
    "interpreter": str,
}
STORED_AS = {"sources": "units"}


def allows(kind: Any, value: object) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True
