"""A document as GitHub's Markdown."""

import re

from kernelstudy.report.document import (
    Block,
    Bullets,
    Claim,
    Document,
    Listing,
    Plots,
    Table,
    one_line,
    printable,
)

# Characters that need escaping. An underscore inside a word does not. A colon or a dot does where
# it would start a link or an emoji.
_MARKUP = re.compile(
    r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|(?!\d\d:)[\w+-]+:)|(?<=www)\."
)
_BLOCK_START = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)


def document_markdown(document: Document) -> str:
    parts = [f"# {escape(document.title)}", _paragraph(document.question)]
    for section in document.sections:
        parts += [f"## {escape(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def table_markdown(table: Table, escaped_columns: int = 0) -> str:
    """Write a table. Its first `escaped_columns` columns hold Markdown, and are not escaped."""
    lines = [
        [escape(column.title) for column in table.columns],
        ["--:" if column.kind == "number" else "---" for column in table.columns],
        *([*row[:escaped_columns], *map(escape, row[escaped_columns:])] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", escape(text))


def _block(block: Block) -> str:
    match block:
        case str():
            return _paragraph(block)
        case Claim():
            return " ".join([f"**{escape(block.text)}**", *map(escape, block.reasons)])
        case Bullets():
            return "\n".join(f"- {_paragraph(item)}" for item in block.items)
        case Table():
            parts = f"### {escape(block.title)}", _paragraph(block.note), table_markdown(block)
            return "\n\n".join(filter(None, parts))
        case Listing():
            lines = [] if block.title else printable(block.text).splitlines()
            return "\n".join(f"    {line}" for line in lines)
        case Plots():
            return "\n".join(f"![{escape(p.caption)}](plots/{p.name}.svg)" for p in block.plots)
