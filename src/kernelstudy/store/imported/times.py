"""Parse a column of times. The column as a whole decides whether "1,234" is 1234 or 1.234."""

import re
from collections.abc import Sequence
from decimal import Decimal

from kernelstudy.store.imported.sheet import TIME_EXPONENTS, Sheet

# A time outside these limits is refused. They admit any real time, and keep every ratio finite.
LEAST_US, MOST_US = 1e-30, 1e30
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_EITHER = re.compile(r"\+?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_times_us(
    sheet: Sheet, cells: Sequence[str], lines: Sequence[int], mark: str | None
) -> list[float]:
    """Parse the cells as microseconds. The decimal `mark` is guessed if it is None."""
    mark = mark or _decimal_mark(sheet, cells, lines)
    groups = _SPACES + ("." if mark == "," else ",")
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+)"
    number = re.compile(rf"\+?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?\d{{1,3}})?")
    plain = str.maketrans(mark, ".", groups)
    exponent, times = TIME_EXPONENTS[sheet.time_column], []
    for cell, line in zip(cells, lines, strict=True):
        time_us = 0.0
        if number.fullmatch(cell):
            text = cell.translate(plain)
            # Convert the unit in decimal, so that 1.1 ms and 1100 us give the same float.
            time_us = float(Decimal(text).scaleb(exponent) if exponent else text)
        if not LEAST_US <= time_us <= MOST_US:
            raise sheet.error(
                line,
                f"{sheet.time_column} is {cell[:40]!r}, and a time must be a positive, finite "
                f"number (the decimal mark is {mark!r} here). Fix it, or remove its whole block.",
            )
        times.append(time_us)
    return times


def _decimal_mark(sheet: Sheet, cells: Sequence[str], lines: Sequence[int]) -> str:
    doubtful, whole = None, False
    for index, cell in enumerate(cells):
        last = max(cell.rfind("."), cell.rfind(","))
        if last < 0:
            whole = True
        elif _EITHER.fullmatch(cell):
            doubtful = index if doubtful is None else doubtful
        elif cell.count(cell[last]) == 1:
            return cell[last]
        else:
            return "," if cell[last] == "." else "."
    usual = "," if sheet.delimiter == ";" else "."
    if doubtful is None:
        return usual
    other = "." if usual == "," else ","
    if not any(other in cell for cell in cells) and (sheet.delimiter == "," or not whole):
        return usual
    raise sheet.error(
        lines[doubtful],
        f"{cells[doubtful]!r} may hold a decimal mark or a thousands mark. "
        "Say which mark is the decimal one: --decimal . or --decimal ,",
    )
