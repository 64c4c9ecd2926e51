"""A study's plan and text as a run shows them: without credentials, or this machine's paths."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from kernelstudy.base.credentials import (
    PASSED,
    is_credential,
    redacted,
    reference_in,
)
from kernelstudy.base.scrub import scrub, scrub_param, scrub_params, without_paths
from kernelstudy.model.study import Case, Study
from kernelstudy.study.parsing.yaml_nodes import Node

_PASSED_AS = re.compile(rf"^\${PASSED}\d+_")
_ANCHOR = re.compile(r"&\S+\s+")


def public_plan(study: Study) -> Study:
    """The study as a run stores it, without this machine's paths or any credential."""
    variants = (
        replace(
            variant,
            compiler=Path(variant.compiler).name,
            interpreter=Path(variant.interpreter).name,
            files=tuple(file for file in variant.files if not os.path.isabs(file)),
            packages={name: at for name, at in variant.packages.items() if not os.path.isabs(at)},
            flags=tuple(map(scrub, variant.flags)),
            command=tuple(map(scrub, variant.command)),
            env={name: without_paths(value) for name, value in _public_env(variant.env).items()},
            params=scrub_params(variant.params),
            sweep={name: tuple(map(scrub_param, values)) for name, values in variant.sweep.items()},
            waive={name: scrub(reason) for name, reason in variant.waive.items()},
        )
        for variant in study.variants
    )
    cases = tuple(map(_public_case, study.cases))
    return replace(study, question=scrub(study.question), variants=tuple(variants), cases=cases)


def _public_case(case: Case) -> Case:
    """The case without paths or credentials, which a `set` constant or a note may hold."""
    if not (foreign := case.problem.foreign):
        return case
    constants = tuple((name, without_paths(value)) for name, value in foreign.constants)
    foreign = replace(foreign, constants=constants, notes=tuple(map(scrub, foreign.notes)))
    return replace(case, problem=replace(case.problem, foreign=foreign))


def public_text(text: str, root: Node) -> str:
    """The study's text, with each credential in an `env` written `$NAME`, and all others hidden."""
    given = {value.span: (name, value) for name, value in _credentials_in_env(root)}
    for (start, stop), (name, _) in sorted(given.items(), reverse=True):
        written = text[start:stop]
        anchor = match[0] if (match := _ANCHOR.match(written)) else ""
        text = f"{text[:start]}{anchor}${name}{written[len(written.rstrip()) :]}{text[stop:]}"
    return redacted(text, [str(value.value).strip() for _, value in given.values()])


def _credentials_in_env(node: Node, in_env: bool = False) -> Iterator[tuple[str, Node]]:
    for key, value in node.pairs("this") if node.tag == "map" else ():
        if not isinstance(value.value, str):
            yield from _credentials_in_env(value, str(key.value).lower() == "env")
        elif in_env and is_credential(str(key.value), value.value.strip()):
            yield str(key.value), value


def set_apart(study: Study) -> tuple[Study, dict[str, str]]:
    """Take secrets out of each variant's `env`. Return the study, and the secrets by variable.

    Each secret, and each `$NAME`, is replaced by a reference to a variable `KS_SECRET_<n>_NAME`.
    """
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


def _public_env(env: Mapping[str, str]) -> dict[str, str]:
    """The `env` with each $KS_SECRET_n_NAME turned back into $NAME, as a user writes it."""
    return {name: _PASSED_AS.sub("$", value) for name, value in env.items()}
