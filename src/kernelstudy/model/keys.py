"""A study's keys. The parser, the JSON Schema and the audit all take their rules from here.

A key of `protocol` or of a variant is kept in the field of its name, unless `STORED_AS` names
another. Stored runs are checked against these limits, so a limit may widen but never narrow.
"""

from collections.abc import Mapping

from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES
from kernelstudy.model.problem import PASSES
from kernelstudy.model.study import NAME
from kernelstudy.model.values import (
    Choice,
    Either,
    Flag,
    Keys,
    Listed,
    Number,
    Registered,
    Scalar,
    Table,
    Text,
    Value,
    Whole,
    either,
    per_operator,
)

MAX_SAMPLES = 20_000_000  # of one run
BOUNDARIES = ("native", "e2e")
IDENTIFIER = Text("[A-Za-z_][A-Za-z0-9_]*")
ROUNDS, THREADS = Whole(1, 1000), Whole(1, 1 << 20)
DEVICE = Choice(tuple(ARRAYS_ON))

PROTOCOL = Keys(
    {
        "rounds": either(Choice(("auto",)), ROUNDS),
        "blocks": Whole(1, 10_000),
        "samples": Whole(1, 1000),
        "sample_ms": Number(0.001, 10_000),
        "margin": Number(0, 0.99),
        "seed": Whole(0, 2**53),
        "cache": Choice(("cold", "warm")),
        "fork": Flag(),
        "keep_going": Flag(),
        "timeout_s": Number(0.1, 86_400),
        "keep_mb": Whole(0, 1 << 20),
        "shard_cases": Whole(1, 10_000),
        "selection_rounds": Whole(1, 100),
        "selection_blocks": Whole(1, 10_000),
    }
)

_NAME = Text(NAME.pattern)
_THREADS = either(THREADS, Choice(("all",)))
_ARRAYS = dict.fromkeys(name for names in ARRAYS_ON.values() for name in names)

# model/kinds.py says which kinds take each.
VARIANT_KEYS: Mapping[str, Value] = {
    "params": either(Table(Scalar(), IDENTIFIER), Choice(("auto",))),
    "sweep": Table(Listed(Scalar()), IDENTIFIER, least=1),
    "threads": _THREADS,
    "waive": Table(Text()),
    "compiler": Text(),
    "flags": Listed(Text()),
    "sources": Listed(Text()),
    "files": Listed(Text()),
    "rev": Scalar(),
    "arrays": Choice(tuple(_ARRAYS)),
    "strided": Flag(),
    "inplace": either(Flag(), Listed(Text())),
    "env": Table(Scalar(), IDENTIFIER),
    "interpreter": Text(),
}
STORED_AS = {"sources": "units"}
_VARIANT = Either(
    tuple(
        Keys({name: kind.source, **{key: VARIANT_KEYS[key] for key in kind.keys}}, (name,))
        for name, kind in CAPABILITIES.items()
    )
)
VARIANTS = Table(_VARIANT, _NAME, least=2, most=100)

_SIZES = Listed(Whole(1, 1 << 40))
_SIZE = r"[0-9_]+( *\.\. *[0-9_]+( *: *[0-9_]+)?)?"  # a range's factor matches as one more size
_AXES = Table(either(Whole(1, 1 << 40), Text(_SIZE)), least=1)
_SHAPES = per_operator(Listed(either(Text(f"{_SIZE}( *[xX×*] *{_SIZE})*"), _SIZES, _AXES)))

STUDY = Keys(
    {
        "name": _NAME,
        "ops": Listed(either(Registered("operator"), Text(r".+\.(py|json)"))),
        "shapes": _SHAPES,
        "workloads": per_operator(Text()),
        "set": Table(either(Scalar(), Listed(Scalar()))),
        "variants": VARIANTS,
        "compare": Listed(Text("[^/]+/[^/]+")),
        "question": Scalar(),
        "device": DEVICE,
        "controls": _SHAPES,
        "dtypes": Listed(Registered("dtype")),
        "boundaries": Listed(Choice(BOUNDARIES)),
        "threads": Listed(_THREADS),
        "passes": per_operator(Listed(Choice(PASSES))),
        "scalars": Table(Scalar(), IDENTIFIER),
        "identical": Listed(Listed(_NAME)),
        "protocol": PROTOCOL,
        "inputs": Table(Text()),
    },
    required=("name", "ops", "variants", "compare"),
)
