"""Read a study's `inputs`: files that take the place of seeded values."""

import math
import re
from dataclasses import replace

from kernelstudy.model.problem import Source
from kernelstudy.model.study import Case, shape_text
from kernelstudy.operators.stored import read_stored
from kernelstudy.study.fields import existing_file
from kernelstudy.study.nodes import Node

_FILE = re.compile(r"(.+\.npy)|(.+\.safetensors)(?::(.+))?")


def with_input_files(cases: tuple[Case, ...], node: Node) -> tuple[Case, ...]:
    """Each file serves every operator that has an input of its name."""
    names = dict.fromkeys(operand.name for case in cases for operand in case.problem.inputs)
    for name, entry in node.fields("`inputs`", names).items():
        match = _FILE.fullmatch(entry.text(f"the input '{name}'"))
        if not match:
            raise entry.error(
                f"'{entry.value}' is no input. Write x.npy, or file.safetensors:name."
            )
        file, tensor = existing_file(entry, match[1] or match[2]), match[3] or ""
        try:
            shape = read_stored(file, tensor).shape
        except ValueError as error:
            raise entry.error(f"{file.name} cannot be read: {error}.") from None
        source = Source("file", file=str(file), tensor=tensor)
        cases = tuple(_with(case, name, source, shape, entry) for case in cases)
    return cases


def _with(case: Case, name: str, source: Source, shape: tuple[int, ...], entry: Node) -> Case:
    for operand in case.problem.inputs:
        if operand.name == name:
            wanted = operand.shape
            if (math.prod(shape), shape[-1:]) != (math.prod(wanted), wanted[-1:]):
                raise entry.error(
                    f"this is {shape_text(shape)}, and {case.op} at {shape_text(case.shape)} needs "
                    f"{name} of {shape_text(wanted)}. Change the file, or `shapes`."
                )
            return replace(case, problem=case.problem.with_sources({name: source}))
    return case
