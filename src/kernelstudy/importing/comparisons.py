"""Parse `--compare A/B` into pairs of variants."""

import re
from collections.abc import Iterable, Sequence

from kernelstudy.base.errors import InputError, suggest
from kernelstudy.model.study import TWIN
from kernelstudy.store.imported.samples import plain_name


def pairs_of(
    compare: Sequence[str], variants: Iterable[str], label: str
) -> tuple[tuple[str, str], ...]:
    known = {name.casefold(): name for name in variants if name != TWIN}
    return tuple(dict.fromkeys(_pair(text, known, label) for text in compare))


def _pair(text: str, known: dict[str, str], label: str) -> tuple[str, str]:
    # A variant's name may itself hold a slash, so try each slash as the separator.
    name = plain_name(text)
    splits = [(name[: m.start()].strip(), name[m.end() :].strip()) for m in re.finditer("/", name)]
    if not splits:
        raise InputError(
            f"--compare {text}: is not a comparison. Write A/B, for A's time over B's."
        )
    sides = max(splits, key=lambda sides: sum(side.casefold() in known for side in sides))
    for side in sides:
        if side == TWIN:
            raise InputError(f"--compare {text}: '{TWIN}' is reserved for the control. Rename it.")
        if side.casefold() not in known:
            remedy = suggest(side, list(known.values())[:100])
            raise InputError(f"{label}: has no variant '{side}' to compare. {remedy}")
    numerator, denominator = (known[side.casefold()] for side in sides)
    if numerator == denominator:
        raise InputError(f"--compare {text}: has one side twice. Name two variants.")
    return numerator, denominator
