"""Check a variant that declares `strided: true` on transposed, padded and misaligned tensors."""

from collections.abc import Sequence

from kernelstudy.devices.definition import Placement
from kernelstudy.engine.checks.addresses import misalignments
from kernelstudy.engine.trial import Trial
from kernelstudy.model.dtypes import Array
from kernelstudy.model.problem import Problem
from kernelstudy.model.records import Outcome
from kernelstudy.oracle.exact import Oracle
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.variants.calls.layouts import LAYOUTS

STRIDED = "strided"
_ROWS, _WIDE_ROWS, _WIDE = 10, 2, 1 << 16


def check_strides(trial: Trial, outcome: Outcome) -> None:
    """Once for a case, on a few rows of its width."""
    if not trial.variant(outcome).strided or STRIDED in outcome.errors:
        return
    problem, bind = _with_few_rows(trial), trial.load(outcome)
    assert bind, "it has served this case already"
    inputs = Inputs(problem, trial.request.workspace.sources, trial.operator)
    answers: list[list[Array]] = []

    def call(doing: str, placement: Placement, layouts: Sequence[str]) -> None:
        trial.shrink()
        buffers = trial.buffers(placement, problem)
        for index in range(len(problem.inputs)):
            buffers.fill(index, inputs.period(STRIDED, index))
        with trial.attend(outcome, STRIDED, doing, slow=True):
            sampler = bind(buffers)
            for layout in layouts:
                buffers.poison()
                sampler.call(layout)
                found = (sampler.result(i, x.whole) for i, x in enumerate(problem.results))
                answers.append(list(map(trial.placed, found)))
            trial.inspect(outcome, buffers, STRIDED)

    call("running", Placement(), LAYOUTS)
    # On a GPU, any other kernel may assume an allocator's alignment.
    if not (trial.device.any_address or trial.request.stand_in):
        for doing, placement in misalignments(problem):
            call(doing, placement, [""])
    for finding in Oracle(trial.operator, problem, inputs.reader(STRIDED)).verify(answers):
        trial.judge(outcome, finding, STRIDED)


def _with_few_rows(trial: Trial) -> Problem:
    problem, operator = trial.problem, trial.operator
    if not operator.resize:
        return problem
    dims = operator.resize(problem.dims, _WIDE_ROWS if problem.row_width > _WIDE else _ROWS)
    return operator.problem(dims, problem.dtype)
