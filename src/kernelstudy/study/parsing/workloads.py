"""Read a study's `workloads`: the axes, scalars and input files of a definition's cases.

A *definition* is a problem in the JSON format of FlashInfer-Bench and SOL-ExecBench.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kernelstudy.base.errors import InputError
from kernelstudy.base.json_files import converted, parsed, text_of
from kernelstudy.base.scrub import scrub
from kernelstudy.model.problem import Problem, Shape, Source
from kernelstudy.oracle.input_files import read_stored
from kernelstudy.oracle.operator import Operator
from kernelstudy.problems.foreign.definitions import read_definition
from kernelstudy.problems.foreign.schema import Definition, Given, Workload
from kernelstudy.study.parsing.fields import existing_file
from kernelstudy.study.parsing.yaml_nodes import Node

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Line:
    """One workload of a file."""

    node: Node  # the workload's file and line, for error messages
    workload: Workload
    text: str  # the workload's JSON, kept for export in a FlashInfer-Bench trace
    dims: Shape
    repeat: int  # 1 for the file's first workload with these axes, 2 for its second, and so on

    @property
    def scalars(self) -> dict[str, bool | int | float]:
        given = self.workload.inputs.items()
        return {name: x.value for name, x in given if x.type == "scalar" and x.value is not None}

    def applied(self, problem: Problem) -> Problem:
        files = {n: x for n, x in self.workload.inputs.items() if x.type == "safetensors"}
        sources = {name: self._source(problem, name, given) for name, given in files.items()}
        assert problem.foreign
        foreign = replace(problem.foreign, workload=self.text, repeat=self.repeat)
        return replace(problem.with_sources(sources), foreign=foreign)

    def _source(self, problem: Problem, name: str, given: Given) -> Source:
        """Find and validate the file of one input.

        The file's path is relative to the data set's root, so each folder above the workloads file
        is tried as that root.
        """
        places = (folder / given.path for folder in self.node.file.parents)
        if not (file := next(filter(Path.is_file, places), None)):
            raise self.node.error(
                f"{name} comes from {given.path}, which is missing. Download the data set's "
                "blobs, or give only the axes, with `set`, to have such inputs drawn."
            )
        with file.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise self.node.error(f"{file.name} is only a Git LFS pointer. Run `git lfs pull`.")
        try:
            values = read_stored(file, given.tensor_key)
        except ValueError as error:
            raise self.node.error(f"{file.name} cannot be read: {error}.") from None
        wanted = [(x.dtype, x.shape) for x in problem.inputs if x.name == name]
        if [(values.dtype.name, values.shape)] != wanted:
            raise self.node.error(
                f"{file.name} holds {values.dtype.name}{list(values.shape)}, which is not what the "
                f"definition declares for {name}."
            )
        return Source("file", file=str(file), tensor=given.tensor_key)


def read_workloads(node: Node, op: Operator) -> list[Line]:
    if not op.has_workloads:
        raise node.error(
            f"`workloads` needs a definition's JSON file, and {op.name} has none. Give `shapes`."
        )
    file, seen = existing_file(node, node.text("`workloads`")), Counter[Shape]()
    lines, definition = [], read_definition(Path(op.file))
    for place, document in _documents(file, definition):
        workload = converted(document, Workload, f"{file}:{place.line}")
        dims = _dims(place, workload, definition, op)
        seen[dims] += 1
        lines.append(Line(place, workload, scrub(json.dumps(document)), dims, seen[dims]))
    if not lines:
        raise InputError(f"{file}: has no workload of the definition {definition.name}.")
    return lines


def _documents(file: Path, definition: Definition) -> Iterator[tuple[Node, object]]:
    """The definition's workloads in a file. Each entry is a workload, or a trace that holds one."""
    for number, document in _entries(file):
        if not isinstance(document, dict) or "workload" not in document:
            yield Node(file, number, "", "null"), document
        elif document.get("definition", definition.name) == definition.name:
            yield Node(file, number, "", "null"), document["workload"]


def _entries(file: Path) -> Iterator[tuple[int, object]]:
    """Each JSON line with its line number, or each item of one JSON array, numbered from 1."""
    text = text_of(file)
    if text.lstrip().startswith("["):
        yield from enumerate(parsed(text, str(file)), 1)
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, parsed(line, str(file), number)


def _dims(place: Node, workload: Workload, definition: Definition, op: Operator) -> Shape:
    if unknown := sorted(workload.inputs.keys() - definition.inputs.keys()):
        raise place.error(f"the definition has no input {unknown[0]}. Remove or rename it.")
    for axis in op.dims:
        if workload.axes.get(axis, 0) < 1:
            raise place.error(f"this workload needs a size of 1 or more for the axis {axis}.")
    return tuple(workload.axes[axis] for axis in op.dims) or op.own_shapes()[0]
