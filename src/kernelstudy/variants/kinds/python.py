"""`python: file.py:function`, in a process of its own."""

from kernelstudy.model.records import Build
from kernelstudy.model.study import Variant
from kernelstudy.variants.definition import Kind, Task
from kernelstudy.variants.kinds.python_loader import Callee
from kernelstudy.variants.sampler import Bind
from kernelstudy.variants.toolchains.ptx import with_launches


def kind(callee: type[Callee]) -> Kind:
    """The `Kind` of the variants that the class `callee` loads."""

    def callee_of(task: Task) -> Callee:
        device = "cuda" if task.on_cuda else "cpu"
        return callee(task.variant, task.problem, task.boundary, task.sources, task.builds, device)

    def build(task: Task) -> Build:
        assert task.process
        launches = task.process.run(callee_of(task).build, task.device, task.stand_in)
        return with_launches(task, launches)

    def load(task: Task, made: Build) -> Bind:
        assert task.process
        return task.process.load(callee_of(task).load)

    return Kind(
        load,
        build,
        libraries=_libraries,
        native_on=("cuda",),
        own_process=True,
        takes_any_address=True,
        is_function=True,
        differentiates=True,
    )


def _libraries(variant: Variant, device: str, boundary: str) -> tuple[str, ...]:
    if variant.arrays != "torch" or variant.env or variant.interpreter:
        return ()
    return ("torch", "triton") if device == "cuda" else ("torch",)


KIND = kind(Callee)
