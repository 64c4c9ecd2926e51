"""A document as a LaTeX file that compiles by itself. Each table can be copied out."""

import unicodedata

from kernelstudy.report.document import Bullets, Claim, Document, Listing, Table, one_line

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{array,booktabs,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\LTleft}{0pt}
\begin{document}
\small"""
_PROSE_MM = 150
_SPECIAL = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After the end of a row or an \item, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"\\texttt{{\\char{ord(character)}}}" for character in '\\~^"`'},
    "µ": r"$\mu$",
    "×": r"$\times$",
    "°": r"$^\circ$",
    "ß": r"\ss{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def escape(text: str) -> str:
    return "".join(map(_character, one_line(text))).replace("--", "-{}-")


def _character(character: str) -> str:
    if character in _SPECIAL or character.isascii():
        return _SPECIAL.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[U+{ord(character):04X}]}}"  # pdflatex stops at a character that it has no font for


def document_latex(document: Document) -> str:
    parts = [_PREAMBLE, f"\\section*{{{escape(document.title)}}}", escape(document.question)]
    for section in document.sections:
        blocks = []
        for block in section.blocks:
            if isinstance(block, Table):
                blocks.append(_table(block))
            elif isinstance(block, Claim):
                blocks += [f"\\textbf{{{escape(block.text)}}}", *map(escape, block.reasons)]
            elif isinstance(block, Bullets) and block.items:
                items = "".join(f"\\item {escape(item)}\n" for item in block.items)
                blocks.append(f"\\begin{{itemize}}\n{items}\\end{{itemize}}")
            elif isinstance(block, Listing) and not block.title:
                blocks += [f"\\texttt{{{escape(line)}}}" for line in block.text.splitlines()]
            elif isinstance(block, str):
                blocks.append(escape(block))
        parts += [f"\\subsection*{{{escape(section.title)}}}", *blocks] if blocks else []
    return "\n\n".join(filter(None, [*parts, r"\end{document}"])) + "\n"


def _table(table: Table) -> str:
    width_mm = _PROSE_MM // max(1, sum(column.kind == "prose" for column in table.columns))
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{width_mm}mm}}"
    if len(table.columns) > 3:  # in a wide table prose is short, and need not wrap
        wrapped = "l"
    layout = "".join({"number": "r", "prose": wrapped}.get(c.kind, "l") for c in table.columns)
    header, *rows = (
        " & ".join(map(escape, cells)) + r" \\"
        for cells in ([column.title for column in table.columns], *table.rows)
    )
    return "\n".join(
        [
            f"\\subsubsection*{{{escape(table.title)}}}",
            *([escape(table.note)] if table.note else []),
            f"\\begin{{longtable}}{{{layout}}}",
            *(r"\toprule", header, r"\midrule\endhead", *rows, r"\bottomrule", r"\end{longtable}"),
        ]
    )
