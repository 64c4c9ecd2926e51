"""The facts in a piece of a report's text, apart from the words around them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

from kernelstudy.method.ratios import Verdict
from kernelstudy.model.study import param_text
from kernelstudy.report.results import Results

_TOKEN = re.compile(
    r"(?P<figure>\b[0-9a-f]{12,}\b(?!\.\d)|\d+(?:x\d+)+"  # a hash, a shape, or a number
    r"|(?:(?<!\w)[-+])?(?:\d+(?:,\d{3}(?!\d))*|(?=\.\d))(?:\.\d+)*(?:e[-+]?\d+)?)"
    rf"|(?P<verdict>(?i:(?:not )?(?:{'|'.join(get_args(Verdict))}))\b)"
    r"|(?P<word>[^\W\d_][^\W_]*)"
)
_QUOTED = re.compile(r"(?<!\w)'([^' ]+)'(?!\w)|([\w.+-]+)/([\w.+-]*\w)")
_UNITS = {"ns", "us", "ms"}
# Figures that explain the method, and say nothing of a run.
_CONSTANTS = re.compile(
    r"(?<![\d.])95% (interval|of the time)|(below|above|from|less|excludes) 1\b(?!\.\d)"
)
_PROSE_WORDS, _WORDS_AFTER, _SHORT_WORD = 3, 3, 3

Kind = Literal["figure", "verdict", "name", "word"]


@dataclass(frozen=True)
class Vocabulary:
    """What one run calls things."""

    variants: frozenset[str]
    boundaries: frozenset[str]
    names: frozenset[str]  # each word of its cases, variants and params


def vocabulary_of(results: Results) -> Vocabulary:
    plan = results.plan
    texts = [f"{case.id} {results.label(case)}" for case in plan.cases]
    for variant in plan.variants:
        values = [*variant.params.values(), *(v for own in variant.sweep.values() for v in own)]
        texts += [variant.name, *map(param_text, values)]
    return Vocabulary(
        frozenset(variant.name for variant in plan.variants),
        frozenset(case.boundary for case in plan.cases),
        frozenset(match[0] for text in texts for match in _TOKEN.finditer(_folded(text))),
    )


@dataclass(frozen=True)
class Phrase:
    """A sentence, a passage or a cell."""

    text: str
    vocabulary: Vocabulary

    @cached_property
    def tokens(self) -> list[tuple[Kind, str]]:
        return [self._token(match) for match in _TOKEN.finditer(_folded(self.text))]

    def _token(self, match: re.Match[str]) -> tuple[Kind, str]:
        if match["figure"]:
            return "figure", match[0].replace(",", "")
        if match["verdict"]:
            return "verdict", match[0].lower()
        is_name = match[0] in self.vocabulary.names or match[0] in _UNITS
        return "name" if is_name else "word", match[0]

    def _all(self, *kinds: Kind) -> list[str]:
        return [text for kind, text in self.tokens if kind in kinds]

    @cached_property
    def facts(self) -> list[str]:
        return self._all("figure", "verdict", "name")

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """With a gap for each fact."""
        return tuple(text if kind == "word" else "" for kind, text in self.tokens)

    @property
    def is_prose(self) -> bool:
        return len(self._all("word")) >= _PROSE_WORDS

    @cached_property
    def variants(self) -> list[str]:
        """Those in quotes or in a pair, since a variant may be called `on`."""
        named = (name for match in _QUOTED.finditer(self.text) for name in match.groups())
        return list(dict.fromkeys(name for name in named if name in self.vocabulary.variants))

    @cached_property
    def boundaries(self) -> list[str]:
        return sorted(self.vocabulary.boundaries.intersection(self._all("name")))

    @cached_property
    def figures(self) -> list[str]:
        plain = Phrase(_CONSTANTS.sub("", self.text), self.vocabulary)
        return plain._all("figure")

    @cached_property
    def tally(self) -> set[tuple[str, str]]:
        """Such as 5 faster, 1 slower."""
        pairs = pairwise(self.tokens)
        return {(a[1], b[1]) for a, b in pairs if a[1].isdigit() and b[0] == "verdict"}

    @cached_property
    def verdicts(self) -> set[str]:
        """Those that are counted, or said of a variant. Elsewhere they are ordinary words."""
        said = {"faster", "slower", "not faster", "not slower"} if self.variants else set()
        return {verdict for _, verdict in self.tally} | said.intersection(self._all("verdict"))

    @property
    def claims(self) -> bool:
        return bool(self.figures or self.verdicts)

    @cached_property
    def topic(self) -> set[str]:
        """Its variants and longer words, of which any rewording keeps one."""
        words = self._all("word", "name", "verdict")
        longer = (word.lower().rstrip("s") for word in words if len(word) > _SHORT_WORD)
        return {*longer, *self.variants}

    def _placed_figures(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """Each with the word before it and those after it."""
        words = ["", *("#" if kind == "figure" else text for kind, text in self.tokens)]
        for index, (kind, text) in enumerate(self.tokens):
            if kind == "figure":
                yield tuple(words[index : index + 2 + _WORDS_AFTER]), text

    def supports(self, old: "Phrase") -> bool:
        """Whether this could be `old` in other words, maybe with further facts."""
        if old.wording == self.wording and old.facts != self.facts:
            return False
        placed = set(self._placed_figures())
        places = {place for place, _ in placed}
        return (
            not Counter(old.figures) - Counter(self._all("figure"))
            and _in_order((figure for figure in old.figures if "." in figure), self.figures)
            and all(found in placed for found in old._placed_figures() if found[0] in places)
            and old.verdicts.issubset(self._all("verdict"))
            and (not old.tally or not self.tally or old.tally == self.tally)
            and _either_within(old.variants, self.variants)
            and _either_within(old.boundaries, self.boundaries)
        )


def _either_within(first: Sequence[str], second: Sequence[str]) -> bool:
    return _in_order(first, second) or _in_order(second, first)


def _in_order(some: Iterable[str], among: Sequence[str]) -> bool:
    rest = iter(among)
    return all(item in rest for item in some)


def _folded(text: str) -> str:
    """LaTeX sets accents apart from their letters, and µs is also written us."""
    if text.isascii():
        return text
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return plain.replace("\N{GREEK SMALL LETTER MU}", "u").replace("\N{MINUS SIGN}", "-")
