"""The JSON Schema of a study file, for editors. The parser also takes other spellings."""

from collections.abc import Iterable
from typing import Any

from kernelstudy.devices import DEVICES
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.study import NAME, TWIN
from kernelstudy.operators import OPERATORS
from kernelstudy.study import parse, variant_entry
from kernelstudy.variants import BASELINES
from kernelstudy.variants.arrays import ARRAYS

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string", "minLength": 1}
_COUNT: Schema = {"type": "integer", "minimum": 1}
_PARAM: Schema = {"type": ["boolean", "number", "string"]}
_THREADS: Schema = {"anyOf": [_COUNT, {"const": "all"}]}
_NAME: Schema = {"type": "string", "pattern": f"^{NAME.pattern}$", "not": {"const": TWIN}}


def study_schema() -> Schema:
    written = {"type": "string", "pattern": "^[0-9_]+( *[xX×*] *[0-9_]+)*$"}
    shapes = _by_operator(_listed({"anyOf": [written, _COUNT, _array(_COUNT)]}))
    fields = {
        "name": _NAME,
        "question": {"type": "string"},
        "device": _enum(DEVICES),
        "ops": _listed({"anyOf": [_enum(OPERATORS), {"type": "string", "pattern": r"\.py$"}]}),
        "inputs": {"type": "object", "additionalProperties": _TEXT},
        "shapes": shapes,
        "controls": shapes,
        "dtypes": _listed(_enum(DTYPES)),
        "boundaries": _listed(_enum(["native", "e2e"])),
        "threads": _listed(_THREADS),
        "variants": {
            "type": "object",
            "minProperties": 2,
            "maxProperties": parse.MAX_VARIANTS,
            "propertyNames": _NAME,
            "additionalProperties": _variant(),
        },
        "identical": {"anyOf": [_array(_NAME), _array(_array(_NAME))]},
        "compare": _listed({"type": "string", "pattern": "^[^/]+/[^/]+$"}),
        "protocol": _protocol(),
    }
    return {"title": "Study", **_object({key: fields[key] for key in parse.KEYS}, parse.REQUIRED)}


def _variant() -> Schema:
    entry_point = _by_operator({"type": "string", "pattern": r"^.+: *\w+$"})
    fields = {
        "kernel": _by_operator(_enum(variant_entry.FAMILIES)),
        "baseline": _by_operator(_enum(BASELINES)),
        "cpp": entry_point,
        "python": entry_point,
        "command": _listed({"type": ["string", "number"]}),
        "env": {"type": "object", "additionalProperties": _PARAM},
        "rev": {"type": ["string", "integer"]},
        "params": {
            "anyOf": [{"type": "object", "additionalProperties": _PARAM}, {"const": "auto"}]
        },
        "sweep": {"type": "object", "minProperties": 1, "additionalProperties": _listed(_PARAM)},
        "threads": _THREADS,
        "waive": {"type": "object", "additionalProperties": _TEXT},
        "compiler": _TEXT,
        "flags": _listed(_TEXT),
        "files": _listed(_TEXT),
        "arrays": _enum(ARRAYS),
        "strided": {"type": "boolean"},
        "inplace": {"anyOf": [{"type": "boolean"}, _listed(_TEXT)]},
    }
    kinds = (
        _object({key: fields[key] for key in (kind, *variant_entry.COMMON_KEYS, *keys)}, [kind])
        for kind, keys in variant_entry.KEYS.items()
    )
    return {"oneOf": list(kinds)}


def _protocol() -> Schema:
    ranges = {
        key: {"type": kind, "minimum": low, "maximum": high}
        for kind, limits in (("integer", parse.INTEGERS), ("number", parse.NUMBERS))
        for key, (low, high) in limits.items()
    }
    return _object({**ranges, "cache": _enum(["cold", "warm"])})


def _object(fields: Schema, required: Iterable[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": fields,
        "required": list(required),
        "additionalProperties": False,
    }


def _enum(choices: Iterable[str]) -> Schema:
    return {"enum": list(choices)}


def _array(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _listed(item: Schema) -> Schema:
    return {"anyOf": [item, _array(item)]}


def _by_operator(value: Schema) -> Schema:
    by_name = {"type": "object", "additionalProperties": value}
    return {"anyOf": [value, by_name]}
