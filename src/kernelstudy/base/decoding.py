"""Turn the bytes of a user's file into text."""

import math

from charset_normalizer import from_bytes

from kernelstudy.base.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # UTF-16 and UTF-32 need a byte order mark


def decoded(data: bytes, label: str) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252. `label` names the file in an error."""
    # charset_normalizer scores each decoding as prose, and would prefer a wrong one for text that
    # is full of symbols. Scoring one character turns that off, so that valid UTF-8 is always read
    # as UTF-8.
    match = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        steps=1,
        chunk_size=1,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{label}: is not text, or is cut short. Save it as UTF-8.")
    return str(match)
