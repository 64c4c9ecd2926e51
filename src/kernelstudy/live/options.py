"""Read and validate the options of `bench`."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelstudy.base.errors import InputError
from kernelstudy.live.calls.arguments import Passed
from kernelstudy.live.checks.bounds import Tolerance
from kernelstudy.model.keys import MAX_VARIANTS
from kernelstudy.model.study import CASE_NAME, NAME, TWIN


@dataclass(frozen=True)
class Options:
    variants: Mapping[str, Callable[..., Any]]
    reference: Callable[..., Any] | None
    backward: bool
    tolerance: Tolerance | None
    check: bool  # also False for a lone variant with no reference to check it against
    boundary: str
    vary: bool
    profile: bool


def named_variants(variants: Any, reference: object) -> dict[str, Callable[..., Any]]:
    if callable(variants) and not isinstance(variants, Mapping):
        name = str(getattr(variants, "__name__", type(variants).__name__))
        variants = {name if NAME.fullmatch(name) and name != TWIN else "callable": variants}
    if not isinstance(variants, Mapping) or not 1 <= len(variants) <= MAX_VARIANTS:
        raise InputError(
            f"bench: for `variants`, give a dict of 1 to {MAX_VARIANTS} callables, or one "
            "callable, as in bench({'new': new, 'old': old}, x)."
        )
    for name in variants:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name == TWIN:
            raise InputError(
                f"bench: {name!r} cannot name a variant. Use up to 64 letters, digits, '-', '_', "
                f"'+' and '.'. The name '{TWIN}' is that of the control."
            )
    if len({name.lower() for name in variants}) < len(variants):
        raise InputError("bench: two names differ only in letter case. Rename one.")
    named = {f"'{name}'": function for name, function in variants.items()}
    for who, function in (named | ({} if reference is None else {"reference": reference})).items():
        if not callable(function):
            mistaken = "name" if isinstance(function, str) else "result"
            raise InputError(
                f"bench: {who} is a {type(function).__name__}. "
                f"Pass the function, not its {mistaken}."
            )
    return dict(variants)


def named_cases(args: Sequence[Any], kwargs: Any, cases: Any) -> dict[str, Passed]:
    """Each case's arguments, by its name. Without `cases` there is one case, named ""."""
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise InputError("bench: `kwargs` must be a dict by keyword, as in kwargs={'dim': -1}.")
    if cases is None:
        return {"": Passed.of(args, kwargs)}
    if args:
        raise InputError("bench: `cases` stands in place of the arguments. Give one or the other.")
    if not isinstance(cases, Mapping) or not cases:
        raise InputError(
            "bench: `cases` must be a dict of tuples of arguments, as in "
            "cases={'small': (x1,), 'large': (x2,)}."
        )
    found = {}
    for key, given in cases.items():
        name = "x".join(map(str, key)) if isinstance(key, tuple) else str(key)
        if not CASE_NAME.fullmatch(name) or name in found:
            raise InputError(
                f"bench: {key!r} cannot name one of the `cases`. Give each its own name, of up to "
                "64 letters, digits, spaces and any of - _ + . = ( )."
            )
        found[name] = Passed.of(given if type(given) in (tuple, list) else [given], kwargs)
    return found


def tolerance_of(tolerance: Any) -> Tolerance | None:
    if tolerance is None:
        return None
    is_dict = isinstance(tolerance, Mapping) and tolerance and tolerance.keys() <= {"rtol", "atol"}
    if not is_dict or not all(map(_is_a_size, tolerance.values())):
        raise InputError(
            "bench: `tolerance` must be a dict of rtol and atol, each a finite number that is not "
            "negative, as in tolerance={'rtol': 1e-2, 'atol': 1e-3}."
        )
    return float(tolerance.get("rtol", 0)), float(tolerance.get("atol", 0))


def _is_a_size(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
