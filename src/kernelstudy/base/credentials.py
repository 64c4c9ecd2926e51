"""Recognize credentials, hide them in text, and pass them to variants without storing them.

A credential is recognized by its form, such as `hf_...`, or by the name that it is assigned to, as
in `--password=...`. A credential in the environment is also searched for by its value.
"""

import base64
import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import takewhile
from typing import TypeAlias
from urllib.parse import quote

Span: TypeAlias = tuple[int, int]

HIDDEN = "[hidden]"
PASSED = "KS_SECRET_"  # the prefix of variables that carry secrets to a command's subprocesses
HOW_TO_PASS = (
    "A run is made to be shared, so it holds no credential. Export it in your shell, give the "
    "variant `env: {NAME: $NAME}`, and have the code read that variable."
)

_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", re.ASCII)
_FORMS = re.compile(
    r"""
    (?<![A-Za-z0-9])(?:
        ( hf_[A-Za-z0-9]{20,} | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,}
        | glpat-[\w-]{20,} | xox[abprs]-[\w-]{10,} | pypi-AgE[\w-]{20,} | AIza[\w-]{35}
        | A[KS]IA[A-Z0-9]{16}\b | sk-(?=[\w-]{0,80}\d)[\w-]{20,}
        | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+ )
      | [Bb]earer[ ]+((?=[\w.~+/-]{0,80}\d)[\w.~+/=-]{8,})
    )
    | Authorization:[ ]*[A-Za-z]+[ ]+([\w.~+/=-]{6,})
    | ://[^\s/:@'"]{0,99}:(?!pass(?:word)?@)([^\s/@'"${<%][^\s/@'"]{0,999})@
    | https?://([\w.-]{12,999})@
    | -----BEGIN[ A-Z]*PRIVATE[ ]KEY-----([\w\s+/=\\]{20,})
    """,
    re.VERBOSE | re.ASCII,
)
_USER_OPTION = re.compile(r"""(?<!\S)(?:-u|--user)[ =]['"]?[^\s:]{1,99}:([^\s'"]+)""")
# Matches a name and its value. It is a lookahead, and consumes no text, so that it also finds an
# assignment inside another, as in `--url=host?token=...`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=([\w-]{3,80})['"]?([ \t]*[=:][ \t]*|[ \t]+is[ \t]+|[ \t]+)"""
    r"""(?:"([^"\n]{1,999})"|'([^'\n]{1,999})'|([^\s'",;&(){}\[\]]{1,9999}+)(?![(\[])))"""
)
# Names that surely, or probably, mark a value as secret. Only a name's last word counts, so
# MAX_TOKENS and PAD_TOKEN_ID are ordinary settings.
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|(api|access|secret|private|license)_?key"
    r"|(^|_)(api|access|auth|hf|hub|gh|github|session|refresh)_?token)(_?\d+)?$"
)
_LIKELY_NAME = re.compile(r"(token|(^|_)(key|pass|pwd?|pat|auth|cookie|creds|sig))(_?\d+)?$")
_SETTING = re.compile(r"(?i)[-+]?[\d.]{1,5}|true|false|yes|no|on|off|none|null|[\dx]+x\d+|\W*")
# Values that do not count as secrets, unless their name is --token, TOKEN or a `_SURE_NAME`.
_ORDINARY = re.compile(
    r"""
      [a-z_.-]{1,15}\d{0,2} | [A-Z_]{1,15}      # row-major, bfloat16
    | -?[\d.]{1,10}(e[-+]?\d{1,3})?             # a number
    | [\d.:*x]+\.\.[\d.:*x]+                    # a range of shapes
    | [\w./-]+\.[a-z]{2,5}                      # a file
    | [\w./-]+\.(py|npz|safetensors)(:[\w.]+)?  # a function or a tensor in a file
    """,
    re.VERBOSE,
)
# A value of under 6 characters is not searched for. A longer one is found by its first 12.
_SHORTEST, _RECOGNIZABLE = 6, 12
_PRINTABLE = re.compile(rb"[\t\n\r -~]{12,}")
_NUMPY_ARRAY = b"\x93NUMPY"


def reference_in(value: str) -> str:
    """The variable that `$NAME` or `${NAME}` stands for. Empty for any other value."""
    match = _REFERENCE.fullmatch(value)
    return match[1] or match[2] if match else ""


