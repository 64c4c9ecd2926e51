"""Check a variant that declares `strided: true` on transposed and padded inputs."""

from kernelstudy.devices.definition import Placement
from kernelstudy.engine.trial import Trial
from kernelstudy.model.problem import Problem
from kernelstudy.model.records import Outcome
from kernelstudy.operators.inputs import Inputs
from kernelstudy.operators.oracle import Oracle
from kernelstudy.variants.layouts import LAYOUTS

STRIDED = "strided"
_ROWS, _WIDE_ROWS, _WIDE = 10, 2, 1 << 16


def check_strides(trial: Trial, outcome: Outcome) -> None:
    """Once for a case, on a few rows of its width."""
    if not trial.variant(outcome).strided or STRIDED in outcome.errors:
        return
    problem, bind = _with_few_rows(trial), trial.load(outcome)
    assert bind, "it has served this case already"
    inputs = Inputs(problem, trial.request.workspace.sources, trial.operator)
    buffers = trial.buffers(Placement(), problem)
    for index in range(len(problem.inputs)):
        buffers.fill(index, inputs.period(STRIDED, index))
    answers = []
    with trial.attend(outcome, STRIDED, slow=True):
        sampler = bind(buffers)
        for layout in LAYOUTS:
            buffers.poison()
            sampler.call(layout)
            answers.append([sampler.result(i, x.whole) for i, x in enumerate(problem.results)])
    for finding in Oracle(trial.operator, problem, inputs.reader(STRIDED)).verify(answers):
        trial.judge(outcome, finding, STRIDED)


def _with_few_rows(trial: Trial) -> Problem:
    problem, operator = trial.problem, trial.operator
    if not operator.resize:
        return problem
    dims = operator.resize(problem.dims, _WIDE_ROWS if problem.row_width > _WIDE else _ROWS)
    return operator.problem(dims, problem.dtype)
