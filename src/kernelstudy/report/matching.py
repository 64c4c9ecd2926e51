"""Find each fact of a stored report in its own place in the report that the run gives today.

What both have word for word is set aside first. So a figure cannot borrow its support from another
row or sentence that is still there, and only what was reworded is judged by its facts.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

from kernelstudy.report.facts import Phrase, Vocabulary
from kernelstudy.report.reading import Contents, Grid

_SENTENCE_END = re.compile(r"(?<=[.!?]) ")
_FREE_TEXT = "note"  # the one column of a CSV file that may be reworded


@dataclass(frozen=True)
class Unfounded:
    has: str
    among: Sequence[str]  # what the run gives, and the stored report lacks


def unfounded(stored: Contents, today: Contents, vocabulary: Vocabulary) -> Iterator[Unfounded]:
    phrase = cache(partial(Phrase, vocabulary=vocabulary))
    titles = {grid.title for grid in stored.grids}
    for grid in stored.grids:
        same = [other for other in today.grids if other.title == grid.title]
        others = same or [other for other in today.grids if other.title not in titles]
        header = {title for row in grid.rows[:1] for title in row}
        others.sort(key=lambda other: -len(header.intersection(other.rows[0])))
        found = [_unfounded_row(grid, other, phrase) for other in others or [Grid("", [[]])]]
        if all(found) and found[0]:
            yield found[0]
    yield from _unfounded_sentences(stored.passages, today.passages, phrase)


def unfounded_in_csv(stored: Grid, today: Grid, vocabulary: Vocabulary) -> Iterator[Unfounded]:
    """Scripts read these, so every row is there, and all but its note is spelt as it was."""
    phrase = cache(partial(Phrase, vocabulary=vocabulary))
    if not stored.rows or not stored.rows[0] or not set(stored.rows[0]) <= set(today.rows[0]):
        yield Unfounded(",".join(*stored.rows[:1] or [[]]), [",".join(today.rows[0])])
    elif found := _unfounded_row(stored, today, phrase, verbatim=True):
        yield found
    elif len(stored.rows) != len(today.rows):
        yield Unfounded(f"{len(stored.rows) - 1} rows", [f"{len(today.rows) - 1} rows"])


def _unfounded_sentences(
    stored: Sequence[str], today: Sequence[str], phrase: Callable[[str], Phrase]
) -> Iterator[Unfounded]:
    old, new = ([_SENTENCE_END.split(passage) for passage in side] for side in (stored, today))
    in_old, in_new = ({sentence for passage in side for sentence in passage} for side in (old, new))
    unmatched = [[phrase(s) for s in passage if s not in in_old] for passage in new]
    reworded = _passages([" ".join(s.text for s in own) for own in unmatched if own], phrase)
    unused = Counter(fact for own in unmatched for sentence in own for fact in sentence.facts)
    for sentence in (phrase(s) for passage in old for s in passage if s not in in_new):
        alike = [s for own in unmatched for s in own if s.wording == sentence.wording]
        if alike or sentence.claims:
            candidates = alike or [other for other in reworded if other.topic & sentence.topic]
            unused.subtract(sentence.figures)  # each of today's figures vouches for only one
            overdrawn = any(unused[figure] < 0 for figure in sentence.figures)
            if overdrawn or not any(candidate.supports(sentence) for candidate in candidates):
                yield Unfounded(sentence.text, [candidate.text for candidate in candidates])


def _passages(texts: Sequence[str], phrase: Callable[[str], Phrase]) -> list[Phrase]:
    """Each passage, also with the next if that goes on about the same variant."""
    passages = list(map(phrase, texts))
    for first, second in pairwise(passages.copy()):
        subjects = {*first.variants, *first.boundaries}
        if first.variants and subjects.issuperset(second.variants + second.boundaries):
            passages.append(phrase(f"{first.text} {second.text}"))
    return passages


def _unfounded_row(
    stored: Grid, today: Grid, phrase: Callable[[str], Phrase], verbatim: bool = False
) -> Unfounded | None:
    """A column is found by its title or, if today's table lacks that, by what it holds."""
    header, *rows = stored.rows or [[]]
    ragged = [row for row in rows if len(row) != len(header)]
    if ragged:
        return Unfounded(" | ".join(ragged[0]), [])
    titles = today.rows[0]
    lacking = partial(_lacking, rows, today, phrase, verbatim)
    columns = {index: titles.index(title) for index, title in enumerate(header) if title in titles}
    if found := lacking(columns):
        return found
    for index, title in enumerate(header):
        if index in columns or not any(phrase(row[index]).facts for row in rows):
            continue
        fitting = (
            place
            for place, other in enumerate(map(phrase, titles))
            if place not in columns.values()
            and (not other.facts or set(other.facts).issuperset(phrase(title).facts))
            and not lacking(columns | {index: place})
        )
        if (place := next(fitting, None)) is None:
            cells = ", ".join(row[index] for row in rows)
            return Unfounded(f"the column '{title}' of '{stored.title}': {cells}", [])
        columns[index] = place
    return None


def _lacking(
    rows: Sequence[Sequence[str]],
    today: Grid,
    phrase: Callable[[str], Phrase],
    verbatim: bool,
    columns: dict[int, int],
) -> Unfounded | None:
    """The first row that has no row of its own today. `columns` maps stored places to today's."""
    if not columns:
        return None
    old = Counter(tuple(row[index] for index in columns) for row in rows)
    new = Counter(tuple(row[place] for place in columns.values()) for row in today.rows[1:])
    in_use = [set(cells) for cells in zip(*new, strict=True)]
    fixed = [verbatim and today.rows[0][place] != _FREE_TEXT for place in columns.values()]

    def agree(then: str, now: str, column: int) -> bool:
        # A text that today's column still uses has not been reworded.
        if then == now or fixed[column] or (then and then in in_use[column]):
            return then == now
        if phrase(now).is_prose:
            return phrase(now).supports(phrase(then))
        return phrase(now).facts == phrase(then).facts

    spare = list((new - old).elements())
    for row in (old - new).elements():
        own = next((other for other in spare if all(map(agree, row, other, range(len(row))))), None)
        if own is None:
            return Unfounded(" | ".join(row), [" | ".join(other) for other in spare])
        spare.remove(own)
    return None