def resolved(env: Mapping[str, str]) -> dict[str, str]:
    """Replace each `$NAME` in a variant's `env` by its value. Drop the entry if NAME is unset."""
    values = {
        name: os.environ.get(reference_in(value)) if reference_in(value) else value
        for name, value in env.items()
    }
    return {name: value for name, value in values.items() if value is not None}


@cache
def is_credential(name: str, value: str) -> bool:
    """Whether a variable looks secret. A false positive is harmless: the variant still gets it."""
    is_token = name.lower().endswith("token") and not value.lstrip("-").isdigit()
    return _is_named("TOKEN" if is_token else name, value) or bool(credentials_in(value))


def _is_named(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    is_sure = name in ("--token", "TOKEN") or bool(_SURE_NAME.search(words))
    if not (is_sure or _LIKELY_NAME.search(words)) or _SETTING.fullmatch(value):
        return False
    if reference_in(value) or value == HIDDEN or os.path.isfile(value):
        return False
    if os.path.isabs(value) and os.path.isdir(value):  # as the shell's PWD is
        return False
    return is_sure or (len(value) >= _SHORTEST and not _ORDINARY.fullmatch(value))


def credentials_in(text: str, known: Iterable[str] = (), code: bool = False) -> list[Span]:
    """The spans of credentials in `text`, found by form, by name, or as `known` values.

    Set `code` for source code, where names are ignored, since `key = x[0]` is common there.
    """
    spans = [match.span(match.lastindex or 0) for match in _FORMS.finditer(text)]
    for value in known:
        spans += _occurrences(value, text)
    if not code:
        spans += [match.span(1) for match in _USER_OPTION.finditer(text)]
        spans += _assigned(text)
    return sorted(spans)


def credential_line(data: bytes, code: bool) -> int | None:
    """The line number of a file's first credential (always 0 in a binary), or None if none."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if b"\0" in data:
        return 0 if any(map(_FORMS.search, _strings_in(data))) else None
    text = data.decode(errors="replace")
    found = credentials_in(text, code=code)
    return text.count("\n", 0, found[0][0]) + 1 if found else None


def _strings_in(binary: bytes) -> Iterator[str]:
    """The text within a binary, as `strings` finds it."""
    if binary.startswith(_NUMPY_ARRAY):  # an image's pixels can spell `hf_` and 20 letters
        return
    for match in _PRINTABLE.finditer(binary):
        text = match[0].decode()
        yield text
        yield text[1:]  # a pickle puts a string's length first, and that byte may be a letter


def _assigned(text: str) -> Iterator[Span]:
    for match in _ASSIGNMENT.finditer(text):
        group = match.lastindex or 0
        name, sign, value = match[1], match[2].strip(), match[group]
        is_prose = sign in ("", "is") and not name.startswith("-")
        # Skip ordinary sentences, such as "the password was wrong" or "one pass 2x-faster".
        if is_prose and (name.lower().endswith("pass") or not re.search(r"\d", value)):
            continue
        if not value.startswith("--") and _is_named(name, value):
            yield match.span(group)


def _occurrences(value: str, text: str) -> Iterator[Span]:
    """Where `value` occurs in `text`: as it is, URL-escaped, in base64, or cut short."""
    if len(value) < _SHORTEST:
        return
    data = os.fsencode(value)
    for form in {value, quote(data, safe=""), base64.b64encode(data).decode().rstrip("=")}:
        for match in re.finditer(re.escape(form[:_RECOGNIZABLE]), text):
            pairs = zip(form, text[match.start() : match.start() + len(form)], strict=False)
            yield match.start(), match.start() + len(list(takewhile(lambda p: p[0] == p[1], pairs)))


def known_credentials() -> list[str]:
    """The credentials in this process's environment. For a URL, only its secret part."""
    found = []
    for name, value in os.environ.items():
        if name.startswith(PASSED) or is_credential(name, value):
            found += [value[start:stop] for start, stop in credentials_in(value)] or [value]
    return found


def redacted(text: str, also: Iterable[str] = (), code: bool = False) -> str:
    parts, done = [], 0
    for start, stop in credentials_in(text, [*known_credentials(), *also], code):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, stop)
    return "".join([*parts, text[done:]])
