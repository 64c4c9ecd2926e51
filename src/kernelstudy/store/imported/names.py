"""The names of cases and variants in a run's samples.csv, which must not open as formulas."""

import re

# Some spreadsheets split cells at semicolons, whatever the file's name says. No name holds two
# spaces in a row, so this guard cannot be mistaken for a name's own apostrophe.
_GUARD = "'  "
_FORMULA = r'(?="*[=+@-])'


def guarded_name(name: str) -> str:
    return re.sub(f"(^|;){_FORMULA}", rf"\1{_GUARD}", name)


def true_name(cell: str) -> str:
    return re.sub(f"(^|;){_GUARD}{_FORMULA}", r"\1", cell) if _GUARD in cell else cell
