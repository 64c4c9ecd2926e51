"""Remove paths and credentials from benchmarks' names, which may be whole command lines."""

from collections import Counter
from collections.abc import Sequence

from kernelstudy.base.scrub import scrub
from kernelstudy.store.imported.samples import NAME_CHARACTERS, plain_name

_NUMBER_CHARACTERS = 10


def public_names(names: Sequence[str]) -> dict[str, str]:
    """Map each name to its cleaned form. Names that then collide get " #1", " #2" and so on."""
    public = {name: plain_name(scrub(name)) or "unnamed" for name in names}
    counts = Counter(name.casefold() for name in public.values())
    taken = set(counts)
    for name, short in public.items():
        if short != name and (counts[short.casefold()] > 1 or len(short) > NAME_CHARACTERS):
            start = short[: NAME_CHARACTERS - _NUMBER_CHARACTERS].rstrip()
            numbered = (f"{start} #{number}" for number in range(1, len(taken) + 2))
            public[name] = next(one for one in numbered if one.casefold() not in taken)
            taken.add(public[name].casefold())
    return public
