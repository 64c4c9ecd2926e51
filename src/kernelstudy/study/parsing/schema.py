"""The JSON Schema of a study file, for editors. The parser also takes other spellings."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta

from kernelstudy.model import keys
from kernelstudy.model.dtypes import DTYPES
from kernelstudy.model.keys import Identifier, Name, Threads, matching, one_of
from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES
from kernelstudy.model.problem import MAX_ELEMENTS, PASSES
from kernelstudy.model.study import TWIN, Param
from kernelstudy.problems import OPERATORS
from kernelstudy.study.parsing.entry_points import FAMILIES
from kernelstudy.variants.registry import BASELINES

Schema: TypeAlias = dict[str, Any]
_SIZE = r"[0-9_]+( *\.\. *[0-9_]+( *: *[0-9_]+)?)?"  # in `8..64*2`, `*2` matches as a size
_Size: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_ELEMENTS)]
_ShapeText: TypeAlias = Annotated[str, matching(f"{_SIZE}( *[xX×*] *{_SIZE})*")]
_Shape: TypeAlias = _ShapeText | _Size | list[_Size] | dict[str, _Size | _ShapeText]
_of = msgspec.json.schema


def study_schema() -> Schema:
    operator = _either(_of(one_of(*OPERATORS)), _text(r".+\.(py|json|yml)"))
    shapes = _per_operator(_listed(_of(_Shape)))
    properties = {
        "name": _of(Name),
        "ops": _listed(operator),
        "variants": _variants(),
        "compare": _listed(_text("[^/]+/[^/]+")),
        "question": _of(Param | None),
        "device": _of(one_of(*ARRAYS_ON)),
        "shapes": shapes,
        "controls": shapes,
        "workloads": _per_operator(_of(str)),
        "set": _of(dict[str, Param | list[Param]]),
        "dtypes": _listed(_of(one_of(*DTYPES))),
        "passes": _per_operator(_listed(_of(one_of(*PASSES)))),
        "scalars": _of(dict[Identifier, Param]),
        "boundaries": _listed(_of(one_of(*keys.BOUNDARIES))),
        "threads": _listed(_of(Threads)),
        "step_shares": _of(dict[str, Annotated[float, Meta(ge=0, le=1)]]),
        "inputs": _of(dict[str, str]),
        "identical": _listed(_listed(_of(Name))),
        "protocol": _object({key: _of(kind) for key, kind in keys.PROTOCOL_KEYS.items()}),
    }
    known = {key: properties[key] for key in keys.STUDY_KEYS}
    # A variant with `rev: A..B` is compared across its commits. So `compare` and a second variant
    # are required only if no variant has such a range.
    no_range = {"additionalProperties": {"properties": {"rev": {"not": _text(r".*\.\..*")}}}}
    several = {"minProperties": keys.MIN_VARIANTS}
    return {
        "title": "Study",
        **_object(known, keys.REQUIRED),
        "if": {"properties": {"variants": no_range}},
        "then": {"required": ["compare"], "properties": {"variants": several}},
    }


def _variants() -> Schema:
    forms = (
        _object({name: _source(name)} | {k: _of(keys.VARIANT_KEYS[k]) for k in kind.keys}, [name])
        for name, kind in CAPABILITIES.items()
    )
    return {
        "type": "object",
        "maxProperties": keys.MAX_VARIANTS,
        "propertyNames": _of(Name) | {"not": {"const": TWIN}},
        "additionalProperties": _either(*forms),
    }


def _source(name: str) -> Schema:
    """The schema of the value under the key `name`, which gives a variant's kind, as in `cpp:`."""
    kind = CAPABILITIES[name]
    if kind.program:
        return _listed(_of(Param))
    if kind.shorthand or kind.peer:
        return _per_operator(_of(one_of(*(BASELINES if kind.peer else FAMILIES))))
    return _per_operator(_text(r".+\.json" if kind.packed else r".+: *\w+"))


def _object(properties: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _text(pattern: str) -> Schema:
    return _of(Annotated[str, matching(pattern)])


def _either(*forms: Schema) -> Schema:
    """A union of schemas. msgspec's own unions allow only one string, list or map type each."""
    return {"anyOf": list(forms)}


def _listed(item: Schema) -> Schema:
    return _either(item, {"type": "array", "items": item})


def _per_operator(value: Schema) -> Schema:
    return _either(value, {"type": "object", "additionalProperties": value})
