"""Take a problem and its implementations through a study's build and checks, in this process."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import implementations
import torch
from shrinking import smaller_sizes

from kernelstudy import KernelstudyError, problems
from kernelstudy.base.files import write_bytes
from kernelstudy.devices.threads import Threads
from kernelstudy.engine.messages import Request
from kernelstudy.engine.processes.activity_board import ActivityBoard
from kernelstudy.engine.processes.supervisor import blame
from kernelstudy.engine.processes.variant_processes import process_name
from kernelstudy.engine.processes.worker import attempt
from kernelstudy.engine.steps import Engine
from kernelstudy.engine.trial import Trial, Worker
from kernelstudy.model.arrays import moved_to
from kernelstudy.model.problem import arguments
from kernelstudy.model.records import CaseRecord, Outcome
from kernelstudy.model.study import Study
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.variants.definition import Workspace
from kernelstudy.variants.kinds.module_classes import model_problem

_ANONYMOUS = -1  # as a descriptor: memory that no other process sees
_HARNESS_SEED = 42
_MODULE = """
class as_{name}(Model):
    def forward(self, *given):
        memory = vars(self).setdefault("memory_of_calls", {{}})
        return tuple({name}(Reference(super().forward, self, memory), given))
"""
_FUNCTION = """
memory_of_{name} = {{}}
def as_{name}(*given):
    return tuple({name}(Reference(run, None, memory_of_{name}), given))
"""


@dataclass(frozen=True)
class Loaded:
    study: Study  # of one case, with a variant for each implementation
    workspace: Workspace
    sizes: dict[str, Any]

    def reference_and_draws(self, count: int) -> tuple[Any, list[list[Any]]]:
        """The problem's own function, with its default weights, and so many lists of arguments."""
        problem, sources = self.study.cases[0].problem, self.workspace.sources
        operator = problems.load(problem, sources)
        inputs, draws = Inputs(problem, sources, operator), []
        for read in map(inputs.reader, range(1, 1 + count)):
            flat = ((read(at, x.whole), x.shape) for at, x in enumerate(problem.inputs))
            tensors = [moved_to(values, "cpu").reshape(shape).clone() for values, shape in flat]
            draws.append(arguments(tensors, problem.scalars))
        form = operator.form("torch")(torch, problem.dims, problem.dtype)
        if model := model_problem(problem, sources):
            torch.manual_seed(_HARNESS_SEED)
            form.load_state_dict(model.module.Model(*model.module.get_init_inputs()).state_dict())
        return form, draws

    def without_hard_inputs(self) -> "Loaded":
        cases = (replace(x, problem=replace(x.problem, hard=())) for x in self.study.cases)
        waive = dict.fromkeys(("hard-weights", "distinct-weights"), "left out")
        variants = tuple(replace(x, waive=waive) for x in self.study.variants)
        return replace(self, study=replace(self.study, cases=tuple(cases), variants=variants))

    def checked(self, names: Sequence[str]) -> CaseRecord:
        study = replace(self.study, variants=tuple(map(self.study.variant, names)))
        engine = Engine(study, self.workspace, _Host())
        built = engine.step("build", [CaseRecord(study.cases[0].id, list(map(Outcome, names)))])
        return engine.step("check", built.cases).cases[0]


class _ThisProcess(Threads):
    """Stands for the worker and the variants' processes, which are slow to start."""

    def __init__(self) -> None:
        super().__init__(1)
        self.pid = os.getpid()

    def run(self, function: Callable[..., Any], *given: Any) -> Any:
        return function(*given)

    load = run

    def tidy(self, caches: bool = True) -> None:
        """Nothing is held for another process."""


class _Host:
    def run(self, request: Request) -> tuple[list[CaseRecord], dict[str, bytes]]:
        here, (record,) = _ThisProcess(), request.cases
        processes = {process_name(variant, False): here for variant in request.study.variants}
        worker = Worker(request, ActivityBoard(_ANONYMOUS), here, processes, here.timing_core())
        case = request.study.cases[0]
        while not (reply := attempt(Trial(worker, case, copy.deepcopy(record)))).done:
            here.end()
            blame(record, reply.variant, reply.fault)
        return [reply.done], {}


def loaded(file: Path, dtype: str, folder: Path, full_size: bool = False) -> Loaded:
    """At the first smaller sizes that it takes, or with `full_size` on a GPU. Or it raises."""
    (folder / "candidates.py").write_text(_candidates(file))
    names, errors = ["eager", "decomposed"] if full_size else implementations.IMPLEMENTATIONS, []
    study = {
        "name": "evidence",
        "ops": [str(file)],
        "dtypes": dtype,
        "device": "cuda" if full_size else "cpu",
        "variants": {name: {"python": f"candidates.py:as_{name}"} for name in names},
        "boundaries": "e2e",
        "compare": [f"{name}/eager" for name in names if name != "eager"],
        "protocol": {"keep_going": True, "sample_ms": 0.05},
    }
    for sizes in [{}] if full_size else smaller_sizes(file):
        text = json.dumps({key: x for key, x in (study | {"set": sizes}).items() if x})
        try:
            snapshot = take_snapshot(folder / "study.yaml", text)
        except KernelstudyError as error:
            errors.append(error)
            continue
        workspace = Workspace(folder / "run/sources", folder / "builds", folder / "run")
        workspace.builds.mkdir()
        for name, data in snapshot.files.items():
            write_bytes(workspace.sources / name, data)
        return Loaded(snapshot.study, workspace, sizes)
    raise errors[-1]


def _candidates(file: Path) -> str:
    """A KernelBench candidate sees its problem's `Model`. A definition's gets a copy of `run`."""
    source, template = Path(implementations.__file__).read_text(), _MODULE
    if file.suffix == ".json":
        source, template = f"{json.loads(file.read_bytes())['reference']}\n{source}", _FUNCTION
    return source + "".join(template.format(name=x) for x in implementations.IMPLEMENTATIONS)
