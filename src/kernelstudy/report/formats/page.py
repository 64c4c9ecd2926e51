"""A document as one HTML file that needs no network."""

import base64
import hashlib
import html
import re
from collections.abc import Mapping
from importlib import resources

from kernelstudy.report.document import (
    Block,
    Bullets,
    Claim,
    Document,
    Listing,
    Plots,
    Table,
    printable,
)

# The plots' colours. In an HTML page, each is replaced by the CSS variable of the same name, so
# that plots follow the light or dark theme.
PALETTE = {
    "paper": "#ffffff",
    "ink": "#1b1f24",
    "faint": "#7a828c",
    "rule": "#d9dde2",
    "blue": "#0b63b6",
    "orange": "#b8480a",
    "green": "#0a7a5a",
    "purple": "#8a4fb0",
}


def escape(text: str) -> str:
    return html.escape(printable(text))


def page(title: str, body: str) -> str:
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src "
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}'sha256-{allowed}'">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<main>
{body}
</main>
<script>{script}</script>
</body>
</html>
"""


def document_html(document: Document, svgs: Mapping[str, str]) -> str:
    anchors = [section.title.lower().replace(" ", "-") for section in document.sections]
    sections = list(zip(anchors, document.sections, strict=True))
    links = "".join(f'<a href="#{anchor}">{escape(s.title)}</a> ' for anchor, s in sections[1:])
    parts = [f"<h1>{escape(document.title)}</h1>"]
    if document.question:
        parts.append(f'<p class="question">{escape(document.question)}</p>')
    for index, (anchor, section) in enumerate(sections):
        parts += [f'<section id="{anchor}">', f"<h2>{escape(section.title)}</h2>"]
        parts += [*(_block(block, svgs) for block in section.blocks), "</section>"]
        if index == 0:
            parts.append(f'<nav aria-label="Sections">{links}</nav>')
    return page(document.title, "\n".join(parts))


def table_html(table: Table) -> str:
    """A table as HTML. Optional end tags are left out, to keep the page small."""
    classes = {"name": "", "number": " class=n", "prose": " class=p", "verdict": ""}
    header = "".join(f"<th scope=col{classes[c.kind]}>{escape(c.title)}" for c in table.columns)
    rows = []
    for row in table.rows:
        cells = "<tr>"
        for column, text in zip(table.columns, map(escape, row), strict=True):
            mark = f' class="{text}"' if column.kind == "verdict" else classes[column.kind]
            cells += f"<td{mark}>{text}"
        rows.append(cells)
    title, body = escape(table.title), "\n".join(rows)
    note = f'<p class="note">{escape(table.note)}</p>\n' if table.note else ""
    heading = f"<h3>{title}</h3>\n" if title else ""
    return (
        f"{heading}{note}"
        f'<div class="scroll" role="region" tabindex="0" aria-label="{title}"><table>\n'
        f"<thead><tr>{header}</thead>\n<tbody>\n{body}\n</tbody></table></div>"
    )


def claim_html(claim: Claim) -> str:
    lines = [f"<strong>{escape(claim.text)}</strong>", *map(escape, claim.reasons)]
    return f'<p class="claim{" loss" if claim.is_loss else ""}">{"<br>".join(lines)}</p>'


def _block(block: Block, svgs: Mapping[str, str]) -> str:
    match block:
        case str():
            return f"<p>{escape(block)}</p>"
        case Claim():
            return claim_html(block)
        case Bullets():
            return "<ul>\n" + "".join(f"<li>{escape(i)}</li>\n" for i in block.items) + "</ul>"
        case Table():
            return table_html(block)
        case Listing():
            text = f'<pre tabindex="0">{escape(block.text)}</pre>'
            folded = f"<details><summary>{escape(block.title)}</summary>{text}</details>"
            return folded if block.title else text
        case Plots():
            figures = (
                f'<figure><div role="img" aria-label="{escape(plot.caption)}">'
                f"{_themed(svgs.get(plot.name + '.svg', ''))}</div>"
                f"<figcaption>{escape(plot.caption)}</figcaption></figure>\n"
                for plot in block.plots
            )
            return f'<div class="plots">\n{"".join(figures)}</div>'


def _themed(svg: str) -> str:
    """An SVG for use inside the page, with CSS variables in place of its colours."""

    def recoloured(style: re.Match[str]) -> str:
        text = style[0]
        for name, colour in PALETTE.items():
            text = text.replace(colour, f"var(--{name})")
        return text

    return re.sub(r'<[^<>]* style="[^"]*"', recoloured, svg[max(0, svg.find("<svg")) :])
