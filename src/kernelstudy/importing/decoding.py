"""A user's file as UTF-8."""

import math

from charset_normalizer import from_bytes

from kernelstudy.base.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def as_utf8(label: str, data: bytes) -> bytes:
    if data.startswith(_WORKBOOKS):
        raise InputError(f"{label}: is a workbook. Save it as CSV.")
    # The library scores text as prose, and would take rows of figures and signs for garbage. So no
    # score rules an encoding out, and only the file's first word or two is scored.
    match = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        steps=1,
        chunk_size=12,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{label}: is not text, or is cut short. Save it as CSV or JSON in UTF-8.")
    return match.output()
