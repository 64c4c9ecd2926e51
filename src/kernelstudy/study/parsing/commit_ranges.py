"""Expand a variant with `rev: A..B` into one variant for each commit."""

from dataclasses import replace
from itertools import pairwise

from kernelstudy.model.study import Variant
from kernelstudy.study.file_trees import commits_between
from kernelstudy.study.parsing.fields import NotFound
from kernelstudy.study.parsing.operators import Operators
from kernelstudy.study.parsing.variants import anchor_of, read_variant
from kernelstudy.study.parsing.yaml_nodes import Node

MAX_COMMITS = 32


def read_variants(key: Node, entry: Node, ops: Operators, device: str) -> list[Variant]:
    """The variants of one entry. A range gives one for each commit, named `NAME.HASH`."""
    pairs = entry.pairs(f"variant '{key.text('a name')[:80]}'", "{python: kernel.py:function}")
    rev = next((value for name, value in pairs if str(name.value).lower() == "rev"), None)
    if not rev or ".." not in (text := rev.text("`rev`")):
        return [read_variant(key, entry, ops, device)]
    try:
        commits = commits_between(anchor_of(key, entry, ops), text, MAX_COMMITS)
    except ValueError as error:
        raise rev.error(f"{error}.") from None
    found: dict[str, Variant | NotFound] = {}
    for commit, short in commits.items():
        own = [(name, replace(v, value=commit) if v is rev else v) for name, v in pairs]
        name = replace(key, value=f"{key.text('a name')}.{short}")
        try:
            found[commit] = read_variant(name, replace(entry, value=own), ops, device)
        except NotFound as error:
            found[commit] = error
    whole = next((one for one in found.values() if isinstance(one, Variant)), None)
    variants = []
    for commit, one in found.items():
        if isinstance(one, NotFound):
            if not whole:  # no commit has the file, so its name is a mistake
                raise one
            own_name = f"{key.text('a name')}.{commits[commit]}"
            one = Variant(own_name, whole.kind, {}, commit=commit, missing=one.name)
        variants.append(replace(one, rev=text))
    return variants


def neighbours(ranges: dict[str, list[str]]) -> list[tuple[str, str]]:
    """The comparisons that a range implies: each commit against the one before it."""
    return [(later, earlier) for names in ranges.values() for earlier, later in pairwise(names)]
