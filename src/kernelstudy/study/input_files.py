"""Read a study's `inputs`: files that take the place of seeded values."""

import math
import re
from dataclasses import replace

from kernelstudy.model.study import Case, InputFile, shape_text
from kernelstudy.operators.stored import read_stored
from kernelstudy.study.fields import existing_file
from kernelstudy.study.nodes import Node

_FILE = re.compile(r"(.+\.npy)|(.+\.safetensors)(?::(.+))?")


def with_input_files(cases: tuple[Case, ...], node: Node) -> tuple[Case, ...]:
    """Each file serves every operator that has an input of its name."""
    names = dict.fromkeys(operand.name for case in cases for operand in case.operator.operands)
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
        cases = tuple(
            _with(case, InputFile(name, str(file), tensor), shape, entry) for case in cases
        )
    return cases


def _with(case: Case, file: InputFile, shape: tuple[int, ...], entry: Node) -> Case:
    for operand in case.operator.operands:
        if operand.name == file.input:
            wanted = operand.shape(case.shape)
            if (math.prod(shape), shape[-1:]) != (math.prod(wanted), wanted[-1:]):
                raise entry.error(
                    f"this is {shape_text(shape)}, and {case.op} at {shape_text(case.shape)} needs "
                    f"{file.input} of {shape_text(wanted)}. Change the file, or `shapes`."
                )
            return replace(case, files=(*case.files, file))
    return case
