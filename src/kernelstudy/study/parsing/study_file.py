"""Read a study file."""

from dataclasses import replace
from pathlib import Path

from kernelstudy.base.errors import suggest
from kernelstudy.method.looks import AUTO_LOOKS
from kernelstudy.method.sweeps import planned_samples, settings_of
from kernelstudy.model.keys import (
    MAX_SAMPLES,
    MAX_VARIANTS,
    MIN_VARIANTS,
    PROTOCOL_KEYS,
    REQUIRED,
    STUDY_KEYS,
)
from kernelstudy.model.kinds import ARRAYS_ON
from kernelstudy.model.study import Protocol, Study, Variant, commit_ranges
from kernelstudy.study.parsing.cases import expand, passes_of, with_shares
from kernelstudy.study.parsing.commit_ranges import neighbours, read_variants
from kernelstudy.study.parsing.credentials import refuse_credentials
from kernelstudy.study.parsing.fields import read_value, safe_name
from kernelstudy.study.parsing.input_files import with_input_files
from kernelstudy.study.parsing.operators import Operators, read_operators
from kernelstudy.study.parsing.variants import with_known_inputs
from kernelstudy.study.parsing.yaml_nodes import Node, compose, read_text
from kernelstudy.variants.registry import kind_of


def read_study(file: Path, text: str | None = None) -> Study:
    """Read and validate `file`, or `text` in its place. Sources come back as absolute paths."""
    root = compose(file, read_text(file) if text is None else text)
    fields = root.fields("the study", STUDY_KEYS)
    refuse_credentials(root)
    for key in REQUIRED:
        if key not in fields:
            raise root.error(f"the study has no `{key}`. It needs: {', '.join(REQUIRED)}.")
    name = safe_name(fields["name"], "a study's name")
    device = fields["device"].choice("device", ARRAYS_ON) if "device" in fields else "cpu"
    ops = read_operators(fields["ops"], fields.get("set"), device)
    entries = _variants(fields["variants"], ops, device)
    variants = tuple(variant for variant, _ in entries)
    names, ranges = [variant.name for variant in variants], commit_ranges(variants)
    if "compare" not in fields and not ranges:
        raise root.error("the study has no `compare`. Add one, such as `compare: [A/B]`.")
    asked = fields["compare"].some("`compare`") if "compare" in fields else []
    compare = [*neighbours(ranges), *(_pair(node, names, ranges) for node in asked)]
    native = all(device in kind_of(v, op).native_on for v in variants for op in v.source)
    passes = {pass_ for name in ops for pass_ in passes_of(fields, ops, name)}
    native &= device != "cpu" or passes == {"forward"}  # a backward pass on a CPU needs Python
    # The boundary `native` times a CUDA graph, which could miss work on other streams. Candidates
    # for other benchmarks' problems may use any stream, so they default to the boundary `e2e`.
    native &= not any(op.own_cases for op in ops.values())
    count = sum(len(settings_of(v)) for v in variants)
    cases = expand(fields, ops, "native" if native else "e2e", device, count)
    variants = tuple(with_known_inputs(variant, entry, cases) for variant, entry in entries)
    if "inputs" in fields:
        cases = with_input_files(cases, fields["inputs"])
    if "step_shares" in fields:
        cases = with_shares(cases, fields["step_shares"], ops)
    given = fields["protocol"].fields("`protocol`", PROTOCOL_KEYS) if "protocol" in fields else {}
    protocol = {key: read_value(node, key, PROTOCOL_KEYS[key]) for key, node in given.items()}
    auto = protocol.get("rounds", "auto") == "auto"
    protocol.setdefault("keep_going", bool(ranges))
    question = fields.get("question")
    study = Study(
        name=name,
        question=question.text("`question`") if question and question.value else "",
        device=device,
        cases=cases,
        variants=variants,
        compare=tuple(dict.fromkeys(compare)),
        identical=_groups(fields["identical"], names) if "identical" in fields else (),
        protocol=replace(Protocol(cache="cold" if device == "cuda" else "warm"), **protocol),
    )
    if auto:
        study = _with_looks(study)
    if (samples := planned_samples(study)) > MAX_SAMPLES:
        raise fields.get("protocol", root).error(
            f"this plans {samples:,} samples, and a run holds at most {MAX_SAMPLES:,}. "
            "Split the study, or use fewer rounds or blocks."
        )
    return study


def _with_looks(study: Study) -> Study:
    """Apply `rounds: auto`, where a case may stop early (see method/looks.py).

    `rounds` becomes the largest count in AUTO_LOOKS that stays within a run's limit on samples.
    """
    planned = [
        replace(study, stopping="auto", protocol=replace(study.protocol, rounds=rounds))
        for rounds in AUTO_LOOKS
    ]
    return next((one for one in planned[::-1] if planned_samples(one) <= MAX_SAMPLES), planned[0])


def _variants(node: Node, ops: Operators, device: str) -> list[tuple[Variant, Node]]:
    """Each variant, with the YAML entry that it comes from."""
    entries = node.pairs("`variants`")
    variants: dict[str, tuple[Variant, Node]] = {}
    for key, entry in entries if len(entries) <= MAX_VARIANTS else ():
        for variant in read_variants(key, entry, ops, device):
            if variants.setdefault(variant.name.lower(), (variant, entry))[0] is not variant:
                raise key.error(
                    f"'{variant.name}' differs from another only in letter case. Rename it."
                )
    if not MIN_VARIANTS <= (count := max(len(entries), len(variants))) <= MAX_VARIANTS:
        raise node.error(
            f"a study compares {MIN_VARIANTS} to {MAX_VARIANTS} variants, not {count}."
        )
    return list(variants.values())


def _member(node: Node, given: str, names: list[str]) -> str:
    for name in names:
        if name.lower() == given.strip().lower():
            return name
    raise node.error(f"unknown variant: '{given.strip()[:80]}'. {suggest(given, names)}")


def _pair(node: Node, names: list[str], ranges: dict[str, list[str]]) -> tuple[str, str]:
    """Read the comparison `A/B`. The name of a range of commits stands for its last commit."""
    sides = node.text("a comparison").split("/")
    if len(sides) != 2:
        raise node.error(
            f"'{node.value[:80]}' is not a comparison. Write A/B, for A's time over B's."
        )
    members = (_member(node, side, [*names, *ranges]) for side in sides)
    numerator, denominator = (ranges.get(name, [name])[-1] for name in members)
    if numerator == denominator:
        raise node.error(f"'{node.value}' compares a variant with itself. Name two variants.")
    return numerator, denominator


def _groups(node: Node, names: list[str]) -> tuple[tuple[str, ...], ...]:
    if not node.items():
        return ()
    groups = []
    for group in node.items() if node.items()[0].tag == "seq" else [node]:
        members = dict.fromkeys(_member(n, n.text("a variant"), names) for n in group.items())
        if len(members) < 2:
            raise group.error("a group in `identical` needs at least two variants.")
        groups.append(tuple(members))
    return tuple(groups)
