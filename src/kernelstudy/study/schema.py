"""The JSON Schema of a study file, for editors. The parser also takes other spellings."""

from collections.abc import Collection, Mapping
from typing import Any

from kernelstudy.model import values
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.keys import STUDY
from kernelstudy.model.study import TWIN
from kernelstudy.operators import OPERATORS
from kernelstudy.study.entry_points import FAMILIES
from kernelstudy.variants.registry import BASELINES

Schema = dict[str, Any]
_TABLES: Mapping[str, Collection[str]] = {
    "operator": OPERATORS,
    "dtype": DTYPES,
    "kernel": FAMILIES,
    "baseline": BASELINES,
}


def study_schema() -> Schema:
    schema = {"title": "Study", **_schema(STUDY)}
    schema["properties"]["variants"]["propertyNames"]["not"] = {"const": TWIN}
    return schema


def _schema(value: values.Value) -> Schema:
    match value:
        case values.Whole(low, high):
            return {"type": "integer", "minimum": low, "maximum": high}
        case values.Number(low, high):
            return {"type": "number", "minimum": low, "maximum": high}
        case values.Choice(options):
            return {"enum": list(options)}
        case values.Registered(table):
            return {"enum": list(_TABLES[table])}
        case values.Flag():
            return {"type": "boolean"}
        case values.Text(""):
            return {"type": "string", "minLength": 1}
        case values.Text(pattern):
            return {"type": "string", "pattern": f"^{pattern}$"}
        case values.Scalar():
            return {"type": ["boolean", "number", "string"]}
        case values.Listed(item):
            return {"anyOf": [_schema(item), {"type": "array", "items": _schema(item)}]}
        case values.Table(item, key, least, most):
            return {
                "type": "object",
                "minProperties": least,
                "maxProperties": most,
                "propertyNames": _schema(key),
                "additionalProperties": _schema(item),
            }
        case values.Keys(known, required):
            return {
                "type": "object",
                "properties": {name: _schema(each) for name, each in known.items()},
                "required": list(required),
                "additionalProperties": False,
            }
        case values.Either(forms):
            return {"anyOf": list(map(_schema, forms))}
