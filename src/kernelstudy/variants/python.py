"""`python: file.py:function`, in a process of its own."""

from kernelstudy.model.records import Build
from kernelstudy.model.study import Variant
from kernelstudy.variants.callee import Callee
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.ptx import with_launches
from kernelstudy.variants.sampling import Bind


def _callee(task: Task) -> Callee:
    return Callee(task.variant, task.problem, task.boundary, task.sources)


def build(task: Task) -> Build:
    assert task.process
    arguments = task.device, task.stand_in, task.gpu_lock
    return with_launches(task, task.process.run(_callee(task).build, *arguments))


def load(task: Task, made: Build) -> Bind:
    assert task.process
    return task.process.load(_callee(task).load)


def _libraries(variant: Variant, device: str, boundary: str) -> tuple[str, ...]:
    if variant.arrays != "torch" or variant.env or variant.interpreter:
        return ()
    return ("torch", "triton") if device == "cuda" else ("torch",)


KIND = Kind(
    load,
    build,
    libraries=_libraries,
    native_on=("cuda",),
    own_process=True,
    takes_any_address=True,
    differentiates=True,
)
