"""Describe a call of `bench` as a study and its provenance, so it can be stored as a run."""

import ast
import inspect
import os
import platform
import re
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from kernelstudy.base.files import FORMAT
from kernelstudy.base.hashing import bytes_hash
from kernelstudy.base.scrub import scrub
from kernelstudy.base.system import usable_cores
from kernelstudy.devices.machine import describe_machine
from kernelstudy.live.calls.arguments import Arguments
from kernelstudy.live.case import Prepared
from kernelstudy.live.checks.problem import OPERATOR, REFERENCE_FILE
from kernelstudy.live.options import Options
from kernelstudy.live.timing.in_process import Timed
from kernelstudy.method.looks import AUTO_LOOKS
from kernelstudy.model.provenance import Identity, Provenance, now, run_name
from kernelstudy.model.study import ALONE, Protocol, Study, Variant, case_of
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.run import Run
from kernelstudy.variants.versions import measuring_code_hash

_SAMPLE_MS = 0.5
# The margin, or least difference in time that counts, is 10% if the variants' weights cannot be
# moved to new addresses in each round. Equal weights at different addresses have differed by up to
# 6% in time.
_UNMOVED_MARGIN = 0.1
# Cached, since later edits on disk do not change the code that is running.
_code_hash = cache(measuring_code_hash)
_LIBRARIES = ("numpy", "torch", "triton", "mlx.core")


def study_of(options: Options, arguments: Arguments, prepared: Prepared) -> Study:
    """The study that the engine runs for one case."""
    torch = sys.modules["torch"] if arguments.library == "torch" else None
    first, *others = names = list(options.variants)
    threads = torch.get_num_threads() if torch else usable_cores()
    question = f"Is '{first}' faster" if others else f"How long does '{first}' take"
    question += f" on ({arguments.passed.text})" if arguments.passed.leaves else ""
    return Study(
        name=OPERATOR,
        question=scrub(question + (", forward and backward?" if options.backward else "?")),
        device=arguments.device,
        cases=(case_of(prepared.checks.problem, options.boundary, threads),),
        variants=tuple(
            Variant(name, "python", {OPERATOR: f"{_file(name)}:{name}"}, arrays=arguments.library)
            for name in names
        ),
        compare=tuple((first, other) for other in others or [ALONE]),
        protocol=Protocol(
            rounds=max(AUTO_LOOKS),
            sample_ms=_SAMPLE_MS,
            margin=_UNMOVED_MARGIN if prepared.lie_apart else Protocol.margin,
            cache="cold" if arguments.device == "cuda" else "warm",
            keep_mb=0,
            shard_cases=1,
            fork=False,
        ),
        stopping="auto",
        checked=options.check,
        short_rounds=True,
    )


def run_of(timed: Sequence[Timed], sources: Mapping[str, bytes]) -> Run:
    """Join the separately timed cases into one run, which gets the largest of their margins."""
    studies = [one.study for one in timed]
    study = max(studies, key=lambda study: study.protocol.margin)
    question = study.question if len(studies) == 1 else re.sub(r" on \(.*\)", "", study.question)
    study = replace(study, question=question, cases=tuple(one.cases[0] for one in studies))
    provenance = _provenance_of(study, sources)
    identity = provenance.identity
    names: dict[str, Any] = {"machine": identity.machine, "versions": identity.versions}
    records = [
        [replace(record, run=provenance.run, shard=shard, **names) for record in one.records]
        for shard, one in enumerate(timed)
    ]
    return Run(RunFolder(Path(os.devnull)), provenance, records)


def sources_of(
    variants: Mapping[str, Callable[..., Any]], trusted: Callable[..., Any]
) -> dict[str, bytes]:
    """Each callable's source, by file name. It is only for reading, as it omits what it calls."""
    functions = {_file(name): function for name, function in variants.items()}
    functions[REFERENCE_FILE] = trusted
    return {
        file: scrub(_text(function), code=True).encode() for file, function in functions.items()
    }


def _provenance_of(study: Study, sources: Mapping[str, bytes]) -> Provenance:
    loaded = {
        name.partition(".")[0]: str(sys.modules[name].__version__)
        for name in _LIBRARIES
        if name in sys.modules
    }
    identity = Identity(
        plan=study,
        sources={name: bytes_hash(data) for name, data in sorted(sources.items())},
        measuring_code=_code_hash(),
        versions={"python": platform.python_version(), **loaded},
        machine=describe_machine(study.device),
        environment={},
        mark=secrets.token_hex(8),
    )
    return Provenance(FORMAT, run_name(identity, 1), 1, now(), identity, None, origin="live")


def _file(name: str) -> str:
    return f"variants/{name}/{name}.txt"


def _text(function: Callable[..., Any]) -> str:
    try:
        is_lambda = getattr(function, "__name__", "") == "<lambda>"
        return _lambda_text(inspect.unwrap(function)) if is_lambda else inspect.getsource(function)
    except (OSError, TypeError, SyntaxError):
        return f"{getattr(function, '__qualname__', type(function).__qualname__)}\n"


def _lambda_text(function: Callable[..., Any]) -> str:
    """A lambda's source without the rest of its line, which may hold the arguments of `bench`."""
    tree = ast.parse("".join(inspect.findsource(function)[0]))
    steps = [(line, start) for line, _, start, stop in function.__code__.co_positions() if stop]
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == function.__code__.co_firstlineno:
            parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
            if any((part.lineno, part.col_offset) in steps for part in parts):
                return f"{ast.unparse(node)}\n"
    return "<lambda>\n"
