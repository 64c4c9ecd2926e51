"""The parser, the schema and the audit agree on a study's keys, since they share one definition."""

from dataclasses import fields, replace
from typing import Annotated

import pytest
from jsonschema import Draft202012Validator
from msgspec import Meta
from ruamel.yaml import YAML
from studykit import SMALL_STUDY, write_study

from kernelstudy.audit.plan import check_study
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.keys import PROTOCOL_KEYS
from kernelstudy.model.kinds import ARRAYS_ON, CAPABILITIES
from kernelstudy.model.study import Protocol
from kernelstudy.study.freezing.public_plan import public_plan
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.study.parsing.schema import study_schema
from kernelstudy.study.parsing.study_file import read_study
from kernelstudy.variants.registry import KINDS

UNPLANNED = SMALL_STUDY.partition("protocol")[0]
# Runs of release 03c4019 may hold any of these.
RELEASED_LIMITS = {
    "rounds": (1, 1000),
    "blocks": (1, 10_000),
    "samples": (1, 1000),
    "seed": (0, 2**53),
    "keep_mb": (0, 1 << 20),
    "shard_cases": (1, 10_000),
    "selection_rounds": (1, 100),
    "selection_blocks": (1, 10_000),
    "sample_ms": (0.001, 10_000),
    "margin": (0, 0.99),
    "timeout_s": (0.1, 86_400),
}


def accepted(folder, key, value):
    """By the parser, by the schema, and by the audit."""
    plan = read_study(write_study(folder, UNPLANNED))
    text = f"{UNPLANNED}protocol: {{{key}: {value}}}\n"
    try:
        parsed = getattr(read_study(write_study(folder, text)).protocol, key) == value
    except InputError as error:
        assert "study.yaml:8: " in str(error)
        parsed = False
    try:
        check_study(
            replace(plan, protocol=replace(plan.protocol, **{key: value}), stopping="fixed")
        )
        audited = True
    except EvidenceError as error:
        assert f"`{key}`" in str(error)
        audited = False
    valid = Draft202012Validator(study_schema()).is_valid(YAML(typ="safe").load(text))
    return [parsed, valid, audited]


@pytest.mark.parametrize("key", RELEASED_LIMITS)
def test_all_three_take_the_released_limits_and_nothing_beyond(tmp_path, key):
    low, high = RELEASED_LIMITS[key]
    for value in (low, high):
        assert accepted(tmp_path, key, value) == [True] * 3
    for value in (low - 1, high * 2):
        assert accepted(tmp_path, key, value) == [False] * 3


def test_a_limit_changed_in_one_place_reaches_all_three(tmp_path, monkeypatch):
    monkeypatch.setitem(PROTOCOL_KEYS, "samples", Annotated[int, Meta(ge=1, le=2000)])
    assert accepted(tmp_path, "samples", 2000) == [True] * 3


def test_the_definition_covers_the_protocol_the_devices_and_the_kinds():
    assert set(PROTOCOL_KEYS) == {field.name for field in fields(Protocol)}
    assert set(ARRAYS_ON) == set(DEVICES)
    own = {name for name, kind in CAPABILITIES.items() if not (kind.shorthand or kind.peer)}
    assert own == set(KINDS)


@pytest.mark.parametrize(
    ("device", "entry"),
    [
        ("cpu", "kernel: cpu, params: auto, compiler: /usr/bin/c++, threads: all"),
        ("cpu", "cpp: kernel.cpp:f, flags: \"'' -O2\", waive: {large: /a/b/}, sweep: {a: /a/}"),
        ("cpu", "command: [python, k.py], env: {A: , B: /a/b/}"),
        ("cuda", "python: k.py:f, arrays: mlx, inplace: [x], strided: yes, params: {a: 0.5}"),
        ("cuda", "kernel: triton"),
        ("metal", "kernel: metal"),
        ("metal", "python: k.py:f"),
    ],
)
def test_the_audit_takes_what_the_parser_gives(tmp_path, device, entry):
    text = (
        f"{{name: s, device: {device}, ops: rmsnorm, shapes: 4x8, compare: a/b, "
        f"variants: {{a: {{{entry}}}, b: {{baseline: copy}}}}}}"
    )
    plan = public_plan(take_snapshot(write_study(tmp_path, text, k_py="")).study)
    check_study(plan)
    with pytest.raises(EvidenceError, match=r"'b'.*`flags`"):
        check_study(
            replace(plan, variants=(plan.variants[0], replace(plan.variants[1], flags=("-g",))))
        )


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "fortran"},
        {"kind": "kernel"},
        {"threads": 0},
        {"name": "../a"},
        {"params": {"a\n": 1}},
        {"sweep": {"a": ()}},
    ],
)
def test_the_audit_refuses_a_variant_that_no_study_gives(tmp_path, change):
    plan = read_study(write_study(tmp_path))
    first, second = plan.variants
    with pytest.raises(EvidenceError, match="not a valid study"):
        check_study(replace(plan, variants=(replace(first, **change), second)))
