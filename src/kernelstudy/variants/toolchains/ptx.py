"""Keep the PTX of the Triton kernels that a variant launches."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernelstudy.base.hashing import document_hash
from kernelstudy.base.scrub import without_paths
from kernelstudy.model.records import Accesses, Build
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.definition import Task
from kernelstudy.variants.toolchains.triton_launches import Launches, launches_of

_DEBUG = re.compile(r"^\s*(\.loc|\.file|\$L__(tmp|func_\w+?)\d+:).*\n", re.MULTILINE)
_ACCESS = re.compile(r"\b(?:ld|st)\.global(\S*)")


def launched_ptx(task: Task, function: Function) -> Build:
    if not task.on_cuda:
        return Build()
    return with_launches(task, launches_of(function, task.problem, task.variant.name))


def with_launches(task: Task, launches: Launches) -> Build:
    return with_ptx(task, Build(autotuned=launches.autotuned), launches.ptx)


def with_ptx(task: Task, build: Build, kernels: Sequence[str]) -> Build:
    if not kernels:
        return build
    # The debug sections come last, and contain local paths.
    text = "\n".join(_DEBUG.sub("", ptx).partition("\t.section\t.debug")[0] for ptx in kernels)
    text = without_paths(re.sub(r"[ \t]*//.*", "", text))  # an assertion's text holds a path
    wide = Counter(".v" in suffix for suffix in _ACCESS.findall(text))
    return replace(
        build,
        code=(*build.code, task.keep_code(text, ".ptx.gz")),
        machine_code=document_hash(text),
        accesses=Accesses(vector=wide[True], gather=0, scalar=wide[False]),
    )
