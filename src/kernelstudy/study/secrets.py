"""Keep credentials out of a study's plan and of its frozen text."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kernelstudy.base.credentials import (
    HOW_TO_PASS,
    PASSED,
    credentials_in,
    is_credential,
    redacted,
    reference_in,
)
from kernelstudy.model.study import Study
from kernelstudy.study.nodes import Node

_PASSED_AS = re.compile(rf"^\${PASSED}\d+_")
_PROSE = ("question", "waive")  # which nothing runs, so a credential there is only hidden
_ANCHOR = re.compile(r"&\S+\s+")


def refuse_credentials(node: Node, key: str = "") -> None:
    """Outside `env`, a value has to be stored for the study to run at all."""
    if node.tag == "map":
        for name, value in node.pairs("this"):
            if _plain(name) not in ("env", *_PROSE):
                refuse_credentials(value, str(name.value))
        return
    words = [item.value for item in node.items() if isinstance(item.value, str)]
    if credentials_in(f"{key}={' '.join(words)}"):
        raise node.error(f"`{key}` holds what looks like a credential. {HOW_TO_PASS}")
    for item in node.items():
        if not isinstance(item.value, str):
            refuse_credentials(item, key)


def public_text(text: str, root: Node) -> str:
    """The study file with `$NAME` in place of each credential in an `env`, and none elsewhere."""
    given = {value.span: (name, value) for name, value in _credentials_in_env(root)}
    for (start, stop), (name, _) in sorted(given.items(), reverse=True):
        written = text[start:stop]
        anchor = match[0] if (match := _ANCHOR.match(written)) else ""
        text = f"{text[:start]}{anchor}${name}{written[len(written.rstrip()) :]}{text[stop:]}"
    return redacted(text, [str(value.value).strip() for _, value in given.values()])


def _credentials_in_env(node: Node, in_env: bool = False) -> Iterator[tuple[str, Node]]:
    for key, value in node.pairs("this") if node.tag == "map" else ():
        if not isinstance(value.value, str):
            yield from _credentials_in_env(value, _plain(key) == "env")
        elif in_env and is_credential(str(key.value), value.value.strip()):
            yield str(key.value), value


def _plain(key: Node) -> str:
    return str(key.value).lower()


def set_apart(study: Study) -> tuple[Study, dict[str, str]]:
    """The study with references in place of its secrets, and the variables that they refer to."""
    variants, secrets = [], {}
    for number, variant in enumerate(study.variants):
        env = dict(variant.env)
        for name, value in variant.env.items():
            if (source := reference_in(value)) or is_credential(name, value):
                passed_as = f"{PASSED}{number}_{source or name}"
                env[name] = f"${passed_as}"
                if not source or source in os.environ:
                    secrets[passed_as] = os.environ[source] if source else value
        variants.append(replace(variant, env=env))
    return replace(study, variants=tuple(variants)), secrets


def public_env(env: Mapping[str, str]) -> dict[str, str]:
    """With references as a user writes them."""
    return {name: _PASSED_AS.sub("$", value) for name, value in env.items()}
