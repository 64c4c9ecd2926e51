"""Read a report's file back as what it says: passages and tables, without their style."""

import csv
import io
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_INLINE = {"a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6", "caption"}
_LISTING = {"summary", "pre"}
_LATEX_CHARACTER = re.compile(r"\{\[U\+([0-9A-F]{4,5})\]\}")
_LATEX_LAYOUT = re.compile(r"\\(?:begin|end)\{\w+\*?\}(?:\{.*\}$)?")
_LATEX_MARKUP = re.compile(r"\\([#$%&_{}])|\\char\d+|\\[A-Za-z]+\*?|\\.|[{}$]")


@dataclass
class Grid:
    """A table, whose first row is its header."""

    title: str
    rows: list[list[str]] = field(default_factory=list)


@dataclass
class Contents:
    passages: list[str] = field(default_factory=list)  # headings, paragraphs, bullets, captions
    grids: list[Grid] = field(default_factory=list)
    plots: list[str] = field(default_factory=list)  # all the text of each one that is inlined


def contents_of(name: str, text: str) -> Contents:
    """By the file's name; any other kind is read as HTML."""
    if name.endswith(".csv"):
        return Contents(grids=[Grid("", list(csv.reader(io.StringIO(text))))])
    if name.endswith(".tex"):
        return _latex_contents(text)
    if name.endswith(".md"):
        text = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    reader = _PageReader()
    reader.feed(f"{text}</svg><hr>")  # which end whatever was left open
    reader.close()
    return reader.contents


class _PageReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.contents = Contents()
        self._pieces: list[str] = []
        self._heading = ""
        self._within = ""  # an element that holds no passage, until its end
        self._folded = self._in_cell = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._within in _LISTING and tag not in _INLINE:
            self._within = ""
        if self._within or self._is_inline(tag):
            return
        self._flush()
        grids = self.contents.grids
        # What is folded away is captured code, which the run itself holds.
        if tag in ("style", "script", "svg") or (self._folded and tag in _LISTING):
            self._within = tag
        elif tag == "details":
            self._folded = True
        elif tag == "img":
            self.contents.passages.append(dict(attrs).get("alt") or "")
        elif tag == "table":
            grids.append(Grid(self._heading))
        elif tag == "tr" and grids:
            grids[-1].rows.append([])
        elif tag in ("td", "th") and grids and grids[-1].rows:
            grids[-1].rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag: str) -> None:
        if self._within:
            if tag == self._within == "svg":
                self.contents.plots.append(self._text())
            if tag == self._within:
                self._within = ""
        elif not self._is_inline(tag):
            text = self._flush()
            self._heading = text if tag in _HEADINGS else self._heading
            self._folded &= tag != "details"
            self._in_cell &= tag not in ("td", "th", "tr", "table")

    def handle_data(self, data: str) -> None:
        if self._within in ("", "svg"):
            self._pieces.append(data)

    def _is_inline(self, tag: str) -> bool:
        if tag == "code":  # a name, as in quotes
            self._pieces.append("'")
        return tag in _INLINE

    def _text(self) -> str:
        text, self._pieces = " ".join("".join(self._pieces).split()), []
        return text

    def _flush(self) -> str:
        text = self._text()
        if text and self._in_cell and self.contents.grids[-1].rows[-1:] not in ([], [[]]):
            row = self.contents.grids[-1].rows[-1]
            row[-1] = f"{row[-1]} {text}".strip()
        elif text:
            self.contents.passages.append(text)
        return text


def _latex_contents(text: str) -> Contents:
    contents, heading, in_table = Contents(), "", False
    for line in text.split(r"\begin{document}", 1)[-1].splitlines():
        if re.search(r"\\(begin|end)\{(longtable|tabular)\}", line):
            in_table = r"\begin" in line
            contents.grids += [Grid(heading)] if in_table else []
        line = _LATEX_LAYOUT.sub("", line)
        if in_table and line.endswith("\\\\"):
            contents.grids[-1].rows.append(list(map(_plain, re.split(r"(?<!\\)&", line))))
        elif plain := _plain(line):
            heading = plain if "section*{" in line else heading
            contents.passages.append(plain)
    return contents


def _plain(latex: str) -> str:
    text = _LATEX_CHARACTER.sub(lambda match: chr(int(match[1], 16)), latex.replace(r"\mu", "µ"))
    return " ".join(_LATEX_MARKUP.sub(lambda match: match[1] or "", text).split())
