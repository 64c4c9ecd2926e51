"""Sample a function or a baseline in this process, on any pass and any device."""

from dataclasses import replace

from kernelstudy import problems
from kernelstudy.devices.definition import Placement
from kernelstudy.devices.registry import DEVICES
from kernelstudy.model.study import Variant
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.variants.calls.functions import Function
from kernelstudy.variants.calls.gradients import for_its_pass
from kernelstudy.variants.definition import Task, Workspace
from kernelstudy.variants.registry import BASELINES


def problem_of(op, shape, pass_, dtype="float32", **scalars):
    return replace(problems.OPERATORS[op], pass_=pass_, scalars=scalars).problem(shape, dtype)


def of_function(call, problem, arrays="torch", boundary="e2e", changes=()):
    function = Function(call, arrays, boundary, scalars=problem.scalars, changes=changes)
    return for_its_pass(function, problem)


def of_baseline(name, problem, folder, device="cpu", boundary="e2e"):
    variant, kind = Variant(name, "baseline", {problem.operator: name}), BASELINES[name]
    task = Task(variant, problem, boundary, 1, device, False, Workspace(folder, folder, folder))
    return kind.load(task, kind.build(task))


def bound(function, problem, device="cpu"):
    """A sampler, and its buffers."""
    buffers = DEVICES[device].buffers(problem, Placement())
    fill(buffers, 0)
    return function(buffers), buffers


def fill(buffers, key):
    for index in range(len(buffers.problem.inputs)):
        buffers.fill(index, Inputs(buffers.problem).period(key, index))


def fault_of(function, problem, device="cpu"):
    """In what a sample leaves after the inputs have changed, or in the buffers."""
    sampler, buffers = bound(function, problem, device)
    sampler.sample(2)
    fill(buffers, 1)
    assert sampler.sample(2) > 0
    results = [sampler.result(at, result.whole) for at, result in enumerate(problem.results)]
    buffers.restore([*problem.mutated, *function.changes])
    oracle = Oracle(problems.without_file(problem), problem, Inputs(problem).reader(1))
    return buffers.repair() or oracle.verify([results])[0].fault()
